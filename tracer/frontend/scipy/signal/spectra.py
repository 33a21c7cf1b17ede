"""Spectra of windowed segments, their averages, and the way back."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from scipy import signal

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.base.dtypes import NDArray
from tracer.frontend.registry import Array, Operand, Raw, Returns, implements, static
from tracer.frontend.scipy.fft import resized
from tracer.frontend.scipy.signal import smoothing
from tracer.frontend.scipy.stencils import extended
from tracer.ir import Value

_BOUNDARIES = {"even": "reflect", "odd": "odd", "constant": "edge", "zeros": "constant"}
_USUAL_LENGTH = 256


def _places(starts: NDArray, width: int) -> Value:
    shape = len(starts), width
    return ops.spread(as_value(starts), shape, (1,)) + ops.positions(shape, 1)


def frames(x: Array, starts: NDArray, width: int) -> Array:
    """The last axis becomes two: a run of `width` samples from each start."""
    runs: Array = fresh(ops.gather(as_value(x), _places(starts, width), axes=(x.ndim - 1,)))
    return np.moveaxis(runs, (0, 1), (-2, -1))


def _overlapped(runs: Array, hop: int) -> Array:
    """The transpose of `frames`."""
    *batch, count, width = runs.shape
    zeros = ops.full((*batch, (count - 1) * hop + width), 0, runs.dtype)
    updates = as_value(np.moveaxis(runs, (-2, -1), (0, 1)))
    places = _places(hop * np.arange(count), width)
    return fresh(ops.scatter_add(zeros, updates, places, axes=(len(batch),)))


def _window(window: Any, width: int | None, longest: int) -> Array:
    if width is not None and width < 1:
        raise ValueError("nperseg must be a positive integer")
    if isinstance(window, (str, tuple)):
        width = _USUAL_LENGTH if width is None else int(width)
        if width > longest:
            warnings.warn(
                f"nperseg = {width} is cut to the input's length, {longest}", stacklevel=2
            )
        return signal.get_window(static(window, "a window's parameter"), min(width, longest))
    weights = as_array(window)
    if weights.ndim != 1 or len(weights) > longest or width not in (None, len(weights)):
        raise ValueError("the window must be 1-d, of the length nperseg, and fit into the input")
    return weights


class _Segments(NamedTuple):
    window: Array
    hop: int
    nfft: int
    is_onesided: bool
    fs: Operand

    @classmethod
    def of(cls, window: Array, noverlap: Any, nfft: Any, is_onesided: Any, fs: Any) -> _Segments:
        width = len(window)
        hop = width - (width // 2 if noverlap is None else int(noverlap))
        if hop < 1 or (nfft is not None and nfft < width):
            raise ValueError("nperseg must be more than noverlap, and at most nfft")
        return cls(window, hop, width if nfft is None else int(nfft), bool(is_onesided), fs)

    def frequencies(self) -> Array:
        bins = (np.fft.rfftfreq if self.is_onesided else np.fft.fftfreq)(self.nfft) * self.nfft
        return np.rint(bins) * (1.0 / (self.nfft * (1 / self.fs)))

    def starts(self, length: int) -> NDArray:
        return np.arange(0, length - len(self.window) + 1, self.hop)

    def gain(self, scaling: str) -> Array:
        """What the window multiplies an amplitude by."""
        if scaling not in ("density", "spectrum"):
            raise ValueError(f"unknown scaling: {scaling!r}")
        is_density = scaling == "density"
        return np.sqrt(self.fs * np.sum(self.window**2)) if is_density else np.sum(self.window)

    def spectra(self, rows: Array, detrend: Any, scaling: str) -> Array:
        """With a segment on the last axis but one, and a frequency on the last."""
        runs = frames(rows, self.starts(rows.shape[-1]), len(self.window))
        if detrend:
            runs = detrend(runs) if callable(detrend) else smoothing.detrend(runs, -1, detrend)
        dtype, gain = np.result_type(rows.dtype, np.float32), self.gain(scaling)
        weights = self.window / (abs(gain) if gain.dtype.kind == "f" else gain)
        transform = np.fft.rfft if self.is_onesided else np.fft.fft
        return transform((runs * weights.astype(dtype)).astype(dtype), self.nfft)

    def powers(self, first: Array, second: Array) -> Array:
        """A one-sided spectrum counts the negative frequencies too."""
        products = (first.conj() * second).real if first is second else first.conj() * second
        is_paired = self.is_onesided & (2 * np.arange(products.shape[-1]) % self.nfft != 0)
        return products * (1 + is_paired).astype(products.real.dtype)


def _is_declined(x: Array, window: Any, detrend: Any, axis: int) -> bool:
    """SciPy's versions differ over a complex window, and over the axis that a function detrends."""
    is_complex = not isinstance(window, (str, tuple)) and as_array(window).dtype.kind == "c"
    return not x.size or is_complex or (callable(detrend) and axis != -1)


