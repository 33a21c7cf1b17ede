"""Convolution, in one layout: `(batch, *space, channels)` by `(*window, in, out)`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracer.base.dtypes import REAL, NDArray, at_least_single
from tracer.ir import Axes, Shape, Tensor, Trait, op, require
from tracer.ops.shapes import extent


class Geometry(NamedTuple):
    """How the window moves, with an entry for each spatial axis. Padding may be negative."""

    strides: Axes
    padding: tuple[tuple[int, int], ...]
    input_dilation: Axes
    kernel_dilation: Axes
    groups: int = 1

    def output_space(self, space: Shape, window: Shape) -> Shape:
        room = [
            extent(size, spread) + sum(edges) - extent(width, gap)
            for size, spread, edges, width, gap in zip(
                space, self.input_dilation, self.padding, window, self.kernel_dilation, strict=True
            )
        ]
        return tuple(max(r // stride + 1, 0) for r, stride in zip(room, self.strides, strict=True))


def _laid_out(x: NDArray, geometry: Geometry) -> NDArray:
    """`x` dilated and padded."""
    for axis, (spread, (low, high)) in enumerate(
        zip(geometry.input_dilation, geometry.padding, strict=True), 1
    ):
        source = np.arange(-low, extent(x.shape[axis], spread) + high)
        is_present = (source >= 0) & (source < x.shape[axis] * spread) & (source % spread == 0)
        with_zero = np.insert(x, 0, 0, axis)
        x = np.take(with_zero, np.where(is_present, source // spread + 1, 0), axis)
    return x


def _convolve(x: NDArray, kernel: NDArray, geometry: Geometry) -> NDArray:
    *window, inputs, outputs = kernel.shape
    space, groups = geometry.output_space(x.shape[1:-1], tuple(window)), geometry.groups
    x = _laid_out(x, geometry).astype(at_least_single(x.dtype))
    total = np.zeros((len(x), *space, groups, outputs // groups), x.dtype)
    for offset in np.ndindex(*window):
        taps = zip(offset, geometry.kernel_dilation, space, geometry.strides, strict=True)
        shifted = [slice(at * gap, at * gap + n * stride, stride) for at, gap, n, stride in taps]
        patch = x[:, *shifted].reshape(len(x), *space, groups, inputs)
        weights = kernel[offset].reshape(inputs, groups, outputs // groups).astype(x.dtype)
        total += np.einsum("...gi,igo->...go", patch, weights, optimize=True)
    return total.reshape(len(x), *space, outputs).astype(kernel.dtype)


@op("ad.convolution", _convolve, Trait.COSTLY)
def convolution(x: Tensor, kernel: Tensor, *, geometry: Geometry) -> Tensor:
    """A cross-correlation: as in deep learning, the kernel is not flipped."""
    *window, inputs, outputs = kernel.shape
    require(x.dtype == kernel.dtype and x.kind in REAL, "one real type")
    require(x.shape[-1] == inputs * geometry.groups, "the channels must match")
    require(outputs % geometry.groups == 0, "the groups must divide the outputs")
    space = geometry.output_space(x.shape[1:-1], tuple(window))
    return Tensor((x.shape[0], *space, outputs), x.dtype)
