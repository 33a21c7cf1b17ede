"""A slice of one axis, where the ends, the step or the length of the axis are traced."""

from __future__ import annotations

from typing import NamedTuple

from tracer import ops
from tracer.arrays import lengths
from tracer.arrays.extents import Extent, Run, Selection, fixed, is_fixed
from tracer.arrays.lengths import Index, greater, interval, lesser, minus, plus, times
from tracer.arrays.views import Span
from tracer.frontend.bounded.sizes import as_index, longest
from tracer.ir import Value


class Slice(NamedTuple):
    span: Span
    """The positions of the padded axis that hold the slice in any run."""
    extent: Extent
    """Which of those hold it in this run."""


def sliced(extent: Extent, item: slice) -> Slice:
    start, stop = (x if x is None else as_index(x) for x in (item.start, item.stop))
    step = 1 if item.step is None else as_index(item.step)
    if interval(step).low <= 0 <= interval(step).high:
        step = slice(None, None, item.step).indices(0)[2]  # which refuses zero
    if is_fixed(extent) and not any(isinstance(x, Value) for x in (start, stop, step)):
        return _plain(range(extent.bound)[start:stop:step])  # type: ignore[index]
    step = _clipped(step, extent.bound)
    if interval(step).low > 0:
        return _forwards(extent, start, stop, step)
    start, stop = (x if x is None else minus(-1, x) for x in (start, stop))  # in the flipped axis
    span, inner = _forwards(extent.flipped(), start, stop, minus(0, step))
    if not span.size:
        return Slice(span, inner)
    return Slice(Span(extent.bound - 1, extent.bound, -1).narrowed(span), inner)


def _plain(chosen: range) -> Slice:
    return Slice(Span.of(chosen), fixed(len(chosen)))


def _clipped(x: Index, bound: int) -> Index:
    """As good as `x` on an axis of at most `bound`, and too small to overflow."""
    is_small = interval(x).lies_within(-(2**30), 2**30)
    return x if is_small else lesser(greater(x, -bound - 1), bound + 1)


def _by_sign(x: Index, if_negative: Index, otherwise: Index) -> Index:
    low, high = interval(x)
    if low >= 0 or high < 0:
        return otherwise if low >= 0 else if_negative
    return ops.select(lengths.as_ir(x) < 0, lengths.as_ir(if_negative), lengths.as_ir(otherwise))


def _forwards(extent: Extent, start: Index | None, stop: Index | None, step: Index) -> Slice:
    size, bound = extent.length, extent.bound
    width = None if start is None or stop is None else lengths.difference(stop, start)
    first: Index = 0
    end = size
    if start is not None:
        start = _clipped(start, bound)
        first = _by_sign(start, greater(plus(start, size), 0), greater(start, 0))
    if stop is not None:
        stop = _clipped(stop, bound)
        end = _by_sign(stop, plus(stop, size), lesser(stop, size))
    if all(map(lengths.are_equal, (first, end, step), (0, size, 1))):
        return Slice(Span(0, bound), extent)
    most = min(lengths.widest(first, end), bound if width is None or width < 0 else width)
    length = lengths.divided_up(greater(minus(end, first), 0), step)
    most = longest(length, -(-min(most, bound) // interval(step).low), 2 * bound)
    if not most:
        return _plain(range(0))
    length = lengths.within(length, 0, most)
    if isinstance(extent, Selection):
        mask = extent.mask & Run(bound, length, first, step).has(extent.ranks)
        return Slice(Span(0, bound), Selection.of(mask).of_length(length))
    run = Run(bound, length, extent.at(first), times(step, extent.step))
    return _tightened(run, most, interval(extent.at(end)).high)


def _tightened(run: Run, most: int, end: int) -> Slice:
    """Drop padding from `run`, which has `most` elements at most, all of them before `end`.

    A window that stays in place is best: slices with the same ends then line up for free.
    """
    bound, length, first, step = run.bound, run.length, run.offset, run.step
    if isinstance(length, int) and isinstance(step, int):
        return Slice(Span(first, length, step), fixed(length))
    low, high = max(interval(first).low, 0), min(end, bound)
    if high <= low:
        return _plain(range(0))
    if 8 * (high - low) >= 7 * bound:  # not worth a copy
        low, high = 0, bound
    reach = min(ops.extent(most, step), bound) if isinstance(step, int) else bound
    is_narrow = 2 * reach < high - low
    if isinstance(step, int) and (is_narrow or (step > 1 and isinstance(first, int))):
        if (
            lengths.is_at_most(plus(first, ops.extent(most, step)), bound)
            and interval(first).low >= 0
        ):
            return Slice(Span(first, most, step), Run(most, length))
        if is_narrow:
            corner = lesser(greater(first, 0), bound - reach)
            return Slice(Span(corner, reach), Run(reach, length, minus(first, corner), step))
    if isinstance(length, int):  # with a traced step, so it is not the whole axis
        length = ops.integer(length)
    return Slice(Span(low, high - low), Run(high - low, length, minus(first, low), step))
