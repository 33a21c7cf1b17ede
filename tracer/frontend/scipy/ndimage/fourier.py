"""Filters that multiply the Fourier transform of an image."""

from __future__ import annotations

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import ndimage

from tracer.arrays.conversion import as_array
from tracer.frontend.registry import Array, Function, Raw, implements_exactly
from tracer.frontend.scipy.ndimage.arguments import Output, for_each_axis


def _multiplied(
    response: Function, x: Array, parameters: Raw, n: int, axis: int, output: Raw, kept: str
) -> Array:
    """The result keeps those of the input's types that are in `kept`, or else has the last."""
    out = Output(output if output is not None or x.dtype.char in kept else np.dtype(kept[-1]), x)
    axis = normalize_axis_index(axis, x.ndim)
    for each, parameter in enumerate(for_each_axis(parameters, x.ndim)):
        size = x.shape[each]
        cycles = np.arange(size) / n if each == axis and n >= 0 else np.fft.fftfreq(size)
        x = x * response(as_array(parameter) * cycles).reshape(-1, *[1] * (x.ndim - 1 - each))
    return out.filled_with(x)


@implements_exactly(ndimage.fourier_shift)
def fourier_shift(
    input: Array, shift: Raw, n: int = -1, axis: int = -1, output: Raw = None
) -> Array:
    return _multiplied(lambda t: np.exp(-2j * np.pi * t), input, shift, n, axis, output, "FD")


@implements_exactly(ndimage.fourier_gaussian)
def fourier_gaussian(
    input: Array, sigma: Raw, n: int = -1, axis: int = -1, output: Raw = None
) -> Array:
    return _multiplied(
        lambda t: np.exp(-2 * (np.pi * t) ** 2), input, sigma, n, axis, output, "FDfd"
    )


@implements_exactly(ndimage.fourier_uniform)
def fourier_uniform(
    input: Array, size: Raw, n: int = -1, axis: int = -1, output: Raw = None
) -> Array:
    return _multiplied(np.sinc, input, size, n, axis, output, "FDfd")
