"""The frequency responses of digital filters."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from scipy import signal

from tracer.arrays.conversion import as_array
from tracer.frontend.registry import Array, Operand, Raw, Returns, implements, static
from tracer.frontend.scipy.signal.recursive import sections


def _polynomial(coefficients: Array, angles: Array) -> Array:
    """In exp(-i angle). The axes of `coefficients` after the first broadcast with the angles."""
    waves = np.exp(-1j * (angles[..., None] * np.arange(len(coefficients), dtype=angles.dtype)))
    return np.sum(np.moveaxis(coefficients, 0, -1) * waves, -1)


@implements(signal.freqz, returns=Returns.NEW_ANY_ORDER)
def freqz(
    b: Array,
    a: Array = 1,
    worN: Raw = 512,
    whole: bool = False,
    plot: Any = None,
    fs: Operand = 2 * np.pi,
    include_nyquist: bool = False,
) -> Any:
    b, a, worN = np.atleast_1d(b), np.atleast_1d(a), 512 if worN is None else worN
    if plot is not None:
        return NotImplemented
    if isinstance(worN, numbers.Integral) or (
        not np.ndim(worN) and as_array(worN).dtype.kind == "i"
    ):
        count, has_end = (
            int(static(worN, "the number of frequencies")),
            include_nyquist and not whole,
        )
        angles = np.linspace(0, 2 * np.pi if whole else np.pi, count, endpoint=has_end)
        period = count if whole else 2 * (count - has_end)
    else:
        angles, period = 2 * np.pi * np.atleast_1d(as_array(worN).astype(float)) / fs, 0

    def evaluated(c: Array) -> Array:
        if c.ndim == 1 and len(c) <= period:
            return np.fft.fft(c.astype(complex), period)[: len(angles)]
        return _polynomial(c, angles)

    # The precision depends on SciPy's version, and on whether it can use an FFT.
    samples = (np.ones(min(len(c), 2), c.dtype) for c in (b, a))
    w, h = signal.freqz(*samples, 2 if period else [0.0])
    frequencies, response = angles * (fs / (2 * np.pi)), evaluated(b) / evaluated(a)
    return frequencies.astype(w.dtype), response.astype(h.dtype)


@implements(signal.freqz_sos, signal.sosfreqz, returns=Returns.NEW_ANY_ORDER)
def freqz_sos(sos: Array, worN: Raw = 512, whole: bool = False, fs: Operand = 2 * np.pi) -> Any:
    columns = sections(sos).T[..., None]
    frequencies, responses = freqz(columns[:3], columns[3:], worN, whole, fs=fs)
    return frequencies, np.prod(responses, 0)
