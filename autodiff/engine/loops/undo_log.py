"""Undo logs: save what the writes to an array overwrite, and put it back later, bit for bit."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from lowering.passes import costs
from tracer import ops
from tracer.ir import Constant, Copies, Node, Pass, Region, Tensor, Trait, Value, build_region

Rewound = Mapping[Value, tuple[Value, Value]]
"""For an array that a loop gave: the one that it took, and that as its reverse loop restores it."""


@dataclass(frozen=True, eq=False)
class Write:
    """One step from a version of an array to the next: a store, or a loop or branch of stores."""

    node: Node
    before: Value
    after: Value
    size: int = 0
    """At most how many elements it has to save."""
    where: Sequence[Value] = ()
    """A store's indices, a loop's trip count or a branch's index."""
    saved: Sequence[Value] = ()
    """Placeholders for what it overwrites, which only a `Logger` defines."""
    inner: Sequence[Chain] = ()
    """For each region of the node."""
    stationary: Chain = ()
    """A loop's stores to the same place on every trip. That is saved once, before the loop."""
    restored: Value | None = None
    """`before`, if the adjoint restores it anyway. Then nothing is logged."""


Chain = Sequence[Write]
"""The writes that lead from one version of an array to another, the last one first."""


def size_of(chain: Chain) -> int:
    return sum(write.size for write in chain)


def log_of(writes: Iterable[Write]) -> list[Value]:
    """The values that it takes to undo `writes`."""
    values = (x for write in writes for x in (*write.where, *write.saved))
    return [x for x in dict.fromkeys(values) if not isinstance(x, Constant)]


def _placeholder(x: Value, *leading: int) -> Value:
    return Value(Tensor((*leading, *x.shape), x.dtype), None, None)


def _last_write(node: Node, after: Value) -> Write | None:
    place = node.results.index(after)
    if node.op.has(Trait.WRITE):
        before, update, *indices = node.operands
        return Write(node, before, after, update.size, indices, [_placeholder(update)])
    if node.op is ops.loop and node.attrs["bound"]:
        (body,) = node.regions
        start, chain = _traced_back(body, place, {})
        if start is body.parameters[place]:
            return _loop_write(node, place, chain)
    if node.op is ops.case:
        starts, chains = zip(*(_traced_back(arm, place, {}) for arm in node.regions), strict=True)
        if len(set(starts)) == 1:
            slots = [_placeholder(x) for chain in chains for x in log_of(chain)]
            size = sum(map(size_of, chains))
            return Write(node, starts[0], after, size, node.operands, slots, chains)
    return None


def _loop_write(node: Node, place: int, chain: Chain) -> Write:
    (body,), bound = node.regions, node.attrs["bound"]
    varying = set(body.parameters)
    for inner in body.nodes:
        if inner.regions or inner.op.has(Trait.OPAQUE) or not varying.isdisjoint(inner.inputs):
            varying.update(inner.results)
    stationary = [w for w in chain if not w.inner and varying.isdisjoint(w.where)]
    moving = [write for write in chain if write not in stationary]
    return Write(
        node,
        before=node.operands[place],
        after=node.results[place],
        size=size_of(stationary) + bound * size_of(moving),
        where=[trips_of(node)] if moving else [],
        saved=[
            *map(_placeholder, log_of(stationary)),
            *(_placeholder(x, bound) for x in log_of(moving)),
        ],
        inner=[moving],
        stationary=stationary,
    )


def trips_of(loop: Node) -> Value:
    return loop.results[0] if ops.may_stop_early(loop.regions[0]) else loop.operands[0]


def _traced_back(region: Region, place: int, rewound: Rewound) -> tuple[Value, Chain]:
    """The earliest version of a result from which only writes in `region` lead to it, and those."""
    x, chain, own = region.results[place], [], set(region.nodes)
    while (node := x.producer) and node in own:
        if x in rewound and rewound[x][0] is not x:  # as when the loop has been folded away
            chain.append(Write(node, rewound[x][0], x, restored=rewound[x][1]))
        elif write := _last_write(node, x):
            chain.append(write)
        else:
            break
        x = chain[-1].before
    return x, chain


def sparsely_written(body: Region, rewound: Rewound) -> dict[int, Chain]:
    """The places in a loop's state of the arrays of which a trip changes only a small part."""
    found = {}
    for place, x in enumerate(body.parameters):
        if costs.is_small_part(1, x.size):
            start, chain = _traced_back(body, place, rewound)
            if chain and start is x and costs.is_small_part(size_of(chain), x.size):
                found[place] = chain
    return found


def _nested(writes: Iterable[Write]) -> Iterator[Write]:
    for write in writes:
        yield write
        for chain in write.inner:
            yield from _nested(chain)


