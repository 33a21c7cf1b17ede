"""Convolution and correlation, directly or by Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import signal
from scipy.fft import next_fast_len

from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.frontend.numpy.rearranging import along
from tracer.frontend.registry import Array, Function, Operand, Returns, implements
from tracer.frontend.scipy.fft import sizes_and_axes
from tracer.frontend.scipy.stencils import correlated, extended, if_finite, sliding_sums
from tracer.ir import Shape

_BOUNDARIES = {
    **dict.fromkeys(["fill", "pad"], "constant"),
    **dict.fromkeys(["wrap", "circular"], "wrap"),
    **dict.fromkeys(["symm", "symmetric"], "symmetric"),
}
_MOST_DIRECT_TAPS = 256


def _span(n: int, width: int, mode: str) -> slice:
    """The part of a full convolution that a mode keeps."""
    spans = {
        "full": (0, n + width - 1),
        "same": ((width - 1) // 2, (width - 1) // 2 + n),
        "valid": (min(n, width) - 1, max(n, width)),
    }
    if mode not in spans:
        raise ValueError("the mode must be 'valid', 'same' or 'full'")
    return slice(*spans[mode])


def _is_inside(a: Sequence[int], b: Sequence[int]) -> bool:
    return all(n <= m for n, m in zip(a, b, strict=True))


def _spans(a: Shape, b: Shape, mode: str) -> list[slice]:
    if len(a) != len(b):
        raise ValueError("both inputs must have the same number of axes")
    if mode == "valid" and not (_is_inside(a, b) or _is_inside(b, a)):
        raise ValueError("in 'valid' mode, one input must be at least as large on every axis")
    return [_span(n, width, mode) for n, width in zip(a, b, strict=True)]


def _padded(x: Array, window: Shape, spans: list[slice], mode: str, filler: Operand = 0) -> Array:
    """What a window must slide over to give these parts of a convolution."""
    for axis, (n, width, span) in enumerate(zip(x.shape, window, spans, strict=True)):
        low, high = width - 1 - span.start, span.stop - n
        x = x[along(axis, slice(max(-low, 0), n + min(high, 0)))]
        x = extended(x, axis, max(low, 0), max(high, 0), mode, filler)
    return x


def directly(a: Array, b: Array, spans: list[slice]) -> Array:
    """These parts of the full convolution."""
    a, b = (b, a) if b.size > a.size else (a, b)
    dtype = np.result_type(a.dtype, b.dtype)
    padded = _padded(a.astype(dtype), b.shape, spans, "constant")
    return correlated(padded, np.flip(b).astype(dtype))


def _circular(a: Array, b: Array, axes: Sequence[int], least: Sequence[int]) -> Array:
    """The convolution with some period of at least these lengths."""
    if not axes:
        return a * b
    is_real = "c" not in (a.dtype.kind, b.dtype.kind)
    forward, back = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    periods = [next_fast_len(n, real=True) for n in least]
    return back(forward(a, periods, axes) * forward(b, periods, axes), periods, axes)


@implements(signal.fftconvolve, signal.oaconvolve, returns=Returns.NEW_ANY_ORDER)
def fftconvolve(in1: Array, in2: Array, mode: str = "full", axes: Any = None) -> Array:
    if in1.ndim != in2.ndim:
        raise ValueError("both inputs must have the same number of axes")
    if not in1.size or not in2.size:
        return np.array([])
    if not in1.ndim:
        return in1 * in2
    _, axes = sizes_and_axes(in1, None, axes)
    if not axes:
        raise ValueError("axes cannot be empty")
    axes = [axis for axis in axes if 1 not in (in1.shape[axis], in2.shape[axis])]  # or broadcast
    ours, theirs = (tuple(x.shape[axis] for axis in axes) for x in (in1, in2))
    spans = dict(zip(axes, _spans(ours, theirs, mode), strict=True))
    full = _circular(in1, in2, axes, [n + m - 1 for n, m in zip(ours, theirs, strict=True)])
    for axis in ops.other_axes(in1.ndim, tuple(axes)):
        n, m = in1.shape[axis], full.shape[axis]
        spans[axis] = _span(n, m - n + 1, "full" if mode == "valid" else mode)
    return full[*(spans[axis] for axis in range(in1.ndim))]


@implements(signal.convolve, returns=Returns.NEW_ANY_ORDER)
def convolve(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    spans, dtype = _spans(in1.shape, in2.shape, mode), np.result_type(in1.dtype, in2.dtype)
    if not in1.ndim:
        return in1 * in2
    if method not in ("auto", "direct", "fft"):
        raise ValueError("the method must be 'auto', 'direct' or 'fft'")
    if dtype.kind == "b" or not in1.size or not in2.size:
        return NotImplemented
    if method == "auto":  # as SciPy would choose, so that a NaN spreads just as far
        blanks = (np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in (in1, in2))
        method = signal.choose_conv_method(*blanks, mode)
    if method == "fft" and dtype.kind in "fc":
        return fftconvolve(in1, in2, mode).astype(dtype)
    return directly(in1, in2, spans)


@implements(signal.correlate, returns=Returns.NEW_ANY_ORDER)
def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    return convolve(in1, np.flip(in2).conj(), mode, method)


def _valid_part(x: Array, kernel: Array) -> Array:
    if kernel.size <= _MOST_DIRECT_TAPS or x.dtype.kind not in "fc" or x.size < 4 * kernel.size:
        return correlated(x, np.flip(kernel))
    pair = [as_value(x), as_value(np.flip(kernel))]
    spans = _spans(x.shape, kernel.shape, "valid")
    finite = [np.where(np.isfinite(each), each, 0) for each in (x, kernel)]
    fast = as_value(_circular(finite[0], finite[1], (0, 1), x.shape)[*spans], x.dtype)
    return if_finite(pair, lambda: fast, lambda: sliding_sums(*pair))


def _implement_planar(function: Function, flips: bool) -> None:
    @implements(function, returns=Returns.NEW_ANY_ORDER)
    def planar(
        in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Operand = 0
    ) -> Array:
        if not in1.ndim == in2.ndim == 2:
            raise ValueError("both inputs must be 2-D arrays")
        if boundary not in _BOUNDARIES:
            raise ValueError("the boundary must be 'fill', 'wrap' or 'symm'")
        spans, dtype = _spans(in1.shape, in2.shape, mode), np.result_type(in1.dtype, in2.dtype)
        if dtype.kind == "b" or not in1.size or not in2.size:
            return NotImplemented
        x, kernel = in1.astype(dtype), (in2 if flips else np.flip(in2).conj()).astype(dtype)
        if mode == "valid" and kernel.size > x.size:
            x, kernel = (kernel, x) if flips else (kernel.conj(), x.conj())
        if mode == "same" and not flips:  # an even kernel is centred on the other side
            spans = [slice(w // 2, w // 2 + n) for n, w in zip(x.shape, kernel.shape, strict=True)]
        return _valid_part(
            _padded(x, kernel.shape, spans, _BOUNDARIES[boundary], fillvalue), kernel
        )


_implement_planar(signal.convolve2d, flips=True)
_implement_planar(signal.correlate2d, flips=False)
