"""`scipy.fft`. `overwrite_x` and `workers` change no result, so both are ignored."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import scipy.fft

from tracer.frontend.registry import Array, Function, Operand, Returns, implements

_OPPOSITE_NORM = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}
_NORM_EXPONENTS = {None: 0.0, "backward": 0.0, "ortho": -0.5, "forward": -1.0}
INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}

# Output k sums x[j] times the cosine or sine of pi (j + a) (k + b) / (n + c). These are a, b and c.
_GRIDS = {
    "dct": {1: (0, 0, -1), 2: (0.5, 0, 0), 3: (0, 0.5, 0), 4: (0.5, 0.5, 0)},
    "dst": {1: (1, 1, 1), 2: (0.5, 1, 0), 3: (1, 0.5, 0), 4: (0.5, 0.5, 0)},
}


def _opposite(norm: Any) -> Any:
    return _OPPOSITE_NORM.get(norm, norm)


FOURIER: dict[str, Function] = {
    **{name: getattr(np.fft, f"{name}n") for name in ("fft", "ifft", "rfft", "irfft")},
    "hfft": lambda x, s, axes, norm: np.fft.irfftn(x.conj(), s, axes, _opposite(norm)),
    "ihfft": lambda x, s, axes, norm: np.fft.rfftn(x, s, axes, _opposite(norm)).conj(),
}


def _integers(given: Any, what: str) -> list[int]:
    try:
        return [operator.index(n) for n in (given if np.ndim(given) else [given])]
    except TypeError:
        raise ValueError(f"{what} must be an integer or a sequence of integers") from None


def sizes_and_axes(x: Array, s: Any, axes: Any) -> tuple[list[int] | None, list[int]]:
    sizes = None if s is None else _integers(s, "shape")
    axes = range(-(x.ndim if sizes is None else len(sizes)), 0) if axes is None else axes
    axes = _integers(axes, "axes")
    if any(not -x.ndim <= axis < x.ndim for axis in axes):
        raise ValueError("the transform has more axes than the input")
    axes = [axis % x.ndim for axis in axes]
    if len(set(axes)) < len(axes):
        raise ValueError("all axes must be unique")
    if sizes is None:
        return None, axes
    if len(sizes) != len(axes):
        raise ValueError("the shape and the axes must have the same length")
    return [x.shape[a] if n == -1 else n for a, n in zip(axes, sizes, strict=True)], axes


def size_and_axis(x: Array, n: int | None, axis: int) -> tuple[list[int] | None, list[int]]:
    if n is not None and n < 1:
        raise ValueError(f"invalid number of data points ({n}) specified")
    return None if n is None else [operator.index(n)], [range(x.ndim)[axis]]


def resized(x: Array, n: int) -> Array:
    """Cut or padded with zeros, along the last axis."""
    return np.pad(x[..., :n], [(0, 0)] * (x.ndim - 1) + [(0, max(n - x.shape[-1], 0))])


def _of_real_rows(family: str, x: Array, type: int, norm: Any, orthogonalize: bool) -> Array:
    """A cosine or sine transform, as part of a Fourier transform over a whole period."""
    a, b, extra = _GRIDS[family][type]
    index, half = np.arange(x.shape[-1]), x.shape[-1] + extra
    if min(x.shape[-1], half) < 1:
        raise (RuntimeError if x.shape[-1] else ValueError)("too few data points to transform")
    # A point on an axis of symmetry has no mirror image, so it counts half.
    before = np.where((index + a) % half == 0, np.sqrt(2) if orthogonalize else 1, 2)
    after = np.where((index + b) % half == 0, np.sqrt(0.5) if orthogonalize else 1, 1)
    after = after * (2 * half) ** _NORM_EXPONENTS[norm] * (1j if family == "dst" else 1)
    after = after * np.exp(-1j * np.pi * a * (index + b) / half)
    dtype = np.result_type(x.dtype, 1j)
    if b % 1:
        before = before * np.exp(-1j * np.pi * b * index / half)
        spectrum = np.fft.fft(x * before.astype(dtype), 2 * half)
    else:
        spectrum = np.fft.rfft(x * before.astype(x.dtype), 2 * half)
    return (spectrum[..., int(b) : int(b) + len(index)] * after.astype(dtype)).real


def trigonometric(
    family: str,
    x: Array,
    type: int,
    sizes: list[int] | None,
    axes: list[int],
    norm: Any,
    orthogonalize: bool | None = None,
) -> Array:
    if type not in INVERSE_TYPE or norm not in _NORM_EXPONENTS:
        raise ValueError(f"invalid type ({type!r}) or norm ({norm!r})")
    if x.dtype.kind == "c":
        real, imag = (
            trigonometric(family, part, type, sizes, axes, norm, orthogonalize)
            for part in (x.real, x.imag)
        )
        return real + 1j * imag
    is_orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
    x = x.astype(np.promote_types(np.result_type(x.dtype, 1.0), np.float32))
    for axis, n in zip(axes, sizes or [x.shape[axis] for axis in axes], strict=True):
        if n < 1:
            raise ValueError(f"invalid number of data points ({n}) specified")
        rows = resized(np.moveaxis(x, axis, -1), n)
        x = np.moveaxis(_of_real_rows(family, rows, type, norm, is_orthogonal), -1, axis)
    return x


def _implements(name: str) -> Function:
    return implements(getattr(scipy.fft, name), returns=Returns.NEW_ANY_ORDER)


def _implement_fourier(name: str, transform: Function) -> None:
    @_implements(name)
    def one_axis(
        x: Array,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> Array:
        return transform(x, *size_and_axis(x, n, axis), norm)

    for suffix, default in (("2", (-2, -1)), ("n", None)):

        @_implements(name + suffix)
        def several_axes(
            x: Array,
            s: Any = None,
            axes: Any = default,
            norm: str | None = None,
            overwrite_x: bool = False,
            workers: int | None = None,
        ) -> Array:
            sizes, axes = sizes_and_axes(x, s, axes)
            if not axes and name not in ("fft", "ifft"):
                raise ValueError("at least 1 axis must be transformed")
            return transform(x, sizes, axes, norm) if axes else x


def _inverse(family: str, x: Array, type: int, sizes: Any, axes: Any, norm: Any, *rest: Any) -> Any:
    return trigonometric(family, x, INVERSE_TYPE.get(type, 0), sizes, axes, _opposite(norm), *rest)


def _implement_trigonometric(name: str, transform: Function) -> None:
    @_implements(name)
    def one_axis(
        x: Array,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Array:
        return transform(x, type, *size_and_axis(x, n, axis), norm, orthogonalize)

    @_implements(f"{name}n")
    def any_axes(
        x: Array,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Array:
        sizes, axes = sizes_and_axes(x, s, axes)
        return transform(x, type, sizes, axes, norm, orthogonalize) if axes else x


def _implement_helpers(shift: str, frequencies: str) -> None:
    @_implements(shift)
    def shifted(x: Array, axes: Any = None) -> Array:
        return getattr(np.fft, shift)(x, axes)

    @_implements(frequencies)
    def spaced(n: int, d: Operand = 1.0) -> Array:
        return getattr(np.fft, frequencies)(n) / d


for _name, _transform in FOURIER.items():
    _implement_fourier(_name, _transform)
for _name in _GRIDS:
    _implement_trigonometric(_name, functools.partial(trigonometric, _name))
    _implement_trigonometric(f"i{_name}", functools.partial(_inverse, _name))
_implement_helpers("fftshift", "fftfreq")
_implement_helpers("ifftshift", "rfftfreq")
