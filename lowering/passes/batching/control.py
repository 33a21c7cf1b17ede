"""Batching of branches, loops and checks, where control flow may diverge between items."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence

from lowering.passes.batching.transform import BATCHING_RULES, CONTROL_RULES, Batcher, Operand
from lowering.passes.batching.windows import stored_in_windows, versions_of
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Node, Region, Trait, Value, build_region, remark


def _among_live(batcher: Batcher, mask: Value) -> Value:
    return mask if batcher.live is None else mask & batcher.live


def _can_poison_gradients(batcher: Batcher, region: Region) -> bool:
    """Whether a NaN in an item whose adjoint is zero could reach a gradient.

    Strong zeros stop it in elementwise ops, but not in a product or a factorisation.
    """
    return bool(batcher.size) and any(
        (node.op.has(Trait.COSTLY) and not node.regions)
        or not node.origin.settings.config.strong_zero
        for node in region.walk()
    )


def _run_masked(
    batcher: Batcher, region: Region, arguments: Sequence[Operand], live: Value
) -> list[Operand]:
    """Run `region` for the `live` items. Where it matters, the rest repeat the work of one."""
    outer, captured = (batcher.live, batcher.after_read), {}
    if _can_poison_gradients(batcher, region):
        donor = ops.argmax(live, dimension=0)

        def fill(stack: Value) -> Value:
            item = ops.item_of(stack, donor)
            item = ops.stop_gradient(item) if dtypes.is_inexact(item.dtype) else item
            return _where(live, stack, ops.broadcast_to(item, stack.shape))

        def filled(old: Value, x: Operand) -> Operand:
            if x.is_batched and (versions := versions_of(old, region)):
                batcher.after_read = batcher.after_read | dict.fromkeys(versions, fill)
                return x
            return x._replace(value=fill(x.value)) if x.is_batched else x

        arguments = list(map(filled, region.parameters, arguments))
        captured = {x: batcher.operand(x) for x in region.captures}
        batcher.copies.update((x, filled(x, operand).value) for x, operand in captured.items())
    batcher.live = live
    results = batcher.apply(region, arguments)
    batcher.live, batcher.after_read = outer
    batcher.copies.update((x, operand.value) for x, operand in captured.items())
    return results


def _where(mask: Value, new: Value, old: Value) -> Value:
    return ops.select(ops.spread(mask, new.shape, tuple(range(1, new.ndim))), new, old)


def store(batcher: Batcher, node: Node) -> Sequence[Operand]:
    """In a masked array, a finished item writes back its own window, not a live item's."""
    x, new, *starts = map(batcher.operand, node.operands)
    if batcher.live is not None and node.operands[0] in batcher.masked_arrays:
        old = BATCHING_RULES[ops.dynamic_slice][0](x, *starts, slice_sizes=node.operands[1].shape)
        (new,) = batcher.stacks([_where(batcher.live, new.stacked, old)])
    return batcher.stacks([BATCHING_RULES[node.op][0](x, new, *starts)])


def _conformed(operands: Sequence[Operand], batched: Container[int]) -> list[Value]:
    return [x.stacked if i in batched else x.value for i, x in enumerate(operands)]


def _labelled(batcher: Batcher, values: Sequence[Value], batched: Container[int]) -> list[Operand]:
    return [Operand(x, i in batched, batcher.size) for i, x in enumerate(values)]


def check(batcher: Batcher, node: Node) -> Sequence[Operand]:
    if batcher.size:
        failed, culprits = (batcher.operand(x).stacked for x in node.operands)
        failed = _among_live(batcher, failed)
        culprit = ops.gather(culprits, ops.argmax(failed, dimension=0), axes=(0,))
        ops.check.emit(ops.any_true(failed), culprit, **node.attrs)
    return ()


