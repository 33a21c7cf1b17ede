"""Find which arrays share memory in Python, after compiled loops and branches have copied them.

Each element gets an integer address. A shadow of the construct moves addresses as the construct
moves arrays, so elements that end with equal addresses are one. The shadow is run when a write
needs it, and is no part of the program.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Protocol, TypeVar

import numpy as np

from tracer import ops
from tracer.arrays import views
from tracer.arrays.buffer import Buffer
from tracer.arrays.extents import Extent, Run
from tracer.arrays.lengths import Index, spread
from tracer.arrays.provenance import Block, Listing, Merge, Reference
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.ir import Builder, Node, Pass, Region, Value, build_region
from tracer.recording.trace import active_trial, current_scope

_ON_HOST = -1
"""The address of all that is in a captured ndarray."""
_IN_PADDING = -2
_PER_RUN = 2**32
"""The room for the arrays that one run of a block makes."""


class _Array(Protocol):
    buffer: Buffer
    steps: tuple[views.Step, ...]


A = TypeVar("A", bound=_Array)


class _Unknown(Exception):
    pass


def _viewed(steps: Sequence[views.Step], addresses: Value) -> Value:
    if any(isinstance(step, (views.ComplexPart, views.Interleaved)) for step in steps):
        raise _Unknown
    return views.read(steps, addresses)


class _Shadow(Pass):
    """Copies a construct, with addresses and a count of the runs of blocks as further state."""

    def __init__(self) -> None:
        super().__init__()
        self._scope, self._records = current_scope(), current_scope().trace.provenance
        self._addresses: dict[Buffer, Value] = {}
        self._open: list[tuple[Block, Value]] = []
        """The blocks around this point, each with the number of its run."""
        self._runs = ops.integer(0)

    def locate_results(self, node: Node) -> None:
        merge: Merge = self._records[node]
        copies = [*merge.results, *merge.stacks]
        with Builder() as builder:
            self.visit(node)
        whole = builder.finish([self._addresses[buffer] for buffer in copies])
        found = ops.DropDeadState(keeps_effects=False).run(whole).results
        for buffer, addresses in zip(copies, found, strict=True):
            buffer.addresses = addresses

    def visit(self, node: Node) -> Sequence[Value]:
        match self._records.get(node):
            case Merge() as merge:
                return self._merged(node, merge)
            case Listing(column, row, item):
                (row,) = self.copies_of([row])
                self._addresses[column] = ops.with_item(self._of(column), row, self._at(item))
        return Pass(self.copies).copy(node)

    def _merged(self, node: Node, merge: Merge) -> Sequence[Value]:
        before = self._state(merge, merge.initial)
        carried = before if node.op is ops.loop else []

        def shadowed(region: Region, block: Block, *parameters: Value) -> list[Value]:
            count = len(region.parameters)
            self._take(merge, merge.given, parameters[count:] or before)
            self._runs += 1
            self._open.append((block, self._runs))
            results = [*self.inline(region, parameters[:count]), *self._state(merge, block.final)]
            self._open.pop()
            return results

        regions = tuple(
            build_region(
                [*region.parameter_types, *(x.type for x in carried)],
                functools.partial(shadowed, region, block),
            )
            for region, block in zip(node.regions, merge.blocks, strict=True)
        )
        operands = *self.copies_of(node.operands), *carried
        results = node.op.emit(*operands, regions=regions, **node.attrs)
        self._take(merge, merge.results, results[len(node.results) :])
        self._addresses |= {stack: self._of(column) for stack, column in merge.stacks.items()}
        return results[: len(node.results)]

    def _state(self, merge: Merge, arrays: Sequence[Reference]) -> list[Value]:
        return [self._runs, *map(self._of, merge.columns), *map(self._at, arrays)]

    def _take(self, merge: Merge, arrays: Sequence[Buffer], state: Sequence[Value]) -> None:
        self._runs = state[0]
        self._addresses.update(zip([*merge.columns, *arrays], state[1:], strict=True))

    def _at(self, array: Reference) -> Value:
        if array.buffer is None or array.buffer.is_borrowed:
            return ops.full(array.shape, _ON_HOST, dtypes.int64)
        steps = [views.with_starts(step, self.copies) for step in array.steps]
        addresses = _viewed(steps, self._of(array.buffer))
        for axis, extent in enumerate(array.extents):
            addresses = self._packed(addresses, axis, extent, array.shape[axis])
        return addresses

    def _packed(self, addresses: Value, axis: int, extent: Extent, size: int) -> Value:
        ranks, shape = ops.positions((size,), 0), ops.replaced(addresses.shape, axis, size)
        if 0 in (*addresses.shape, size):
            return ops.full(shape, _IN_PADDING, dtypes.int64)

        def copy_of(x: Index, like: Value) -> Value:
            return spread(self.copies.get(x, x) if isinstance(x, Value) else x, like)

        if isinstance(extent, Run):
            at = copy_of(extent.offset, ranks) + ranks * copy_of(extent.step, ranks)
        else:
            at = ops.gather(copy_of(extent.positions, extent.positions), ranks, axes=(0,))
        found = ops.take(addresses, at, axis)
        is_real = ops.positions(shape, axis) < copy_of(extent.length, found)
        return ops.select(is_real, found, _IN_PADDING)

    def _of(self, buffer: Buffer) -> Value:
        if buffer in self._addresses:
            return self._addresses[buffer]
        runs = [run for block, run in self._open if block.serial < buffer.serial]
        if runs and buffer.copied_by:  # inside a transform, which has no shadow
            raise _Unknown
        with self._scope.resumed():
            first = _addresses_of(buffer)
        return first + ops.broadcast_to(runs[-1] * _PER_RUN, first.shape) if runs else first


def _addresses_of(buffer: Buffer) -> Value:
    if buffer.addresses is None and buffer.copied_by:
        _Shadow().locate_results(buffer.copied_by)
    if buffer.addresses is None:  # it is no copy, so its memory is its own
        trace, size = current_scope().trace, buffer.type.size
        start, trace.next_address = trace.next_address, trace.next_address + size
        with Builder():
            buffer.addresses = ops.reshaped(ops.positions((size,), 0) + start, buffer.type.shape)
    return buffer.addresses


def _found(addresses: Value) -> NDArray:
    array = current_scope().trace.find_now(addresses, "which arrays are one", may_warn=False)
    if array is None:
        raise _Unknown
    return array.ravel()


def _settle(buffer: Buffer) -> None:
    """Of the possible aliases of `buffer` and each other, keep those that are real."""
    related = sorted(buffer.possible_aliases(), key=lambda x: x.serial)
    if active_trial() or any(x.has_untracked_alias for x in related):
        raise _Unknown
    if all(x.is_settled for x in related):
        return
    own = [x for x in related if x.is_in_scope and not x.is_borrowed]
    arrays = [_found(_addresses_of(x)) for x in own]
    addresses = np.concatenate([np.empty(0, dtypes.int64), *arrays])
    order = np.argsort(addresses, kind="stable")
    owners = np.repeat(np.arange(len(own)), list(map(len, arrays)))[order]
    is_shared = (np.diff(addresses[order]) == 0) & (addresses[order][1:] >= 0)
    pairs = np.unique(owners[:-1][is_shared] * len(own) + owners[1:][is_shared])
    for x in related:
        x.forget_aliases()
    for x, array in zip(own, arrays, strict=True):
        if _ON_HOST not in array:
            x.forget_host_aliases()
    for a, b in zip(*np.divmod(pairs, len(own)), strict=True):
        own[a].overlaps(own[b])


def rule_out_aliases(buffer: Buffer) -> None:
    """As far as can be told now."""
    with contextlib.suppress(_Unknown):
        _settle(buffer)


def may_coincide(array: A, others: list[A]) -> list[A]:
    """Those that have the addresses of `array`, in its order, or for which that cannot be told."""

    @functools.cache
    def whole(buffer: Buffer) -> NDArray | None:
        if buffer.is_settled and buffer.is_in_scope and not (buffer.is_borrowed or active_trial()):
            with contextlib.suppress(_Unknown):
                return _found(_addresses_of(buffer)).reshape(buffer.type.shape)
        return None

    def located(x: A) -> NDArray | None:
        is_static = all(type(step) is views.Window and step.is_static for step in x.steps)
        addresses = whole(x.buffer) if is_static else None
        return None if addresses is None else views.view(x.steps, addresses)

    if not others or (own := located(array)) is None:
        return others
    return [x for x in others if (theirs := located(x)) is None or np.array_equal(own, theirs)]


def write_by_address(
    buffer: Buffer, steps: Sequence[views.Step], part: Value, whole: Value
) -> bool:
    """Store `whole`, and the `part` of it that `steps` lead to wherever else Python has that.

    False, with nothing stored, if those places cannot be found or reached.
    """
    if buffer.is_borrowed:
        return False
    try:
        _settle(buffer)
        addresses = _addresses_of(buffer)
        with Builder():
            addresses = _viewed(steps, addresses)
        written = _found(addresses)
    except _Unknown:
        return False
    if _ON_HOST in written:
        return False
    buffer.store(whole)
    for other in sorted(buffer.possible_aliases(), key=lambda x: x.serial):
        if (other is not buffer or buffer.may_alias_itself) and other.is_readable:
            _copy_into(other, written, part)
    return True


def _copy_into(buffer: Buffer, written: NDArray, part: Value) -> None:
    """`written` has the addresses of `part`."""
    own, capture = _found(_addresses_of(buffer)), current_scope().trace.inputs.capture
    if (targets := np.flatnonzero(np.isin(own, written) & (own != _IN_PADDING))).size:
        order = np.argsort(written)
        sources = order[np.searchsorted(written, own[targets], sorter=order)]
        updates = ops.gather(ops.reshaped(part, written.shape), capture(sources), axes=(0,))
        flat = ops.reshaped(buffer.read(), own.shape)
        flat = ops.scatter_set(flat, updates, capture(targets), axes=(0,))
        buffer.store(ops.reshaped(flat, buffer.type.shape))
