"""Fourier transforms over the last axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.ir import Shape, Tensor, Trait, op, require

_TRANSFORMS: dict[str, Callable[..., Any]] = {
    "FFT": np.fft.fftn,
    "IFFT": np.fft.ifftn,
    "RFFT": np.fft.rfftn,
    "IRFFT": np.fft.irfftn,
}


def _fft(x: NDArray, fft_type: str, fft_length: Shape) -> Any:
    return _TRANSFORMS[fft_type](x, fft_length, range(-len(fft_length), 0))


@op("stablehlo.fft", _fft, Trait.COSTLY)
def fft(x: Tensor, *, fft_type: str, fft_length: Shape) -> Tensor:
    """Up to three axes for a complex transform; one for a real transform."""
    require(x.kind == ("f" if fft_type == "RFFT" else "c"), "only RFFT takes real numbers")
    if fft_type in ("FFT", "IFFT"):
        require(len(fft_length) <= 3 and x.shape[-len(fft_length) :] == fft_length, "bad lengths")
        return x
    (length,) = fft_length
    if fft_type == "RFFT":
        require(x.shape[-1] == length, "bad length")
        return Tensor((*x.shape[:-1], length // 2 + 1), dtypes.with_imaginary_part(x.dtype))
    require(x.shape[-1] == length // 2 + 1, "bad length")
    return Tensor((*x.shape[:-1], length), dtypes.real_part(x.dtype))
