"""Local fits, medians and trends."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy import signal

from tracer.frontend.registry import Array, Operand, Returns, implements
from tracer.frontend.scipy.ndimage.linear import along_axis
from tracer.frontend.scipy.ndimage.ranks import median_filter


def _without_line(rows: Array) -> Array:
    n = rows.shape[-1]
    centred, ramp = rows - rows.mean(-1, keepdims=True), np.arange(n) - (n - 1) / 2
    unit = (ramp / (np.linalg.norm(ramp) or 1)).astype(rows.dtype)
    return centred - (centred @ unit)[..., None] * unit


@implements(signal.detrend, returns=Returns.NEW_ANY_ORDER)
def detrend(
    data: Array, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: bool = False
) -> Array:
    if type in ("constant", "c"):
        return data - data.mean(axis, keepdims=True)
    if type not in ("linear", "l"):
        raise ValueError("the type of trend must be 'linear' or 'constant'")
    rows = np.moveaxis(data if data.dtype.char in "fdFD" else data.astype(float), axis, -1)
    ends = np.unique([0, *np.ravel(bp), rows.shape[-1]]).tolist()
    if ends[0] < 0 or ends[-1] > rows.shape[-1]:
        raise ValueError("the breakpoints must lie within the data")
    pieces = [_without_line(rows[..., start:stop]) for start, stop in itertools.pairwise(ends)]
    result = np.moveaxis(np.concatenate(pieces, -1), -1, axis)
    if overwrite_data and data.ndim == 1 and data.dtype == result.dtype:
        data[...] = result
    return result


@implements(signal.savgol_filter, returns=Returns.NEW_ANY_ORDER)
def savgol_filter(
    x: Array,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: Operand = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: Operand = 0.0,
) -> Array:
    if mode not in ("mirror", "constant", "nearest", "wrap", "interp"):
        raise ValueError("mode must be 'mirror', 'constant', 'nearest', 'wrap' or 'interp'")
    rows = np.moveaxis(x if x.dtype.char in "fd" else x.astype(float), axis, -1)
    weights = signal.savgol_coeffs(window_length, polyorder, deriv)[::-1]
    boundary, half = "constant" if mode == "interp" else mode, window_length // 2
    y = along_axis(rows, weights, -1, boundary, cval, window_length % 2 - 1)
    if mode == "interp":
        if window_length > rows.shape[-1]:
            raise ValueError("in mode 'interp', the window must not be longer than x")
        fits = signal.savgol_filter(np.eye(window_length), window_length, polyorder, deriv)
        first = rows[..., :window_length] @ fits[:, :half].astype(y.dtype)
        last = rows[..., -window_length:] @ fits[:, window_length - half :].astype(y.dtype)
        y = np.concatenate([first, y[..., half : y.shape[-1] - half], last], -1)
    return np.moveaxis((y / delta**deriv).astype(y.dtype) if deriv else y, -1, axis)


@implements(signal.medfilt)
def medfilt(volume: Array, kernel_size: Any = None) -> Array:
    size = 3 if kernel_size is None else kernel_size
    if np.any(np.asarray(size) % 2 != 1):
        raise ValueError("each element of kernel_size should be odd")
    if volume.dtype.kind not in "iuf":
        raise ValueError(f"a median filter does not take {volume.dtype}")
    return median_filter(np.atleast_1d(volume), size, mode="constant")


@implements(signal.medfilt2d)
def medfilt2d(input: Array, kernel_size: Any = 3) -> Array:
    if input.ndim != 2:
        raise ValueError("the input must be 2-D")
    return medfilt(input, kernel_size)