def _overwritten(store: Node, x: Value, indices: Sequence[Value]) -> Value:
    if store.op.has(Trait.SCATTER):
        return ops.gather(x, *indices, **store.attrs)
    return ops.dynamic_slice(x, *indices, slice_sizes=store.operands[1].shape)


class Logger(Pass):
    """Copies a region, and defines what `writes` save. It reads each window before the write."""

    def __init__(self, writes: Iterable[Write]) -> None:
        super().__init__()
        self._writes: dict[Node, list[Write]] = defaultdict(list)
        for write in _nested(writes):
            if write.saved:
                self._writes[write.node].append(write)

    def visit(self, node: Node) -> Sequence[Value]:
        if not (writes := self._writes.get(node)):
            return self.copy(node)
        emit = {ops.loop: self._loop, ops.case: self._case}.get(node.op, self._store)
        results, count = emit(node, writes), len(node.results)
        saved = (x for write in writes for x in write.saved)
        self.copies.update(zip(saved, results[count:], strict=True))
        return results[:count]

    def _store(self, node: Node, writes: Sequence[Write]) -> Sequence[Value]:
        x, _, *indices = self.copies_of(node.operands)
        old = _overwritten(node, x, indices)
        return [*self.copy(node), *[old] * len(writes)]

    def _before_the_loop(self, write: Write) -> list[Value]:
        (body,), (x,) = write.node.regions, self.copies_of([write.before])
        for store in write.stationary:
            indices = self.inline(Region((), body.nodes, store.where).only_for_results(), ())
            self.copies[store.saved[0]] = _overwritten(store.node, x, indices)
        return self.copies_of(log_of(write.stationary))

    def _loop(self, node: Node, writes: Sequence[Write]) -> Sequence[Value]:
        (body,), count = node.regions, len(node.operands)
        early = list(map(self._before_the_loop, writes))
        log = [x for write in writes for x in log_of(write.inner[0])]

        def step(*carried: Value) -> list[Value]:
            results = self.inline(body, carried[:count])
            entries = zip(carried[count:], self.copies_of(log), strict=True)
            return [*results, *(ops.with_item(tape, carried[0], x) for tape, x in entries)]

        tapes = (ops.new_stack(x, node.attrs["bound"]) for x in log)
        operands = [*self.copies_of(node.operands), *tapes]
        logging = build_region([x.type for x in operands], step)
        found = iter(ops.loop.emit(*operands, regions=(logging,), **node.attrs))
        results = [next(found) for _ in node.results]
        for write, once in zip(writes, early, strict=True):
            results += [*once, *(next(found) for _ in log_of(write.inner[0]))]
        return results

    def _case(self, node: Node, writes: Sequence[Write]) -> Sequence[Value]:
        log = [(k, x) for w in writes for k, chain in enumerate(w.inner) for x in log_of(chain)]

        def arm(taken: int) -> list[Value]:
            results = self.inline(node.regions[taken], [])
            return results + self.copies_of(x if k == taken else ops.zeros_like(x) for k, x in log)

        arms = (build_region([], functools.partial(arm, k)) for k in range(len(node.regions)))
        return ops.case.emit(*self.copies_of(node.operands), regions=tuple(arms))


def undo(write: Write, array: Value, known: Copies) -> Value:
    """Emit the version before `write`, from `array`, the one after. `known` has its log."""
    node, lookup = write.node, Pass(known).copies_of
    if write.restored is not None:
        return lookup([write.restored])[0]
    where, saved = lookup(write.where), lookup(write.saved)

    def undo_all(chain: Chain, entries: Iterable[Value], x: Value) -> list[Value]:
        log = dict(zip(log_of(chain), entries, strict=True))
        return [functools.reduce(lambda later, each: undo(each, later, log), chain, x)]

    if node.op is ops.loop:
        (moving,), first_tape = write.inner, len(log_of(write.stationary))

        def step_back(done: Value, x: Value) -> list[Value]:
            i = where[0] - 1 - done
            return undo_all(moving, [ops.item_of(tape, i) for tape in saved[first_tape:]], x)

        if moving:
            (array,) = ops.repeat(where[0], [array], step_back, node.attrs["bound"])
        # Last, since the other stores may have saved what these wrote.
        return undo_all(write.stationary, saved[:first_tape], array)[0]
    if node.op is ops.case:
        slots = iter(saved)
        logs = [(chain, [next(slots) for _ in log_of(chain)]) for chain in write.inner]
        arms = (build_region([], functools.partial(undo_all, *log, array)) for log in logs)
        return ops.case.emit(*where, regions=tuple(arms))[0]
    # Duplicate indices all saved the same element, so the order of their writes does not matter.
    store = ops.scatter_set if node.op.has(Trait.SCATTER) else ops.dynamic_update_slice
    return store(array, *saved, *where, **node.attrs)
