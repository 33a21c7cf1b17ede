"""Our one layout of convolution, in StableHLO's dimension numbers."""

from __future__ import annotations

from lowering.spelling.registry import Verbatim, padding_attribute, raw, spells
from tracer import ops
from tracer.ir import Value


@spells(ops.convolution)
def convolution(x: Value, kernel: Value, *, geometry: ops.Geometry) -> Value:
    (result,) = ops.convolution.result_types((x, kernel), {"geometry": geometry}, ())
    if not (x.size and kernel.size):
        return ops.full(result.shape, 0, result.dtype)
    space = ", ".join(map(str, range(x.ndim - 2)))
    layout = f"#stablehlo.conv<[b, {space}, f]x[{space}, i, o]->[b, {space}, f]>"
    return raw(
        "stablehlo.convolution",
        (x, kernel),
        [result],
        dimension_numbers=Verbatim(layout),
        window_strides=geometry.strides,
        padding=padding_attribute(geometry.padding),
        lhs_dilation=geometry.input_dilation,
        rhs_dilation=geometry.kernel_dilation,
        feature_group_count=geometry.groups,
        batch_group_count=1,
    )[0]
