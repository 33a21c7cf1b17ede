"""`np.pad`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.frontend.numpy.indexing import fitted
from tracer.frontend.numpy.rearranging import along
from tracer.frontend.registry import Array, Function, Raw, Returns, implements
from tracer.ir import Value


def _for_each_edge(given: Any, ndim: int) -> Array:
    return np.broadcast_to(as_array(given), (ndim, 2))


_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


def _margin(a: Array, axis: int, width: int, side: int, mode: str, option: Array) -> Any:
    """What goes before (`side` 0) or after (1) the array along one axis."""
    size, shape = a.shape[axis], ops.replaced(a.shape, axis, width)
    edge = a[along(axis, slice(-1, None) if side else slice(0, 1))]
    if mode in ("constant", "empty"):
        return fitted(option, shape, a.dtype)
    if mode == "linear_ramp":
        ramp = np.linspace(option, edge.squeeze(axis), width, False, dtype=a.dtype, axis=axis)
        return np.flip(ramp, axis) if side else ramp
    if mode in _STATISTICS:
        count = size if option is None else min(int(option), size)
        nearby = a[along(axis, slice(size - count, None) if side else slice(0, count))]
        statistic = _STATISTICS[mode](nearby, axis=axis, keepdims=True)  # type: ignore[operator]
        return fitted(np.round(statistic) if a.dtype.kind in "iu" else statistic, shape, a.dtype)
    sources = np.pad(np.arange(size), width, mode)  # type: ignore[call-overload]
    copied = np.take(a, sources[size + width :] if side else sources[:width], axis)
    if option != "odd":
        return copied
    # Each reflection negates the elements, and adds twice the edge that it is about.
    part = slice(size + width, None) if side else slice(width)
    per_line = (-1, *[1] * (a.ndim - axis - 1))

    def reflected(line: Any) -> Any:
        padded = np.pad(line, width, mode, reflect_type="odd")  # type: ignore[call-overload]
        return padded[part].reshape(per_line)

    ends = a[along(axis, slice(0, 1))], a[along(axis, slice(-1, None))]
    weights = [reflected(1 * (np.arange(size) == end)) for end in (0, size - 1)]
    signs = reflected(np.ones(size, int)) - weights[0] - weights[1]
    terms = (
        signs.astype(a.dtype) * copied,
        *(w.astype(a.dtype) * x for w, x in zip(weights, ends, strict=True)),
    )
    return sum(terms) if size > 1 else copied


def _padded_by(function: Function, array: Array, widths: Any, options: dict[str, Any]) -> Array:
    padded = as_array(np.pad(array, widths)).copy()
    for axis, pair in enumerate(np.broadcast_to(widths, (array.ndim, 2)).tolist()):
        lines = np.moveaxis(padded, axis, -1)
        for at in np.ndindex(lines.shape[:-1]):
            function(lines[at], tuple(pair), axis, options)
    return padded


@implements(np.pad, returns=Returns.NEW_ANY_ORDER, keeps_0d=True)
def pad(
    array: Array,
    pad_width: Any,
    mode: Any = "constant",
    **options: Raw,
) -> Array:
    if callable(mode):
        return _padded_by(mode, array, pad_width, options)
    given = {name: x for name, x in options.items() if x is not None}
    np.pad([0], 0, mode, **dict.fromkeys(given, 1))  # for NumPy's own errors
    if isinstance(pad_width, dict):
        by_axis = {axis % array.ndim: width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(array.ndim)]
    if np.asarray(pad_width).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    if np.min(widths, initial=0) < 0:
        raise ValueError("index can't contain negative values")
    option: Any = next(
        iter(given.values()), 0 if mode in ("constant", "empty", "linear_ramp") else None
    )
    if mode == "constant" and not as_array(option).ndim:
        low, high = (tuple(pair[side] for pair in widths) for side in (0, 1))
        return ops.pad(
            as_value(array),
            as_value(as_array(option), array.dtype),
            edge_padding_low=low,
            edge_padding_high=high,
            interior_padding=(0,) * array.ndim,
        )
    is_numeric = option is not None and not isinstance(option, str)
    for axis, pair in enumerate(widths):
        parts = [as_value(array)]
        for side, width in enumerate(pair):
            if width:
                chosen = _for_each_edge(option, array.ndim)[axis, side] if is_numeric else option
                margin = _margin(array, axis, width, side, mode, chosen)
                parts.insert(
                    side * len(parts), margin if isinstance(margin, Value) else as_value(margin)
                )
        array = fresh(ops.concatenate(*parts, dimension=axis))
    return array
