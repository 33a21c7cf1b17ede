"""Parse an index expression into a basic window, and the advanced indices into that window."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.base import ArrayLike
from tracer.arrays.conversion import as_array, as_value, holds_traced
from tracer.arrays.views import Span, Window
from tracer.base import dtypes
from tracer.base.settings import config
from tracer.frontend import outlines
from tracer.frontend.registry import Array
from tracer.ir import Axes, Shape, Value
from tracer.recording.trace import current_scope, raise_if

_BAD_INDEX = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or "
    "boolean arrays are valid indices"
)


@dataclass(frozen=True)
class Key:
    window: Window
    is_view: bool
    """Whether reading gives a view, not a scalar or a copy."""
    axes: Axes = ()
    """The axes of the window that `indices` index."""
    indices: tuple[Value, ...] = ()
    position: int = 0
    """Where the axes of the indices go in the result."""

    @property
    def shape(self) -> Shape:
        rest = [size for axis, size in enumerate(self.window.shape) if axis not in self.axes]
        points = self.indices[0].shape if self.indices else ()
        return (*rest[: self.position], *points, *rest[self.position :])

    def _permutation(self) -> Axes:
        """The permutation from the axes of a gather to those of NumPy's result."""
        points, middle = self.indices[0].ndim, self.indices[0].ndim + self.position
        return (*range(points, middle), *range(points), *range(middle, len(self.shape)))

    def gather(self, window: Value) -> Value:
        if not self.indices:
            return window
        if 0 in self.shape or 0 in window.shape:
            return ops.full(self.shape, 0, window.dtype)
        gathered = ops.gather(window, *self.indices, axes=self.axes)
        return ops.transposed(gathered, self._permutation())

    def scatter(self, op: Any, window: Value, updates: Value) -> Value:
        if 0 in self.shape or 0 in window.shape:
            return window
        updates = ops.transposed(updates, ops.inverse_permutation(self._permutation()))
        result: Value = op(window, updates, *self.indices, axes=self.axes)
        return result


def _normalised(item: Any) -> Any:
    """One item of a key as None, an ellipsis, a slice, an int, or an integer or boolean array."""
    if item is None or item is Ellipsis or type(item) in (slice, int):
        return item
    if not isinstance(item, ArrayLike):
        if not isinstance(item, (bool, np.bool_, np.ndarray)) and hasattr(item, "__index__"):
            if not getattr(item, "ndim", 0):
                return operator.index(item)
        elif isinstance(item, (list, tuple, range)) and not holds_traced(list(item)):
            item = np.asarray(item) if np.size(item) else np.asarray(item, np.intp)
        if not isinstance(item, (list, tuple)) and np.asarray(item).dtype.kind not in "biu":
            raise IndexError(_BAD_INDEX)
    array = as_array(item)
    if array.dtype.kind not in "biu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    return array


def is_mask(item: Any) -> bool:
    return isinstance(item, ArrayLike) and item.dtype == dtypes.bool_


def axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if is_mask(item) else 1


def require_mask_fits(mask: Array, shape: Shape, axis: int) -> None:
    for offset, (length, size) in enumerate(zip(mask.shape, shape[axis:], strict=False)):
        if length not in (size, 0):  # NumPy lets an empty one pass
            raise IndexError(
                f"boolean index did not match indexed array along axis {axis + offset}; size of "
                f"axis is {size} but size of corresponding boolean axis is {length}"
            )


def items_of(key: Any) -> list[Any]:
    return [_normalised(item) for item in (key if isinstance(key, tuple) else (key,))]


def axes_left(items: list[Any], ndim: int) -> int:
    """How many axes an ellipsis stands for."""
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if (used := sum(map(axes_used, items))) > ndim:
        raise IndexError(
            f"too many indices for array: array is {ndim}-dimensional, but {used} were indexed"
        )
    return ndim - used


