"""Changing the rate of a signal, and making it analytic."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from scipy import signal

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.frontend.registry import Array, Function, Operand, Raw, Returns, implements, static
from tracer.frontend.scipy.fft import resized
from tracer.frontend.scipy.signal.recursive import sosfilt, sosfiltfilt
from tracer.frontend.scipy.signal.spectra import frames
from tracer.frontend.scipy.stencils import extended

_BACKGROUNDS: dict[str, Function] = {
    "mean": np.mean,
    "median": np.median,
    "minimum": np.min,
    "maximum": np.max,
}


@implements(signal.hilbert, returns=Returns.NEW_ANY_ORDER)
def hilbert(x: Array, N: int | None = None, axis: int = -1) -> Array:
    n = x.shape[axis] if N is None else N
    if x.dtype.kind == "c" or n <= 0:
        raise ValueError("x must be real, and N positive")
    half = np.fft.rfft(np.moveaxis(x, axis, -1), n)
    gains = np.where(2 * np.arange(half.shape[-1]) % n == 0, 1, 2).astype(half.real.dtype)
    return np.moveaxis(np.fft.ifft(half * gains, n), -1, axis)


def _spectral_window(window: Any, n: int) -> Array:
    if callable(window):
        return as_array(window(np.fft.fftfreq(n)))
    if not hasattr(window, "shape"):  # where its centre lies depends on SciPy's version
        name = static(window, "a window's parameter")
        return np.fft.fft(signal.resample(np.ones(n, complex), n, window=name, domain="freq")).real
    if window.shape != (n,):
        raise ValueError("the window must have one weight for each frequency")
    return window


@implements(signal.resample, returns=Returns.NEW_ANY_ORDER)
def resample(
    x: Array, num: int, t: Array = None, axis: int = 0, window: Raw = None, domain: str = "time"
) -> Any:
    if domain not in ("time", "freq"):
        raise ValueError("the domain must be 'time' or 'freq'")
    if domain == "freq" and x.dtype.kind != "c":  # SciPy's versions disagree
        return NotImplemented
    rows = np.moveaxis(x, axis, -1)
    n, kept = rows.shape[-1], min(num, rows.shape[-1])
    spectrum = np.fft.fft(rows) if domain == "time" else rows
    is_real = domain == "time" and x.dtype.kind != "c"
    if window is not None:
        weighted = spectrum * _spectral_window(window, n)
        spectrum = weighted.astype(spectrum.dtype) if is_real else weighted
    # Both signs of each frequency that is kept. A single bin at the old limit is shared by them.
    low = spectrum[..., : kept // 2 + 1]
    high = spectrum[..., n - kept // 2 :]
    if kept == n and n % 2 == 0:
        shares = np.where(np.arange(n // 2 + 1) == n // 2, 0.5, 1).astype(low.real.dtype)
        low, high = low * shares, high * shares[:0:-1]
    moved = resized(low, num) + extended(high, -1, num - kept // 2, 0, "constant")
    y = np.fft.ifft(moved) * (num / n)
    y = np.moveaxis(y.real if is_real else y, -1, axis)
    return y if t is None else (y, t[0] + (t[1] - t[0]) * (n / num) * np.arange(num))


def _continued(x: Array, low: int, high: int, mode: str, cval: Operand) -> Array:
    n = x.shape[-1]
    if mode in ("constant", "wrap", "edge", "symmetric", "reflect"):
        return extended(x, -1, low, high, mode, cval)
    at, first, last = np.arange(-low, n + high), x[..., :1], x[..., -1:]
    if mode == "antisymmetric":
        return extended(x, -1, low, high, "symmetric") * (1 - at // n % 2 * 2).astype(x.dtype)
    if mode == "antireflect":  # what the chord leaves is odd about both ends
        chord = first + (last - first) * (at / (n - 1)).astype(x.dtype)
        rest = extended(x - chord[..., low : low + n], -1, low, high, "reflect")
        return chord + rest * (1 - at // (n - 1) % 2 * 2).astype(x.dtype)
    if mode == "smooth":
        rising, falling = x[..., 1:2] - first, last - x[..., -2:-1]
    elif mode == "line":
        rising = falling = (last - first) / (n - 1)
    else:
        raise ValueError(f"unknown mode: {mode}")
    before, after = at[:low].astype(x.dtype), (at[low + n :] - n + 1).astype(x.dtype)
    return np.concatenate([first + rising * before, x, last + falling * after], -1)


def _polyphase(
    h: Array, x: Array, up: int, down: int, start: int, count: int, mode: str, cval: Operand
) -> Array:
    """Every `down`-th term from `start` on, of `h` convolved with rows that are spread by `up`."""
    dtype = np.result_type(h.dtype, x.dtype, np.float32)
    width, (places, phases) = -(-len(h) // up), np.divmod(start + down * np.arange(count), up)
    high = max(int(places[-1]) + 1 - x.shape[-1], 0)
    padded = _continued(as_array(x).astype(dtype), width - 1, high, mode, cval)
    bank = as_value(resized(h.astype(dtype), width * up).reshape(width, up)[::-1].T)
    weights = fresh(ops.gather(bank, as_value(phases), axes=(0,)))
    return np.sum(frames(padded, places, width) * weights, -1)


@implements(signal.upfirdn, returns=Returns.NEW_ANY_ORDER)
def upfirdn(
    h: Array,
    x: Array,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: Operand = 0,
) -> Array:
    if h.ndim != 1 or not h.size or min(up, down) < 1:
        raise ValueError("h must be 1-d and not empty, and up and down at least 1")
    up, down = int(up), int(down)
    count = ((x.shape[axis] - 1) * up + len(h) - 1) // down + 1
    y = _polyphase(h, np.moveaxis(x, axis, -1), up, down, 0, count, mode.lower(), cval)
    return np.moveaxis(y, -1, axis)


@implements(signal.resample_poly, returns=Returns.NEW_ANY_ORDER)
def resample_poly(
    x: Array,
    up: int,
    down: int,
    axis: int = 0,
    window: Raw = ("kaiser", 5.0),
    padtype: str = "constant",
    cval: Operand = None,
) -> Array:
    if up != int(up) or down != int(down) or min(up, down) < 1:
        raise ValueError("up and down must be positive integers")
    if cval is not None and padtype != "constant":
        raise ValueError(f"cval has no effect when padtype is {padtype!r}")
    up, down = (int(n) // math.gcd(int(up), int(down)) for n in (up, down))
    if up == down:
        return x
    if isinstance(window, (list, np.ndarray)):
        h = as_array(window)
    else:
        rate, name = max(up, down), static(window, "a window's parameter")
        h = signal.firwin(20 * rate + 1, 1 / rate, window=name)
        h = h.astype(x.dtype if x.dtype.kind in "fc" else float)
    if h.ndim != 1:
        raise ValueError("the window must be 1-d")
    rows, level = np.moveaxis(x, axis, -1), 0
    if padtype in _BACKGROUNDS:
        level, padtype = _BACKGROUNDS[padtype](rows, axis=-1, keepdims=True), "constant"
    span = (len(h) - 1) // 2, -(-rows.shape[-1] * up // down)
    y = _polyphase(h * up, rows - level, up, down, *span, padtype, 0 if cval is None else cval)
    return np.moveaxis(y + level, -1, axis)


@implements(signal.decimate, returns=Returns.NEW_ANY_ORDER)
def decimate(
    x: Array,
    q: int,
    n: int | None = None,
    ftype: Any = "iir",
    axis: int = -1,
    zero_phase: bool = True,
) -> Array:
    q, dtype = operator.index(q), x.dtype if x.dtype.char in "fdFD" else float
    rows = np.moveaxis(x, axis, -1)
    if ftype == "iir":
        sos = signal.cheby1(8 if n is None else n, 0.05, 0.8 / q, output="sos").astype(dtype)
        y = (sosfiltfilt if zero_phase else sosfilt)(as_array(sos), rows)[..., ::q]
    elif ftype == "fir":
        h = signal.firwin((20 * q if n is None else n) + 1, 1 / q).astype(dtype)
        start, count = (len(h) - 1) // 2 if zero_phase else 0, -(-rows.shape[-1] // q)
        y = _polyphase(h, rows, 1, q, start, count, "constant", 0)
    else:
        return NotImplemented
    return np.moveaxis(y, -1, axis)
