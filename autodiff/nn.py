"""Neural-network operations that NumPy lacks. They work on plain ndarrays as on traced ones.

Arrays are laid out as `(batch, *space, channels)`, with one to three spatial axes.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.base.dtypes import NDArray
from tracer.frontend import dispatch
from tracer.frontend.registry import Array, implements
from tracer.ir import Axes, Shape, Value

__all__ = [
    "avg_pool",
    "conv",
    "gelu",
    "log_softmax",
    "logsumexp",
    "max_pool",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
]

_Sizes: TypeAlias = int | Sequence[int]
_Padding: TypeAlias = str | int | Sequence[int | tuple[int, int]]


def _as_float(x: Any) -> Array:
    x = dispatch.any_array(x)
    return x.astype(float) if x.dtype.kind in "biu" else x


def _per_axis(name: str, sizes: Any, count: int) -> Axes:
    given = tuple(map(operator.index, sizes if np.iterable(sizes) else [sizes] * count))
    if len(given) != count or min(given) < 1:
        raise ValueError(f"{name} must be a positive integer or {count} of them, not {sizes!r}")
    return given


def _spatial_axes(x: Array) -> int:
    if not 3 <= x.ndim <= 5:
        raise ValueError(
            f"expected (batch, *space, channels) with 1 to 3 spatial axes, not {x.shape}"
        )
    return len(x.shape) - 2


def _geometry(
    space: Shape, window: Shape, stride: Any, padding: Any, dilation: Any = 1
) -> ops.Geometry:
    count = len(space)
    strides, gaps = _per_axis("stride", stride, count), _per_axis("dilation", dilation, count)
    if isinstance(padding, str):
        if padding.upper() not in ("SAME", "VALID"):
            raise ValueError(f"padding must be 'VALID', 'SAME' or sizes, not {padding!r}")
        reach = zip(space, map(ops.extent, window, gaps), strides, strict=True)
        totals = [
            max((-(-size // step) - 1) * step + width - size, 0) for size, width, step in reach
        ]
        padding = [(n // 2, n - n // 2) for n in totals] if padding.upper() == "SAME" else 0
    pairs = [
        np.broadcast_to(pair, 2)
        for pair in (padding if np.iterable(padding) else [padding] * count)
    ]
    edges = tuple((operator.index(low), operator.index(high)) for low, high in pairs)
    if len(edges) != count or min(map(min, edges)) < 0:
        raise ValueError(f"padding needs a size or a pair for each of {count} axes, none negative")
    geometry = ops.Geometry(strides, edges, (1,) * count, gaps)
    if 0 in geometry.output_space(space, window):
        raise ValueError(f"the window {window} does not fit in the padded input {space}")
    return geometry


def _convolution(x: NDArray, kernel: NDArray, geometry: ops.Geometry) -> Any:
    assert ops.convolution.evaluate
    return ops.convolution.evaluate(x, kernel, geometry)


@implements(_convolution)
def _traced_convolution(x: Array, kernel: Array, geometry: ops.Geometry) -> Value:
    return ops.convolution(as_value(x), as_value(kernel), geometry=geometry)


def conv(
    x: Any,
    kernel: Any,
    stride: _Sizes = 1,
    padding: _Padding = "VALID",
    dilation: _Sizes = 1,
    groups: int = 1,
) -> Any:
    """Slide `kernel`, of shape `(*window, in // groups, out)`, over `x`, without flipping it.

    `padding` is "VALID", "SAME", a size, or a size or a `(before, after)` pair for each axis.
    """
    x, kernel = dispatch.any_array(x), dispatch.any_array(kernel)
    (groups,) = _per_axis("groups", groups, 1)
    if kernel.ndim != _spatial_axes(x) + 2:
        raise ValueError(f"a kernel for the input {x.shape} has {x.ndim} axes, not {kernel.ndim}")
    if x.shape[-1] != kernel.shape[-2] * groups or kernel.shape[-1] % groups:
        raise ValueError(
            f"the input {x.shape} and the kernel {kernel.shape} do not match in {groups} group(s): "
            "channels come last, and the kernel is (*window, in // groups, out)"
        )
    dtype = np.result_type(x.dtype, kernel.dtype, 1.0)
    if dtype.kind == "c":
        raise TypeError("`conv` takes real arrays; convolve the real and imaginary parts in turn")
    geometry = _geometry(x.shape[1:-1], kernel.shape[:-2], stride, padding, dilation)
    operands = x.astype(dtype, copy=False), kernel.astype(dtype, copy=False)
    return dispatch.call(_convolution, (*operands, geometry._replace(groups=groups)), {})


def _pooled(reduce: Any, x: Array, window: Any, stride: Any, padding: Any, filler: Any) -> Array:
    window = _per_axis("window", window, _spatial_axes(x))
    geometry = _geometry(x.shape[1:-1], window, window if stride is None else stride, padding)
    space = geometry.output_space(x.shape[1:-1], window)
    if any(map(any, geometry.padding)):
        x = np.pad(x, [(0, 0), *geometry.padding, (0, 0)], constant_values=filler)
    if geometry.strides == window:  # the windows tile the input, so a reshape lays them out
        tiles = list(zip(space, window, strict=True))
        covered = x[:, *(slice(count * width) for count, width in tiles)]
        tiled = covered.reshape(len(x), *itertools.chain(*tiles), x.shape[-1])
        return reduce(tiled, tuple(range(2, tiled.ndim - 1, 2)))
    reach = list(zip(map(ops.extent, space, geometry.strides), geometry.strides, strict=True))
    shifted = [
        x[:, *(slice(at, at + span, step) for at, (span, step) in zip(offset, reach, strict=True))]
        for offset in np.ndindex(window)
    ]
    return reduce(np.stack(shifted), 0)


def max_pool(
    x: Any, window: _Sizes, stride: _Sizes | None = None, padding: _Padding = "VALID"
) -> Any:
    """The largest element of each window. The stride defaults to the window; ties share equally."""
    x = dispatch.any_array(x)
    return _pooled(np.max, x, window, stride, padding, np.array(ops.lowest(x.dtype), x.dtype))


def avg_pool(
    x: Any, window: _Sizes, stride: _Sizes | None = None, padding: _Padding = "VALID"
) -> Any:
    """The mean of each window, in which padding does not count."""
    x = _as_float(x)
    totals = _pooled(np.sum, x, window, stride, padding, 0)
    counts = _pooled(np.sum, np.ones((1, *x.shape[1:-1], 1), x.dtype), window, stride, padding, 0)
    return totals / (counts.flat[0] if counts.min() == counts.max() else counts)


def relu(x: Any) -> Any:
    """`max(x, 0)`, with the slope 0 at 0."""
    x = dispatch.any_array(x)
    return np.where(x <= 0, np.zeros((), x.dtype), x)[()]


def _keeping_dtype(function: Any, x: Any, **options: Any) -> Any:
    """SciPy has no half precision."""
    x = _as_float(x)
    wide = x.astype(np.float32) if x.dtype.itemsize < 4 else x
    return dispatch.call(function, (wide,), options).astype(x.dtype, copy=False)


def sigmoid(x: Any) -> Any:
    return _keeping_dtype(special.expit, x)


def softplus(x: Any) -> Any:
    return np.logaddexp(_as_float(x), 0)


def gelu(x: Any, approximate: bool = False) -> Any:
    """`x` times the normal distribution function, or times its approximation by tanh."""
    x = _as_float(x)
    if approximate:  # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the tail
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return x * _keeping_dtype(special.ndtr, x)


def softmax(x: Any, axis: int | tuple[int, ...] | None = -1) -> Any:
    return _keeping_dtype(special.softmax, x, axis=axis)


def log_softmax(x: Any, axis: int | tuple[int, ...] | None = -1) -> Any:
    return _keeping_dtype(special.log_softmax, x, axis=axis)


def logsumexp(x: Any, axis: int | tuple[int, ...] | None = -1, keepdims: bool = False) -> Any:
    return _keeping_dtype(special.logsumexp, x, axis=axis, keepdims=keepdims)
