"""The arguments that the functions of `scipy.ndimage` share: axes, boundaries and `output`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.takeover import stand_in_if_taken_over
from tracer.arrays.traced import fresh
from tracer.base.dtypes import DType
from tracer.frontend.dispatch import call
from tracer.frontend.registry import Array, Operand
from tracer.frontend.scipy.stencils import extended
from tracer.ir import Shape

_PADDING = {
    **dict.fromkeys(["reflect", "grid-mirror"], "symmetric"),
    **dict.fromkeys(["constant", "grid-constant"], "constant"),
    **dict.fromkeys(["wrap", "grid-wrap"], "wrap"),
    "mirror": "reflect",
    "nearest": "edge",
}


def padding_for(mode: Any) -> str:
    """What `np.pad` calls this boundary."""
    if not isinstance(mode, str) or mode not in _PADDING:
        raise RuntimeError("boundary mode not supported")
    return _PADDING[mode]


def period_of(n: int, padding: str) -> int:
    """Of an axis that is padded without end; 0 if it does not repeat."""
    return {"symmetric": 2 * n, "reflect": max(2 * n - 2, 1), "wrap": n}.get(padding, 0)


def chosen_axes(axes: Any, x: Array) -> tuple[int, ...]:
    return normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)


def for_each_axis(given: Any, count: int) -> list[Any]:
    if not isinstance(given, (list, tuple)) and not np.ndim(given):
        return [given] * count
    if len(given) != count:
        raise RuntimeError("a sequence must have one item for each axis")
    return list(given)


def on_all_axes(kernel: Array, origin: Any, axes: Any, x: Array) -> tuple[Array, list[int]]:
    """A kernel for some axes of `x`, with its origin, as one for all. SciPy sorts only its axes."""
    axes = chosen_axes(axes, x)
    if kernel.ndim != len(axes) or not kernel.size:
        raise RuntimeError("the kernel must have one axis for each axis that is filtered")
    origins = for_each_axis(origin, len(axes))
    if len(axes) == x.ndim:
        return kernel, origins
    by_axis = dict(zip(axes, origins, strict=True))
    others = tuple(axis for axis in range(x.ndim) if axis not in axes)
    return np.expand_dims(kernel, others), [by_axis.get(axis, 0) for axis in range(x.ndim)]


def mirrored_origins(window: Shape, origins: list[int]) -> list[int]:
    return [width % 2 - 1 - origin for width, origin in zip(window, origins, strict=True)]


def with_margins(x: Array, window: Shape, origins: Any, mode: Any, cval: Operand) -> Array:
    """`x`, extended so that the window fits around each of its elements."""
    for axis, (width, origin) in enumerate(zip(window, origins, strict=True)):
        low = width // 2 + int(origin)
        if not 0 <= low < width:
            raise ValueError("invalid origin")
        x = extended(x, axis, low, width - 1 - low, padding_for(mode), cval)
    return x


class Output:
    """Where a result goes: into a given array, or into a new one of a given or the input's type."""

    def __init__(self, output: Any, x: Array, *others: Array) -> None:
        self.array = output if isinstance(output, np.ndarray) else None
        given = x.dtype if output is None else output if self.array is None else output.dtype
        self.dtype: DType = np.dtype(given)
        if any(each.dtype.kind == "c" for each in (x, *others)) and self.dtype.kind != "c":
            if self.array is not None or isinstance(output, str):
                raise RuntimeError("output must have complex dtype")
            self.dtype = np.promote_types(self.dtype, np.complex64)
        self.is_whole = self.dtype.kind in "biu"
        self.working = np.result_type(np.result_type(x.dtype, 1.0), self.dtype, np.float32)
        """The type to compute in. SciPy's is always double, which is slow on a GPU."""

    def filled_with(self, result: Array) -> Array:
        new = fresh(as_value(result, self.dtype))
        if self.array is None:
            return new
        if self.array.shape != new.shape:
            raise RuntimeError("output shape not correct")
        call(np.copyto, (self.array, new), {})
        return stand_in_if_taken_over(self.array)

    def prepared(self, x: Array) -> Array:
        """`x` in the working type. It is traced even if it is constant, since `cval` may be."""
        return fresh(as_value(as_array(x), self.working))