def case(batcher: Batcher, node: Node) -> Sequence[Operand]:
    index = batcher.operand(node.operands[0])
    if not index.is_batched:
        batched = set().union(*(batcher.batched_results(branch, ()) for branch in node.regions))

        def body(branch: Region) -> list[Value]:
            return _conformed(batcher.apply(branch, ()), batched)

        branches = tuple(build_region([], functools.partial(body, b)) for b in node.regions)
        return _labelled(batcher, ops.case.emit(index.value, regions=branches), batched)
    # Every branch runs for all items, and each item selects the results of the one it takes.
    last, results = len(node.regions) - 1, None
    for number, branch in enumerate(node.regions):
        i = index.value
        takes = ops.equal(i, number) if number < last else (i < 0) | (i >= last)
        own = _run_branch(batcher, branch, _among_live(batcher, takes))
        results = (
            own if results is None else list(map(functools.partial(_where, takes), own, results))
        )
    return batcher.stacks(results or ())


def _run_branch(batcher: Batcher, branch: Region, live: Value) -> Sequence[Value]:
    def run() -> list[Value]:
        return [y.stacked for y in _run_masked(batcher, branch, (), live)]

    def skip() -> list[Value]:
        return [ops.full((batcher.size, *y.shape), 0, y.dtype) for y in branch.results]

    if not _can_poison_gradients(batcher, branch):
        return run()
    is_taken = ops.cast(ops.any_true(live), dtypes.int32)
    return ops.case.emit(is_taken, regions=(build_region([], skip), build_region([], run)))


def loop(batcher: Batcher, node: Node) -> Sequence[Operand]:
    (body,), operands = node.regions, list(map(batcher.operand, node.operands))
    batched = ops.state_fixed_point(
        (i for i, x in enumerate(operands) if x.is_batched),
        lambda places: batcher.batched_results(body, [body.parameters[i] for i in places]),
    )
    remark("mapped", f"it runs for a batch of {batcher.size:,} at once, and bytes are for one item")
    if 0 in batched or batcher.live is not None:  # position 0 is the count or the continue flag
        return _ragged_loop(batcher, node, operands)

    def step(*arguments: Value) -> list[Value]:
        return _conformed(batcher.apply(body, _labelled(batcher, arguments, batched)), batched)

    initial = _conformed(operands, batched)
    region = build_region([x.type for x in initial], step)
    return _labelled(batcher, ops.loop.emit(*initial, regions=(region,), **node.attrs), batched)


def _ragged_loop(batcher: Batcher, node: Node, operands: Sequence[Operand]) -> Sequence[Operand]:
    """Batch a loop whose trip count varies: run until all items finish, freezing finished ones."""
    counts, *state = (x.stacked for x in operands)
    frozen, outer = stored_in_windows(body := node.regions[0]), batcher.masked_arrays

    def step(i: Value, live: Value, trips: Value, *old: Value) -> list[Value]:
        arguments = [Operand(i, False, batcher.size), *batcher.stacks(old)]
        batcher.masked_arrays = {x for versions in frozen.values() for x in versions}
        goes_on, *new = (y.stacked for y in _run_masked(batcher, body, arguments, live))
        batcher.masked_arrays = outer
        pairs = enumerate(zip(new, old, strict=True), 1)
        kept = [y if place in frozen else _where(live, y, x) for place, (y, x) in pairs]
        trips += ops.cast(live, dtypes.int64)
        live &= goes_on & (trips < counts)
        return [ops.any_true(live), live, trips, *kept]

    live = _among_live(batcher, counts > 0)
    most = ops.maximum(ops.reduce_max(ops.select(live, counts, 0), dimensions=(0,)), 0)
    initial = [most, live, ops.zeros_like(counts), *state]
    region = build_region([x.type for x in initial], step)
    return batcher.stacks(ops.loop.emit(*initial, regions=(region,), **node.attrs)[2:])


CONTROL_RULES.update(
    {ops.check: check, ops.case: case, ops.loop: loop, ops.dynamic_update_slice: store}
)
