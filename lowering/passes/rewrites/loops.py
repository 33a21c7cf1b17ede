"""Loop-invariant code motion, and loop fission to batch work that has no loop-carried input."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

from lowering.passes.batching import BATCHING_RULES, mapped
from lowering.passes.rewrites.registry import is_all, known_ranges, may_reassociate, rewrite
from lowering.passes.sums import Addend, addends
from lowering.passes.vectorising import Plan, Trips
from tracer import ops
from tracer.ir import (
    Constant,
    Node,
    Op,
    Region,
    Trait,
    Value,
    build_region,
    current,
    remark,
    replay,
)

_REMATERIALISED = frozenset({ops.broadcast_in_dim, ops.iota})
"""Ops that are cheaper to recompute than to read from memory."""
_PART_OF_THE_BUDGET = 8
"""The arrays that batching adds may take up to `tape_budget_bytes` divided by this."""
_FEWEST_LANES, _FEWEST_ELEMENTS = 128, 1024
"""Below both, a loop over single elements is faster as one kernel than as several on vectors."""


def _backward_slice(
    body: Region, wanted: Sequence[Value], given: Container[Value], checks: bool
) -> Region:
    """The nodes of `body` that compute `wanted` from `given`; with `checks`, its effects too."""
    whole = Region((), body.nodes, wanted)
    return whole.without_dead_code(given) if checks else whole.only_for_results(given)


def _emit_slice(
    body: Region, wanted: Sequence[Value], given: dict[Value, Value], checks: bool = False
) -> list[Value]:
    return replay(_backward_slice(body, wanted, given, checks), [], dict(given))


def _independent_of(
    body: Region, sources: Iterable[Value], is_movable: Callable[[Node], bool]
) -> list[Node]:
    tainted, found = set(sources), []
    for node in body.nodes:
        if tainted.isdisjoint(node.inputs) and not node.regions and is_movable(node):
            found.append(node)
        else:
            tainted.update(node.results)
    return found


def _is_movable(node: Node) -> bool:
    """Not a barrier or a foreign op, and in the same `checkpoint` blocks as the loop itself."""
    is_known = bool(BATCHING_RULES[node.op]) or node.op is ops.iota
    is_tagged = node.origin.settings.checkpoints != current().origin.settings.checkpoints
    return is_known and node.op is not ops.barrier and not is_tagged


@rewrite(ops.loop)
def hoist_invariants(count: Value, *inputs: Any, **attrs: Any) -> tuple[Value, ...] | None:
    *state, body = inputs
    # If the loop never ran, a NaN in a hoisted value could still reach a gradient.
    does_run = isinstance(count, Constant) and bool(count.array > 0)
    invariant = _independent_of(
        body,
        body.parameters,
        lambda node: _is_movable(node) and (does_run or node.op in (ops.stop_gradient, ops.lu)),
    )
    stored: dict[Value, int] = {}
    hoisted: list[Value] = []
    for node in invariant:
        read = max((stored.get(x, x.size) for x in node.operands), default=0)
        stored.update(dict.fromkeys(node.results, read))
        if node.op.has(Trait.COSTLY) or (
            node.op not in _REMATERIALISED and node.results[0].size <= read
        ):
            hoisted += node.results
    if not hoisted:
        return None
    given = dict(zip(hoisted, _emit_slice(body, hoisted, {}), strict=True))

    def step(*arguments: Value) -> list[Value]:
        return replay(body.without_dead_code(given), arguments, dict(given))

    smaller = build_region(body.parameter_types, step)
    return ops.loop.emit(count, *state, regions=(smaller,), **attrs)


def _fits_the_budget(size: int) -> bool:
    return size * _PART_OF_THE_BUDGET <= current().origin.settings.config.tape_budget_bytes


def _is_matrix_product(node: Node) -> bool:
    if node.op is not ops.masked_dot:
        return False
    (lhs, rhs, _), dims = node.operands, node.attrs["dot_dimension_numbers"]
    return bool(dims.lhs_free(lhs.ndim) and dims.rhs_free(rhs.ndim))


def _is_large(plan: Plan) -> bool:
    lanes = plan.lanes.size
    return lanes >= _FEWEST_LANES or lanes * max(x.size for x in plan.varying) >= _FEWEST_ELEMENTS


def _added_bytes(batch: Region, state: Sequence[Value]) -> int:
    """An array as large as the state is no more than the same code on whole arrays would make."""
    stored = {y for node in batch.nodes if not node.op.has(Trait.RELAYOUT) for y in node.results}
    stored.update(x for node in batch.nodes if node.op.has(Trait.COSTLY) for x in node.operands)
    largest_state = max((x.nbytes for x in state), default=0)
    return sum(x.nbytes for x in stored.difference(batch.captures) if x.nbytes > largest_state)


@rewrite(ops.loop)
def vectorise(
    count: Value, *inputs: Any, schedule: ops.Schedule, **_: Any
) -> tuple[Value, ...] | None:
    *state, body = inputs
    if schedule or ops.may_stop_early(body) or not may_reassociate():
        return None
    trips = Trips.assume(known_ranges(), body.parameters[0], count)
    plan = Plan.of(body, trips) if trips and trips.most > 1 else None
    if not (plan and _is_large(plan)):
        return None
    # Only once it is simplified does it show which of its arrays vanish into a product.
    batch = build_region([], lambda: plan.emit(state))
    suits_fission = plan.lanes.trips.is_fixed and not plan.reads_state
    if suits_fission and not any(map(_is_matrix_product, batch.nodes)):
        return None  # fission keeps the plain products, which have more rewrites
    if not _fits_the_budget(_added_bytes(batch, state)):
        return None
    remark("batched", "no trip needs the result of another")
    return (count, *replay(batch, []))


class _Sum(NamedTuple):
    """State that each iteration only adds to."""

    terms: list[Addend]

    @property
    def inputs(self) -> list[Value]:
        return [term for _, term in self.terms]

    def total(self, initial: Value, stacks: Sequence[Value]) -> Value:
        for (combine, _), stack in zip(self.terms, stacks, strict=True):
            initial = combine(initial, ops.reduce_sum(stack, dimensions=(0,)))
        return initial


class _Writes(NamedTuple):
    """State in which each iteration only overwrites, or adds to, one window."""

    scatter: Op
    inputs: list[Value]
    """The update, and then its corner."""

    def total(self, initial: Value, stacks: Sequence[Value]) -> Value:
        updates, *starts = stacks
        windows = ops.Windows(
            initial.shape, updates.shape[:1], updates.shape[1:], dict(enumerate(starts))
        )
        return self.scatter(
            initial, windows.as_updates(updates), *windows.points(), axes=windows.axes
        )


def _output(before: Value, after: Value, uses: Counter[Value]) -> _Sum | _Writes | None:
    """Match the update from `before` to `after`, if the body has no other use for that state."""
    match after.producer if uses[after] == 1 else None:
        case Node(ops.dynamic_update_slice, [x, update, *starts]) if x is before:
            if uses[before] == 1:
                return _Writes(ops.scatter_set, [update, *starts])
            match ops.increment(x, update, starts):
                case (old, more) if uses[before] == 2 and uses[old] == uses[update] == 1:
                    return _Writes(ops.scatter_add, [more, *starts])
        case Node(ops.add | ops.subtract) if found := addends(after, {before}.__contains__, uses):
            return _Sum(found[1])
    return None


class _Fission:
    """Splits a loop into a batch before it, a smaller loop, and a batch after it."""

    def __init__(self, body: Region, trips: int, state: Sequence[Value]) -> None:
        self.body, self.trips, self.state = body, trips, state
        self.uses = Counter([*body.results, *(x for node in body.nodes for x in node.inputs)])
        early = _independent_of(
            body, body.parameters[1:], lambda n: _is_movable(n) or n.op is ops.check
        )
        self.late = {*body.parameters[1:], *(y for node in body.nodes for y in node.results)}
        self.late.difference_update(y for node in early for y in node.results)
        outputs = {
            k: _output(body.parameters[k], body.results[k], self.uses)
            for k in range(1, len(body.results))
        }
        self.vanishes = {node for node in body.nodes if node.has_effects} <= set(early) and all(
            output is not None and self.late.isdisjoint(output.inputs)
            for output in outputs.values()
        )
        self.factors: list[Value] = []
        """The factors of products, which the loop saves for the batch after it."""
        self.outputs = {
            k: x for k, x in outputs.items() if x and (self.vanishes or self._takes_products(x))
        }
        self.kept = [k for k in outputs if k not in self.outputs]
        self.rows = dict(filter(None, (self._rows_of(k, outputs[k]) for k in self.kept)))
        """For each value that some state already stacks, a row per trip: that state's position."""
        self.stacked = [x for x in self.factors if x not in self.rows]
        remaining = _backward_slice(body, self._loop_results(), (), checks=True).nodes
        costly = (node for node in set(early).intersection(remaining) if node.op.has(Trait.COSTLY))
        worth_it = {y for node in costly for y in node.results}
        self.ahead = (
            [] if self.vanishes else [y for node in early for y in node.results if y in worth_it]
        )
        """The values that the batch before the loop computes for it."""

    def _loop_results(self) -> list[Value]:
        return [*(self.body.results[k] for k in self.kept), *self.stacked]

    def _rows_of(self, k: int, output: _Sum | _Writes | None) -> tuple[Value, int] | None:
        """Match state `k` as zeros filled with one value per trip, from the last row to the first.

        The adjoint of `xs[t]` has this form. Returns that value and `k`.
        """
        initial = self.state[k - 1]
        if not (isinstance(output, _Writes) and is_all(initial, 0)):
            return None
        match [x.producer for x in output.inputs[:2]]:
            case [Node(ops.reshape, [x]), Node(ops.subtract, [last, i])]:
                is_backwards = i is self.body.parameters[0] and is_all(last, self.trips - 1)
                if is_backwards and (output.inputs[0].shape, initial.shape) == (
                    (1, *x.shape),
                    (self.trips, *x.shape),
                ):
                    return x, k
        return None

    def _takes_products(self, output: _Sum | _Writes) -> bool:
        """Whether `output` sums products larger than their factors; if so, note those factors.

        Such a sum is cheaper as one product after the loop.
        """
        factors: list[Value] = []
        for term in output.inputs:
            while (node := term.producer) and node.op in (ops.transpose, ops.negate):
                term = node.operands[0]
            is_own = (
                node
                and node.op is ops.dot_general
                and node in self.body.nodes
                and self.uses[term] == 1
            )
            if not (node and is_own and _is_movable(node) and "algorithm" not in node.attrs):
                return False
            if not isinstance(output, _Sum) or sum(x.size for x in node.operands) >= term.size:
                return False
            factors += node.operands
        self.factors += (
            x for x in dict.fromkeys(factors) if x in self.late and x not in self.factors
        )
        return True

    def is_worth_it(self) -> bool:
        wanted = [*self.ahead, *(x for output in self.outputs.values() for x in output.inputs)]
        nodes = _backward_slice(self.body, wanted, self.factors, checks=False).nodes
        batched = [*(y for node in nodes for y in node.results), *self.stacked]
        never_whole = set() if self.vanishes else set(wanted) - set(self.ahead)
        invariant = _independent_of(self.body, self.body.parameters, _is_movable)
        shared = {y for node in invariant for y in node.results}.difference(wanted, self.stacked)
        sizes = [x.nbytes for x in batched if x not in never_whole and x not in shared]
        return bool(wanted) and _fits_the_budget(self.trips * sum(sizes))

    def _for_all(
        self, wanted: Sequence[Value], stacks: dict[Value, Value], checks: bool
    ) -> Sequence[Value]:
        def one(i: Value, *items: Value) -> list[Value]:
            given = {self.body.parameters[0]: i, **dict(zip(stacks, items, strict=True))}
            return _emit_slice(self.body, wanted, given, checks)

        return mapped(one, ops.positions((self.trips,), 0), *stacks.values())

    def _smaller_loop(self) -> Sequence[Value]:
        ahead, count = self._for_all(self.ahead, {}, False), len(self.kept)

        def step(i: Value, *carried: Value) -> list[Value]:
            given = {
                self.body.parameters[k]: x
                for k, x in zip((0, *self.kept), (i, *carried), strict=False)
            }
            given.update(zip(self.ahead, (ops.item_of(x, i) for x in ahead), strict=True))
            found = _emit_slice(self.body, self._loop_results(), given, checks=True)
            entries = zip(carried[count:], found[count:], strict=True)
            return [*found[:count], *(ops.with_item(stack, i, x) for stack, x in entries)]

        initial = [
            *(self.state[k - 1] for k in self.kept),
            *(ops.new_stack(x, self.trips) for x in self.stacked),
        ]
        return ops.repeat(ops.integer(self.trips), initial, step, self.trips)

    def emit(self) -> list[Value]:
        final = () if self.vanishes else self._smaller_loop()
        results = dict(zip(self.kept, final, strict=False))
        wanted = [x for output in self.outputs.values() for x in output.inputs]
        stacks = dict(zip(self.stacked, final[len(self.kept) :], strict=True))
        stacks |= {x: ops.reverse(results[k], dimensions=(0,)) for x, k in self.rows.items()}
        found = iter(self._for_all(wanted, stacks, self.vanishes))
        for k, output in self.outputs.items():
            results[k] = output.total(self.state[k - 1], [next(found) for _ in output.inputs])
        return [results[k] for k in sorted(results)]


@rewrite(ops.loop)
def batch_independent_work(
    count: Value, *inputs: Any, schedule: ops.Schedule, **_: Any
) -> tuple[Value, ...] | None:
    *state, body = inputs
    if not isinstance(count, Constant) or count.array < 2 or schedule or ops.may_stop_early(body):
        return None
    fission = _Fission(body, int(count.array), state) if may_reassociate() else None
    if not (fission and fission.is_worth_it()):
        return None
    if fission.vanishes:
        remark("batched", "no trip needs the result of another")
    else:
        remark("split", "its costly steps that need no earlier trip run as one batch")
    return (count, *fission.emit())
