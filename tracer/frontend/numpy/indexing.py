"""Reading and writing through an index."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.base import ArrayLike, PythonKind
from tracer.arrays.conversion import as_array, as_value, result_type
from tracer.arrays.layout import C_ORDER
from tracer.arrays.traced import Traced, array_or_scalar
from tracer.base import dtypes
from tracer.base.dtypes import DType
from tracer.frontend import native
from tracer.frontend.kernels import KERNELS
from tracer.frontend.numpy import keys
from tracer.frontend.numpy.ufuncs import loop_dtypes
from tracer.frontend.registry import (
    Array,
    Operand,
    Raw,
    implements,
    implements_exactly,
    implements_view,
    unsupported,
)
from tracer.ir import Shape, Value

_BASIC = (slice, type(None), type(...))


@implements_view(operator.getitem)
def getitem(a: Array, key: Raw) -> Array:
    arrays = []
    if a.is_known or (parsed := keys.parse_if_basic(key, a.shape)) is None:
        items = keys.items_of(key)
        arrays = [item for item in items if isinstance(item, Traced)]
        if a.is_known and all(array.is_known for array in arrays):
            is_element = len(items) == a.ndim and not any(type(item) in _BASIC for item in items)
            if arrays or is_element:
                return native.call(operator.getitem, (a, key), {})
        parsed = keys.parse(items, a.shape)
    window = a.through(parsed.window, parsed.window.shape)
    if parsed.is_view:
        return window
    result = parsed.gather(window.read())
    is_plain = a.is_c_ordered and not parsed.position and all(x.is_c_ordered for x in arrays)
    return array_or_scalar(result, C_ORDER[result.ndim] if is_plain else None)


def fitted(value: Any, shape: Shape, dtype: DType) -> Value:
    """Prepare `value` for an assignment: cast it, drop leading unit axes, and broadcast it."""
    x = as_value(value, dtype)
    given = x.shape
    while x.ndim > len(shape) and x.shape[0] == 1:
        x = ops.reshaped(x, x.shape[1:])
    pairs = zip(x.shape[::-1], shape[::-1], strict=False)
    if x.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(f"could not broadcast input array from shape {given} into shape {shape}")
    return ops.broadcast_to(x, shape)


def _require_array(a: Traced) -> None:
    if a.python_kind is not PythonKind.ARRAY:
        raise TypeError(f"'{a.__class__.__name__}' object does not support item assignment")


@implements_exactly(operator.setitem)
def setitem(a: Array, key: Raw, value: Operand) -> None:
    _require_array(a)
    if value is None:
        value = np.array(None, a.dtype)
    if (parsed := keys.parse_if_basic(key, a.shape)) is None:
        if _assign_under_mask(a, items := keys.items_of(key), value):
            return
        parsed = keys.parse(items, a.shape)
    window = a.through(parsed.window, parsed.window.shape)
    if parsed.indices:
        window.write(
            parsed.scatter(ops.scatter_set, window.read(), fitted(value, parsed.shape, a.dtype))
        )
    elif not _is_same_view(window, value):  # `a[i] += v` ends by storing `a[i]` into itself
        window.write(fitted(value, window.shape, a.dtype))


def _is_same_view(window: Traced, value: Any) -> bool:
    return isinstance(value, Traced) and (value.buffer, value.steps) == (
        window.buffer,
        window.steps,
    )


def _assign_under_mask(a: Traced, items: list[Any], value: Any) -> bool:
    """Try `a[..., mask, ...] = value` as a select, which needs no count of the true elements."""
    advanced = [i for i, item in enumerate(items) if isinstance(item, ArrayLike)]
    if len(advanced) != 1 or (mask := items[advanced[0]]).dtype != dtypes.bool_:
        return False
    before, after = items[: advanced[0]], items[advanced[0] + 1 :]
    window = keys.parse([*before, *[slice(None)] * mask.ndim, *after], a.shape).window
    if any(item is Ellipsis for item in before):
        trailing = sum(type(item) is not int for item in after)
        axis = len(window.shape) - trailing - mask.ndim
    else:
        axis = sum(type(item) is not int for item in before)
    rest = window.shape[axis + mask.ndim :]
    has_integers = any(type(item) is int for item in items)  # integers can move the mask's axis
    if as_array(value).size != 1 and (has_integers or np.ndim(value) > len(rest)):
        return False
    keys.require_mask_fits(mask, window.shape, axis)
    if not mask.size:
        return False
    target = a.through(window, window.shape)
    where = ops.broadcast_to(ops.reshaped(mask.read(), mask.shape + (1,) * len(rest)), target.shape)
    new = ops.broadcast_to(fitted(value, rest, a.dtype), target.shape)
    target.write(ops.select(where, new, target.read()))
    return True


@implements_exactly(np.ndarray.fill)
def fill(a: Array, value: Operand) -> None:
    if np.size(value) != 1:
        raise ValueError("setting an array element with a sequence.")
    a.write(fitted(value, a.shape, a.dtype))


@implements_exactly(np.copyto)
def copyto(dst: Array, src: Operand, casting: Any = "same_kind", where: Array = None) -> None:
    _require_array(dst)
    is_number = not isinstance(src, Traced) or src.python_kind is PythonKind.NUMBER
    source = result_type(dst, src) if is_number else src.dtype
    if not np.can_cast(source, dst.dtype, casting):
        raise TypeError(
            f"Cannot cast from {source} to {dst.dtype} according to the rule '{casting}'"
        )
    value = fitted(src, dst.shape, dst.dtype)
    if where is not None:
        value = ops.select(fitted(where, dst.shape, dtypes.bool_), value, dst.read())
    dst.write(value)


def _scatter_subtract(x: Value, updates: Value, *indices: Value, axes: tuple[int, ...]) -> Value:
    return ops.scatter_add(x, -updates, *indices, axes=axes)


SCATTERS: dict[np.ufunc, tuple[Any, str]] = {
    np.add: (ops.scatter_add, dtypes.NUMBER),
    np.subtract: (_scatter_subtract, dtypes.NUMBER),
    np.maximum: (ops.scatter_max, dtypes.REAL),
    np.minimum: (ops.scatter_min, dtypes.REAL),
}
"""For the `at` of each ufunc: what does it, and for which kinds of dtype."""


def scatter_at(ufunc: np.ufunc, window: Traced, key: keys.Key, b: Traced) -> None:
    (scatter, kinds), dtype = SCATTERS[ufunc], window.dtype
    # NumPy rounds to the target's type after each update, which matters across kinds.
    is_exact = np.can_cast(loop_dtypes(ufunc, (window, b))[-1], dtype, "same_kind")
    if window.type.kind not in kinds or not is_exact:
        what = f"`{ufunc.__name__}.at` of {b.dtype} into {dtype}"
        raise unsupported(what, "Cast both to one real dtype.")
    old, updates = window.read(), fitted(b, key.shape, dtype)
    window.write(
        key.scatter(scatter, old, updates) if key.indices else KERNELS[ufunc](old, updates)
    )


def _implement_at(ufunc: np.ufunc) -> None:
    @implements_exactly(ufunc.at)
    def at(a: Array, key: Raw, b: Array) -> None:
        _require_array(a)
        parsed = keys.parse(keys.items_of(key), a.shape)
        scatter_at(ufunc, a.through(parsed.window, parsed.window.shape), parsed, b)


for _ufunc in SCATTERS:
    _implement_at(_ufunc)


def within(indices: Array, size: int, mode: str) -> Array:
    """`indices`, wrapped or clipped as the `mode` of `np.take` and `np.put` says."""
    indices = as_array(indices)
    if indices.dtype.kind not in "biu" and indices.size:
        raise TypeError(f"Cannot cast indices from {indices.dtype} to int64")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got '{mode}')")
    indices = indices.astype(np.intp)
    if mode == "raise" or not size:
        return indices
    return indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)


@implements(np.take)
def take(a: Array, indices: Array, axis: int | None = None, *, mode: str = "raise") -> Array:
    if axis is None or not a.ndim:
        a, axis = a.reshape(-1), 0
    axis = np.lib.array_utils.normalize_axis_index(axis, a.ndim)
    return a[(slice(None),) * axis + (within(indices, a.shape[axis], mode),)]