def _median(powers: Array) -> Array:
    """Over the segments, without the bias that it has for a chi-squared variable."""
    if powers.dtype.kind == "c":
        return _median(powers.real) + 1j * _median(powers.imag)
    terms = np.arange(1, (powers.shape[-2] - 1) // 2 * 2 + 2)
    return np.median(powers, -2) / float(np.sum((-1.0) ** (terms + 1) / terms))


@implements(signal.csd, returns=Returns.NEW_ANY_ORDER)
def csd(
    x: Raw,
    y: Raw,
    fs: Operand = 1.0,
    window: Raw = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> Any:
    given = [as_array(each) for each in ([x] if x is y else [x, y])]
    if any(_is_declined(each, window, detrend, axis) for each in given):
        return NotImplemented
    if average not in ("mean", "median"):
        raise ValueError(f"average must be 'median' or 'mean', not {average!r}")
    n, dtype = max(each.shape[axis] for each in given), np.result_type(*given, np.float32)
    is_onesided = return_onesided and dtype.kind != "c"
    segments = _Segments.of(_window(window, nperseg, n), noverlap, nfft, is_onesided, fs)
    rows = [resized(np.moveaxis(each.astype(dtype), axis, -1), n) for each in given]
    spectra = [segments.spectra(each, detrend, scaling) for each in rows]
    powers = segments.powers(spectra[0], spectra[-1])
    typical = powers.mean(-2) if average == "mean" else _median(powers)
    return segments.frequencies(), np.moveaxis(typical, -1, axis)


@implements(signal.welch, returns=Returns.NEW_ANY_ORDER)
def welch(
    x: Array,
    fs: Operand = 1.0,
    window: Raw = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> Any:
    options = detrend, return_onesided, scaling, axis, average
    return csd(x, x, fs, window, nperseg, noverlap, nfft, *options)


@implements(signal.periodogram, returns=Returns.NEW_ANY_ORDER)
def periodogram(
    x: Array,
    fs: Operand = 1.0,
    window: Raw = "boxcar",
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
) -> Any:
    x = np.moveaxis(np.moveaxis(x, axis, 0)[:nfft], 0, axis)
    window = "boxcar" if window is None else window
    return welch(x, fs, window, x.shape[axis], 0, nfft, detrend, return_onesided, scaling, axis)


@implements(signal.coherence, returns=Returns.NEW_ANY_ORDER)
def coherence(
    x: Array,
    y: Array,
    fs: Operand = 1.0,
    window: Raw = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    axis: int = -1,
) -> Any:
    options = fs, window, nperseg, noverlap, nfft, detrend
    found = [csd(*pair, *options, axis=axis) for pair in ((x, x), (y, y), (x, y))]
    if any(each is NotImplemented for each in found):
        return NotImplemented
    (frequencies, first), (_, second), (_, cross) = found
    return frequencies, (cross.conj() * cross).real / first / second


def _in_place_of(axis: int, spectra: Array) -> Array:
    """The frequencies go where time was, and the segments last."""
    return np.moveaxis(spectra, -1, normalize_axis_index(axis, spectra.ndim - 1))


@implements(signal.spectrogram, returns=Returns.NEW_ANY_ORDER)
def spectrogram(
    x: Array,
    fs: Operand = 1.0,
    window: Raw = ("tukey", 0.25),
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    mode: str = "psd",
) -> Any:
    if _is_declined(x, window, detrend, axis):
        return NotImplemented
    window, is_onesided = _window(window, nperseg, x.shape[axis]), x.dtype.kind != "c"
    noverlap = len(window) // 8 if noverlap is None else noverlap
    segments = _Segments.of(window, noverlap, nfft, return_onesided and is_onesided, fs)
    views = {
        "psd": lambda z: segments.powers(z, z),
        "complex": lambda z: z,
        "magnitude": np.abs,
        "angle": np.angle,
        "phase": lambda z: np.unwrap(np.angle(z)),
    }
    if mode not in views:
        raise ValueError(f"mode must be one of {list(views)}, not {mode!r}")
    shown = views[mode](segments.spectra(np.moveaxis(x, axis, -1), detrend, scaling))  # type: ignore[operator]
    times = (segments.starts(x.shape[axis]) + len(window) / 2) / fs
    return segments.frequencies(), times, _in_place_of(axis, shown)


def _scaling_of_stft(scaling: str) -> str:
    if scaling not in ("spectrum", "psd"):
        raise ValueError(f"scaling must be 'spectrum' or 'psd', not {scaling!r}")
    return "density" if scaling == "psd" else scaling


@implements(signal.stft, returns=Returns.NEW_ANY_ORDER)
def stft(
    x: Array,
    fs: Operand = 1.0,
    window: Raw = "hann",
    nperseg: int | None = _USUAL_LENGTH,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
    scaling: str = "spectrum",
) -> Any:
    if _is_declined(x, window, detrend, axis):
        return NotImplemented
    if boundary is not None and boundary not in _BOUNDARIES:
        raise ValueError(f"boundary must be None or one of {list(_BOUNDARIES)}")
    window, is_onesided = _window(window, nperseg, x.shape[axis]), x.dtype.kind != "c"
    segments = _Segments.of(window, noverlap, nfft, return_onesided and is_onesided, fs)
    rows, width = np.moveaxis(x, axis, -1), len(window)
    if boundary:
        rows = extended(rows, -1, width // 2, width // 2, _BOUNDARIES[boundary])
    if padded:
        rows = extended(rows, -1, 0, (width - rows.shape[-1]) % segments.hop % width, "constant")
    times = (segments.starts(rows.shape[-1]) + width / 2) / fs - (width / 2 / fs if boundary else 0)
    spectra = segments.spectra(rows, detrend, _scaling_of_stft(scaling))
    return segments.frequencies(), times, _in_place_of(axis, spectra)


@implements(signal.istft, returns=Returns.NEW_ANY_ORDER)
def istft(
    Zxx: Array,
    fs: Operand = 1.0,
    window: Raw = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
    scaling: str = "spectrum",
) -> Any:
    time_axis, freq_axis = normalize_axis_tuple((time_axis, freq_axis), Zxx.ndim)
    spectra, bins = np.moveaxis(Zxx + 0j, (time_axis, freq_axis), (-2, -1)), Zxx.shape[freq_axis]
    implied = 2 * (bins - 1) if input_onesided else bins
    width = implied if nperseg is None else int(nperseg)
    if nfft is None:
        nfft = width if input_onesided and width == implied + 1 else implied
    segments = _Segments.of(_window(window, width, width), noverlap, nfft, input_onesided, fs)
    runs = (np.fft.irfft if input_onesided else np.fft.ifft)(spectra, segments.nfft)[..., :width]
    weights = segments.window * segments.gain(_scaling_of_stft(scaling))
    x = _overlapped(runs * weights.astype(runs.dtype), segments.hop)
    cover = _overlapped(np.broadcast_to(segments.window**2, runs.shape[-2:]), segments.hop)
    x = x / np.where(cover > 1e-10, cover, 1).astype(x.dtype)
    x = x[..., width // 2 : -(width // 2)] if boundary else x
    x = np.moveaxis(x, -1, time_axis - (freq_axis < time_axis))
    return np.arange(len(x)) / fs, x