def parse(items: list[Any], shape: Shape) -> Key:
    skipped, ellipses = axes_left(items, len(shape)), any(item is Ellipsis for item in items)
    spans: list[Span] = []
    axes: list[int | None] = []
    arrays: list[tuple[int, Any, int]] = []  # the window's axis, the index, the array's axis
    advanced: list[tuple[int, int]] = []  # the place in the key, and in the window
    makes_copy = False

    def keep(span: Span) -> None:
        axes.append(len(spans))
        spans.append(span)

    def index_by(array: Any) -> None:
        arrays.append((len(axes), array, len(spans)))
        keep(Span(0, shape[len(spans)]))

    for place, item in enumerate([*items, *([] if ellipses else [...])]):
        axis = len(spans)
        if item is None:
            axes.append(None)
        elif item is Ellipsis:
            for size in shape[axis : axis + skipped]:
                keep(Span(0, size))
        elif type(item) is slice:
            keep(Span.of(range(*item.indices(shape[axis]))))
        else:
            advanced.append((place, len(axes)))
            makes_copy |= isinstance(item, np.ndarray)
            if is_mask(item):
                require_mask_fits(item, shape, axis)
                mask = item.concrete("indexing with a boolean mask")
                for index in np.nonzero(mask) if mask.ndim else ():
                    index_by(as_array(index))
                if not mask.ndim:
                    arrays.append((len(axes), as_array(np.zeros(int(mask), np.intp)), axis))
                    axes.append(None)
            elif type(item) is int or not item.ndim:
                spans.append(Span(_position(item, shape[axis], axis), 1))
            else:
                index_by(item)

    window = Window(tuple(spans), tuple(axes))
    if not arrays:
        return Key(window, is_view=not makes_copy and bool(axes or ellipses))
    points = _points_shape([array.shape for _, array, _ in arrays])
    indices = tuple(
        ops.broadcast_to(wrapped(array, window.shape[at], axis), points)
        if 0 not in points
        else ops.full(points, 0, dtypes.int64)
        for at, array, axis in arrays
    )
    are_adjacent = advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    indexed = tuple(at for at, _, _ in arrays)
    return Key(window, False, indexed, indices, advanced[0][1] if are_adjacent else 0)


def parse_if_basic(key: Any, shape: Shape) -> Key | None:
    items = outlines.of_basic_key(key)
    return None if items is None else _parse_basic(items, shape)


@functools.lru_cache(maxsize=4096)
def _parse_basic(items: tuple[Any, ...], shape: Shape) -> Key:
    return parse([slice(*item) if type(item) is tuple else item for item in items], shape)


def _points_shape(shapes: list[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(
            "shape mismatch: indexing arrays could not be broadcast together with shapes "
            + " ".join(map(str, shapes))
        ) from None


def _out_of_bounds(index: object, size: int, axis: int) -> str:
    return f"index {index} is out of bounds for axis {axis} with size {size}"


def _position(index: Any, size: int, axis: int) -> int | Value:
    if type(index) is not int:
        if size and not index.is_known:
            return wrapped(index, size, axis)
        index = int(index) if index.is_known else 0
    if not -size <= index < size:
        raise IndexError(_out_of_bounds(index, size, axis))
    return index % size  # type: ignore[no-any-return]


def wrapped(index: Array, size: int, axis: int) -> Value:
    """Wrap the negative entries of `index` and check its bounds, since XLA would clamp silently."""
    is_whole_axis = index.is_known and index.size == size > 1 and size in index.shape
    if is_whole_axis and np.array_equal(index.known().ravel(), np.arange(size)):
        # An iota, as in `x[np.arange(n), labels]`, lets XLA shard the gather among devices.
        return ops.positions(index.shape, index.shape.index(size))
    if index.is_known:
        known = index.known()
        extremes = [int(known.min()), int(known.max())] if known.size else [0]
        for extreme in extremes if known.size else ():
            _position(extreme, size, axis)
        if extremes[0] < 0:  # on the host, so that the program does not depend on the signs
            index = as_array(known.astype(dtypes.int64) % size)
        return as_value(index, dtypes.int64)
    value = as_value(index, dtypes.int64)
    interval = current_scope().trace.ranges.of(value)
    if interval.lies_within(0, size - 1):
        return value
    if config().bounds_check and not interval.lies_within(-size, size - 1):
        every_axis = tuple(range(value.ndim))
        low, high = (op(value, dimensions=every_axis) for op in (ops.reduce_min, ops.reduce_max))
        failed, culprit = (low < -size) | (high >= size), ops.select(high >= size, high, low)
        raise_if(failed, IndexError, _out_of_bounds("{}", size, axis), culprit)
    return ops.select(value < 0, value + size, value)
