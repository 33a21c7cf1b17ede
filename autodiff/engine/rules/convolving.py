"""Both adjoints of a convolution are convolutions."""

from __future__ import annotations

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules.registry import bilinear
from tracer import ops
from tracer.ir import Value
from tracer.ops import Geometry, extent


@bilinear(ops.convolution)
def convolve_with_the_other(
    adjoints: Adjoints, d: Value, x: Value, kernel: Value, *, geometry: Geometry
) -> None:
    if not (d.size and x.size and kernel.size):
        return
    g, space = geometry, tuple(range(x.ndim - 2))
    inputs = list(map(extent, x.shape[1:-1], g.input_dilation))
    windows = list(map(extent, kernel.shape[:-2], g.kernel_dilation))
    outputs = list(map(extent, d.shape[1:-1], g.strides))
    lows = [low for low, _ in g.padding]
    if adjoints.wants(x):
        padding = [(windows[i] - 1 - lows[i], inputs[i] - outputs[i] + lows[i]) for i in space]
        back = Geometry(g.input_dilation, tuple(padding), g.strides, g.kernel_dilation, g.groups)
        mirrored = ops.reverse(_exchanged(kernel, len(space), g.groups), dimensions=space)
        adjoints.add(x, ops.convolution(d, mirrored, geometry=back))
    if adjoints.wants(kernel):
        # The batch is summed over, so it takes the place of the channels.
        padding = [(lows[i], outputs[i] + windows[i] - 1 - inputs[i] - lows[i]) for i in space]
        back = Geometry(g.kernel_dilation, tuple(padding), g.input_dilation, g.strides, g.groups)
        product = ops.convolution(
            _exchanged(x, 0, g.groups), ops.moved_axis(d, 0, -2), geometry=back
        )
        adjoints.add(kernel, ops.moved_axis(product, 0, -2))


def _exchanged(x: Value, axis: int, groups: int) -> Value:
    """Swap `axis` with the channels within each group."""
    *rest, channels = x.shape
    order = list(range(x.ndim + 1))
    order[axis], order[-1] = order[-1], order[axis]
    swapped = ops.transposed(ops.reshaped(x, (*rest, groups, channels // groups)), order)
    return ops.reshaped(swapped, (*swapped.shape[:-2], groups * x.shape[axis]))
