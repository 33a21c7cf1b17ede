"""Transposes of the Fourier transforms."""

from __future__ import annotations

from autodiff.engine.rules.registry import transposes_to
from tracer import ops
from tracer.ir import Shape, Value


def _transposed(d: Value, x: Value, fft_type: str, fft_length: Shape) -> Value:
    last, length = d.ndim - 1, fft_length[-1]
    if fft_type == "RFFT":
        whole = ops.pad_axis(d, last, 0, length - d.shape[last])
        return ops.real(ops.fft(whole, fft_type="FFT", fft_length=fft_length))
    if fft_type == "IRFFT":
        # A bin of the half spectrum also stands for its mirror image, unless it is its own.
        spectrum = ops.conjugate(ops.fft(d, fft_type="RFFT", fft_length=fft_length))
        bins = ops.positions(x.shape, last)
        is_single = ops.equal(bins, 0) | ops.equal(2 * bins, length)
        return spectrum * ops.select(is_single, 1 / length, ops.full_like(x, 2 / length))
    return ops.fft(d, fft_type=fft_type, fft_length=fft_length)  # the matrix is symmetric


transposes_to(ops.fft, _transposed)
