"""`numpy.fft`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.base import dtypes
from tracer.frontend.registry import Array, Function, Operand, Returns, implements
from tracer.ir import Value

_MOST_AXES = 3  # in one StableHLO op
_FORWARD_EXPONENTS = {None: 0.0, "backward": 0.0, "ortho": -0.5, "forward": -1.0}


def _resized(x: Value, axis: int, length: int) -> Value:
    if length > x.shape[axis]:
        return ops.pad_axis(x, axis, 0, length - x.shape[axis])
    return ops.slice_axis(x, axis, 0, length) if length < x.shape[axis] else x


def _along(x: Value, kind: str, axes: list[int], lengths: list[int]) -> Value:
    for axis, length in zip(axes, lengths, strict=True):
        x = _resized(x, axis, length // 2 + 1 if kind == "IRFFT" else length)
    order = (*ops.other_axes(x.ndim, tuple(axes)), *axes)
    x = ops.transposed(x, order)
    if kind == "IRFFT":  # NumPy ignores these imaginary parts, and cuFFT does not
        bins = ops.positions(x.shape, x.ndim - 1)
        is_real = ops.equal(bins, 0) | ops.equal(2 * bins, lengths[0])
        x = ops.make_complex(ops.real(x), ops.select(is_real, 0, ops.imag(x)))
    transformed = ops.fft(x, fft_type=kind, fft_length=tuple(lengths))
    return ops.transposed(transformed, ops.inverse_permutation(order))


def _complex_transforms(x: Value, kind: str, axes: list[int], lengths: list[int]) -> Value:
    step = _MOST_AXES if len(set(axes)) == len(axes) else 1
    for start in reversed(range(0, len(axes), step)):
        x = _along(x, kind, axes[start : start + step], lengths[start : start + step])
    return x


def _transform(kind: str, a: Array, sizes: Any, axes: Any, norm: str | None) -> Value:
    if norm not in _FORWARD_EXPONENTS:
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    if kind == "RFFT" and a.dtype.kind == "c":
        raise TypeError("a real transform does not take complex input")
    axes = range(-(a.ndim if sizes is None else len(sizes)), 0) if axes is None else axes
    axes = [normalize_axis_index(axis, a.ndim) for axis in axes]
    lengths = [a.shape[axis] for axis in axes]
    if sizes is not None:
        if len(sizes) != len(axes):
            raise ValueError("Shape and axes have different lengths.")
        lengths = [old if new == -1 else int(new) for old, new in zip(lengths, sizes, strict=True)]
    elif kind == "IRFFT":
        lengths[-1] = 2 * (lengths[-1] - 1)
    if min(lengths, default=1) < 1:
        raise ValueError(f"Invalid number of FFT data points ({min(lengths)}) specified.")
    dtype = dtypes.with_imaginary_part(dtypes.at_least_single(np.result_type(a.dtype, 1.0)))
    x = as_value(a, dtypes.real_part(dtype) if kind == "RFFT" else dtype)
    if kind == "RFFT":
        x = _complex_transforms(
            _along(x, kind, axes[-1:], lengths[-1:]), "FFT", axes[:-1], lengths[:-1]
        )
    elif kind == "IRFFT":
        x = _along(
            _complex_transforms(x, "IFFT", axes[:-1], lengths[:-1]), kind, axes[-1:], lengths[-1:]
        )
    else:
        x = _complex_transforms(x, kind, axes, lengths)
    exponent = -_FORWARD_EXPONENTS[norm] if kind.startswith("I") else _FORWARD_EXPONENTS[norm]
    return x * math.prod(lengths) ** exponent if exponent else x


def _along_one(kind: str, a: Array, n: int | None, axis: int, norm: str | None) -> Value:
    if n is not None and n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    return _transform(kind, a, None if n is None else [n], [axis], norm)


def _implement(kind: str, one: Function, two: Function, many: Function) -> None:
    @implements(one)
    def one_axis(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Value:
        return _along_one(kind, a, n, axis, norm)

    @implements(two, returns=Returns.NEW_ANY_ORDER)
    def two_axes(a: Array, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Value:
        return _transform(kind, a, s, axes, norm)

    @implements(many, returns=Returns.NEW_ANY_ORDER)
    def any_axes(a: Array, s: Any = None, axes: Any = None, norm: str | None = None) -> Value:
        return _transform(kind, a, s, axes, norm)


_implement("FFT", np.fft.fft, np.fft.fft2, np.fft.fftn)
_implement("IFFT", np.fft.ifft, np.fft.ifft2, np.fft.ifftn)
_implement("RFFT", np.fft.rfft, np.fft.rfft2, np.fft.rfftn)
_implement("IRFFT", np.fft.irfft, np.fft.irfft2, np.fft.irfftn)

_OPPOSITE_NORM: dict[Any, Any] = {None: "forward", "backward": "forward", "forward": "backward"}


@implements(np.fft.hfft)
def hfft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Value:
    return _along_one("IRFFT", a.conj(), n, axis, _OPPOSITE_NORM.get(norm, norm))


@implements(np.fft.ihfft)
def ihfft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Value:
    return ops.conjugate(_along_one("RFFT", a, n, axis, _OPPOSITE_NORM.get(norm, norm)))


def _implement_shift(function: Function, direction: int) -> None:
    @implements(function)
    def shift(x: Array, axes: Any = None) -> Array:
        axes = range(x.ndim) if axes is None else np.atleast_1d(axes).tolist()
        return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], tuple(axes))


_implement_shift(np.fft.fftshift, +1)
_implement_shift(np.fft.ifftshift, -1)


def _implement_frequencies(function: Function) -> None:
    @implements(function)
    def frequencies(n: int, d: Operand = 1.0) -> Array:
        return function(n) / d


_implement_frequencies(np.fft.fftfreq)
_implement_frequencies(np.fft.rfftfreq)
