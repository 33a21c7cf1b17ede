"""The legacy `scipy.fftpack`, which differs from `scipy.fft` in names, scaling and packing."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.fftpack

from tracer.frontend.registry import Array, Function, Operand, Returns, implements
from tracer.frontend.scipy import fft


def _implements(name: str) -> Function:
    return implements(getattr(scipy.fftpack, name), returns=Returns.NEW_ANY_ORDER)


def _sizes_and_axes(x: Array, shape: Any, axes: Any) -> tuple[list[int] | None, list[int]]:
    return fft.sizes_and_axes(x, shape, range(x.ndim) if axes is None else axes)


def _implement_fourier(name: str) -> None:
    @_implements(name)
    def one_axis(x: Array, n: int | None = None, axis: int = -1, overwrite_x: bool = False) -> Any:
        return fft.FOURIER[name](x, *fft.size_and_axis(x, n, axis))

    for suffix, default in (("2", (-2, -1)), ("n", None)):

        @_implements(name + suffix)
        def several_axes(
            x: Array, shape: Any = None, axes: Any = default, overwrite_x: bool = False
        ) -> Array:
            sizes, axes = _sizes_and_axes(x, shape, axes)
            return fft.FOURIER[name](x, sizes, axes) if axes else x


def _implement_trigonometric(name: str) -> None:
    """An inverse is the forward transform of the inverse type, with no scaling of its own."""
    family, types = name[-3:], fft.INVERSE_TYPE if name.startswith("i") else {}

    @_implements(name)
    def one_axis(
        x: Array,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
    ) -> Array:
        where = fft.size_and_axis(x, n, axis)
        return fft.trigonometric(family, x, types.get(type, type), *where, norm)

    @_implements(f"{name}n")
    def any_axes(
        x: Array,
        type: int = 2,
        shape: Any = None,
        axes: Any = None,
        norm: str | None = None,
        overwrite_x: bool = False,
    ) -> Array:
        sizes, axes = _sizes_and_axes(x, shape, axes)
        return fft.trigonometric(family, x, types.get(type, type), sizes, axes, norm) if axes else x


for _name in ("fft", "ifft"):
    _implement_fourier(_name)
for _name in ("dct", "idct", "dst", "idst"):
    _implement_trigonometric(_name)


def _real_rows(x: Array, n: int | None, axis: int) -> Array:
    if x.dtype.kind == "c":
        raise TypeError("x must be a real sequence")
    sizes, (axis,) = fft.size_and_axis(x, n, axis)
    return fft.resized(np.moveaxis(x, axis, -1), sizes[0] if sizes else x.shape[axis])


@_implements("rfft")
def rfft(x: Array, n: int | None = None, axis: int = -1, overwrite_x: bool = False) -> Array:
    """Real and imaginary parts alternate, without those that are always zero."""
    rows = _real_rows(x, n, axis)
    spectrum = np.fft.rfft(rows)
    parts = np.stack([spectrum.real, spectrum.imag], -1).reshape(*rows.shape[:-1], -1)
    packed = np.concatenate([parts[..., :1], parts[..., 2 : rows.shape[-1] + 1]], -1)
    return np.moveaxis(packed, -1, axis)


@_implements("irfft")
def irfft(x: Array, n: int | None = None, axis: int = -1, overwrite_x: bool = False) -> Array:
    rows = _real_rows(x, n, axis)
    n = rows.shape[-1]
    rest = fft.resized(rows[..., 1:], n // 2 * 2)
    spectrum = np.concatenate([rows[..., :1], rest[..., ::2] + 1j * rest[..., 1::2]], -1)
    return np.moveaxis(np.fft.irfft(spectrum, n), -1, axis)


@_implements("diff")
def diff(x: Array, order: int = 1, period: Operand = None) -> Array:
    """The mean is dropped, and so is the Nyquist frequency, which has no sign."""
    if x.ndim != 1 or not order:
        return NotImplemented
    if x.dtype.kind == "c":
        return diff(x.real, order, period) + 1j * diff(x.imag, order, period)
    waves = np.arange(1.0, (len(x) + 1) // 2) * (1 if period is None else 2 * np.pi / period)
    inner = np.fft.rfft(x.astype(float))[1 : len(waves) + 1] * waves**order * 1j ** (order % 4)
    return np.fft.irfft(np.pad(inner, (1, 0)), len(x))
