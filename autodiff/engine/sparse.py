"""Adjoints that are zero outside a small part of an array, kept so through the ops behind it.

A read has such an adjoint. So has a maximum or a minimum, unless there are ties. The primal is
left as it is: it may need the whole array, for one to find the winners.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules.reductions import shared_among_ties
from lowering.passes import narrowing
from lowering.passes.narrowing import Index, Part, Piece, Span
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Builder, Node, Region, Trait, Value, build_region, current, remark, replay

_EXTREMA = ops.reduce_max, ops.reduce_min
LEAST_SAVING = 2**17
"""In elements, for a test for ties and a branch to pay."""
BLOCK = 2**16
"""In elements: about as many as stay in the cache."""


def _winners_part(node: Node, places: Sequence[Value]) -> Part:
    """One element for each result of an extremum. `places` index its reduced axes."""
    (x,), (y,), axes = node.operands, node.results, node.attrs["dimensions"]
    picks = {axis: Index(None, (i,)) for i, axis in enumerate(ops.other_axes(x.ndim, axes))}
    every = tuple(range(y.ndim))
    picks.update((axis, Index(place, every)) for axis, place in zip(axes, places, strict=True))
    return Part(x.shape, tuple(picks[axis] for axis in range(x.ndim)), y.shape)


def _part_read(node: Node) -> Part:
    if node.op in _EXTREMA:  # the places are not known yet, but their type is all that counts
        return _winners_part(node, node.results * len(node.attrs["dimensions"]))
    return Part.read_by(node, node.operands)


def _find_winners(node: Node) -> tuple[Value, list[Value]]:
    """Whether each result has just one winner, and if so its place on each reduced axis.

    One sum gives both, and several times as fast as an argmax: among `n`, number `i` adds `n + i`.
    """
    (x,), (y,), axes = node.operands, node.results, node.attrs["dimensions"]
    lengths = [x.shape[axis] for axis in axes]
    count = math.prod(lengths)
    dtype = dtypes.int32 if count < 2**15 else dtypes.int64
    numbers = ops.reshaped(ops.iota(shape=(count,), dtype=dtype, iota_dimension=0) + count, lengths)
    numbers = ops.broadcast_in_dim(numbers, shape=x.shape, broadcast_dimensions=axes)
    wins = ops.equal(x, ops.spread(y, x.shape, axes))
    total = ops.reduce_sum(ops.select(wins, numbers, 0), dimensions=axes)
    number = ops.cast(total, dtypes.int64) - count
    places = [number / math.prod(lengths[i + 1 :]) for i in range(len(axes))]
    places[1:] = map(ops.remainder, places[1:], lengths[1:])
    return ~ops.any_true((number < 0) | (number >= count)), places


def _is_fused(node: Node) -> bool:
    """Its result may never be stored, and computing a part of it again gives the same numbers."""
    return node.op.has(Trait.ELEMENTWISE) or node.op.has(Trait.RELAYOUT)


class _Gradients(dict[Value, Value]):
    def __missing__(self, x: Value) -> Value:
        return ops.zeros_like(x)


class SparseAdjoints:
    """Stands in for the reverse rules of some reads and extrema among the nodes of one sweep."""

    def __init__(
        self, adjoints: Adjoints, nodes: Sequence[Node], depth: int, vjp: Callable[[Region], Region]
    ) -> None:
        """`depth` is that of the sweep in checkpoints, and `vjp` differentiates a region."""
        self._adjoints, self._vjp = adjoints, vjp

        def is_active(node: Node) -> bool:
            return any(map(adjoints.wants, node.results))

        def is_read(node: Node) -> bool:
            return (node.op.has(Trait.READ) or node.op in _EXTREMA) and is_active(node)

        def may_narrow(node: Node) -> bool:
            is_recomputed = len(node.origin.settings.checkpoints) > depth
            return not is_recomputed and (is_active(node) or _is_fused(node))

        reads = {node: _part_read(node) for node in narrowing.candidate_reads(nodes, is_read)}
        self._narrowed: set[Node] = set()
        if reads:
            seeded = adjoints.seeded()
            self._narrowed = narrowing.narrowed_nodes(nodes, seeded, reads, may_narrow, is_active)
        self._fused = set(filter(_is_fused, self._narrowed))
        self.nodes = {node for node, part in reads.items() if self._pays(node, part)}

    def _pays(self, node: Node, part: Part) -> bool:
        if node.operands[0].producer not in self._narrowed:
            return False
        if node.op not in _EXTREMA:
            return True
        if not (narrowing.rule_for(node) and 1 < node.operands[0].size < 2**31):
            return False
        dense, sparse = (
            self._cost(node.operands[0], p) for p in (Part.whole(*node.operands), part)
        )
        return dense - sparse >= max(sparse, LEAST_SAVING)

    def _cost(self, x: Value, part: Part) -> float:
        steps = narrowing.steps_to([(x, part)], self._narrowed)
        active = ((y, step) for (y, _), step in steps.items() if self._adjoints.wants(y))
        return sum(step.cost if step else y.size for y, step in active)

    def reverse(self, node: Node) -> None:
        if (d := self._adjoints.take(node.results[0])) is None:
            return
        if node.op in _EXTREMA:
            gradients = self._of_extremum(node, d)
        else:
            gradients = self._pulled_back((node.operands[0], _part_read(node)), d)
        for x, gradient in gradients.items():
            self._adjoints.add(x, gradient)

    def _of_extremum(self, node: Node, d: Value) -> dict[Value, Value]:
        is_unique, places = _find_winners(node)
        (x,), (y,), winners = node.operands, node.results, _winners_part(node, places)
        steps = narrowing.steps_to([(x, winners)], self._narrowed)
        ends = dict.fromkeys(end for (end, _), step in steps.items() if not step)
        sources = list(filter(self._adjoints.wants, ends))

        def with_ties() -> Sequence[Value]:
            largest = max(value.size for (value, _), step in steps.items() if step)
            hidden = ops.barrier(y)  # or CSE would have the winners' mask stored for this branch
            dense = shared_among_ties(d, hidden, x, node.attrs["dimensions"])
            blocks = largest // max(BLOCK, sum(source.size for source in sources))
            return self._by_blocks(x, dense, sources, max(blocks, 2))

        def without_ties() -> Sequence[Value]:
            return list(map(self._pulled_back((x, winners), d).__getitem__, sources))

        branches = build_region([], with_ties), build_region([], without_ties)
        found = ops.case.emit(ops.cast(is_unique, dtypes.int32), regions=branches)
        return dict(zip(sources, found, strict=True))

    def _by_blocks(self, x: Value, d: Value, sources: list[Value], most: int) -> Sequence[Value]:
        """Pull a dense `d` back in up to `most` blocks. XLA sets aside the memory of a branch even
        if it does not run, and the primal would have to store whatever the two had in common."""
        length, axis = max(zip(x.shape, itertools.count(), strict=False))
        size, unstored = -(-length // most), set(filter(_is_fused, current().nodes))

        def step(i: Value, *totals: Value) -> list[Value]:
            start = ops.minimum(i * size, length - size)  # so the last block may overlap
            picks = tuple(Span(start, size) if k == axis else None for k in range(x.ndim))
            block = Part(x.shape, picks)
            seed = narrowing.computed([(d, block)], unstored, Part.read)[d, block]
            is_new = ops.positions(seed.shape, axis) >= ops.broadcast_to(
                i * size - start, seed.shape
            )
            found = self._pulled_back((x, block), ops.select(is_new, seed, 0))
            return [total + found[source] for total, source in zip(totals, sources, strict=True)]

        remark("reversed", "it shares a gradient among ties, and runs only if there are any")
        # A schedule keeps the loop from being batched again, and from having a tape.
        trips, zeros = -(-length // size), list(map(ops.zeros_like, sources))
        return ops.repeat(ops.integer(trips), zeros, step, trips, ops.Periodic(1))

    def _pulled_back(self, piece: Piece, d: Value) -> dict[Value, Value]:
        """The gradients of the arrays at which the chain behind `piece` ends."""
        steps = narrowing.steps_to([piece], self._narrowed)
        needs = [need for step in steps.values() if step for need in step.needs]
        # Sums and products are read, since a smaller one could round to the other side of a kink.
        values = narrowing.computed(needs, self._fused, Part.read)
        sums, gradients = {piece: d}, _Gradients()
        for (x, part), step in reversed(steps.items()):
            if (seed := sums.pop((x, part), None)) is None:
                continue
            if step is None:
                (gradient,) = self._gradients(part.read, [x], [True], seed)
                gradients[x] += gradient
                continue
            flags = [self._adjoints.wants(operand) for operand, _ in step.needs]
            found = self._gradients(step.emit, [values[p] for p in step.needs], flags, seed)
            for need, term in zip(itertools.compress(step.needs, flags), found, strict=True):
                sums[need] = sums[need] + term if need in sums else term
        return gradients

    def _gradients(
        self, emit: Callable[..., Value], inputs: Sequence[Value], flags: Sequence[bool], d: Value
    ) -> Sequence[Value]:
        """Of `emit(*inputs)`, for the inputs that are flagged."""

        def body(*parameters: Value) -> list[Value]:
            own = iter(parameters)
            return [
                emit(*(next(own) if flag else x for x, flag in zip(inputs, flags, strict=True)))
            ]

        variables = list(itertools.compress(inputs, flags))
        region = Builder(current()).build([x.type for x in variables], body)
        found = replay(self._vjp(region), [*variables, ops.conjugate(d)])
        return list(map(ops.conjugate, found[1:]))
