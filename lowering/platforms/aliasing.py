"""Guards against XLA writing in place over memory that it has yet to read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from lowering.writing.spelling.registry import raw_op
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Peephole, Trait, Value, current

_LONGEST_SEARCH = 200
_SCATTER = raw_op("stablehlo.scatter")


def versions_of(x: Value) -> list[Value]:
    """`x`, and then each array that a write turned into the one before it. They share memory."""
    versions = [x]
    while (node := versions[-1].producer) and node.op.has(Trait.WRITE):
        if len(versions) > _LONGEST_SEARCH:
            break
        versions.append(node.operands[0])
    return versions


def _may_read(update: Value, x: Value) -> bool:
    """Whether computing `update` may read the memory of `x`."""
    # Only of a loop's own state do we know that nothing else shares its memory.
    versions = versions_of(x)
    first = versions[-1]
    if first.producer or not first.scope or not first.scope.parent:
        return True
    pending, seen = [update], {update}
    while pending and len(seen) < _LONGEST_SEARCH:
        inputs = set(node.inputs) - seen if (node := pending.pop().producer) else set()
        seen |= inputs
        pending += inputs
    return bool(pending) or not seen.isdisjoint(versions)


def may_overlap(update: Value, x: Value) -> bool:
    return update.size > 1 and ops.uniform_element(update) is None and _may_read(update, x)


def _materialised(update: Value, x: Value) -> Value:
    return ops.barrier(update) if may_overlap(update, x) else update


def _write_window(x: Value, update: Value, *starts: Value) -> Value:
    return ops.dynamic_update_slice(x, _materialised(update, x), *starts)


def _write_points(*inputs: Any, **attrs: Any) -> Sequence[Value]:
    x, indices, updates, body = inputs
    return _SCATTER.emit(x, indices, _materialised(updates, x), regions=(body,), **attrs)


class MaterialiseUpdates(Peephole):
    """XLA writes in place while it computes an update, and behind a reshape it misses that the
    update reads the same memory. `a[1:] = a[:-1]` would then repeat the first row."""

    rules: ClassVar = {ops.dynamic_update_slice: _write_window, _SCATTER: _write_points}


def _unshared(x: Value) -> Value:
    """A copy that XLA cannot drop, and that fuses with whatever computes `x`."""
    source = x
    while source.producer and source.producer.op is ops.reshape:
        source = source.producer.operands[0]
    if source.size < 2 or source.producer is None or source.scope is not current():
        return x  # XLA does not reuse memory that came into the region
    always = ops.barrier(ops.constant(True, dtypes.bool_))
    return ops.select(ops.broadcast_to(always, x.shape), x, 0)


class UnshareBarriers(Peephole):
    """Give each barrier an array of its own, for an XLA that keeps barriers to the end.

    A barrier's result shares the memory of its operand. If one kernel reads both, XLA before 0.12
    looks only at how the operand is read, and may write its result over elements still to be read.
    """

    rules: ClassVar = {ops.barrier: lambda *operands: ops.barrier.emit(*map(_unshared, operands))}
