"""Products and convolutions, with the precision that was in force where they were traced."""

from __future__ import annotations

from typing import Any

from lowering.writing.spelling.registry import Verbatim, padding_attribute, raw, spells
from tracer import ops
from tracer.base import dtypes, precision
from tracer.base.precision import DotGeneralAlgorithm
from tracer.base.settings import Precision
from tracer.ir import Tensor, Value, current


def _precision_attributes(setting: Precision) -> dict[str, Any]:
    if setting is None:
        return {}
    pair = setting if isinstance(setting, tuple) else (setting, setting)
    members = ", ".join(f"#stablehlo<precision {member.name}>" for member in pair)
    return {"precision_config": Verbatim(f"[{members}]")}


def _algorithm_attribute(algorithm: DotGeneralAlgorithm) -> Verbatim:
    fields = (
        f"{key.replace('hs_type', 'hs_precision_type')} = "
        + (dtypes.MLIR_NAMES.get(x, x) if key.endswith("type") else str(x).lower())
        for key, x in vars(algorithm).items()
    )
    return Verbatim(f"#stablehlo.dot_algorithm<{', '.join(fields)}>")


@spells(ops.dot_general)
def dot_general(
    lhs: Value, rhs: Value, *, algorithm: DotGeneralAlgorithm | None = None, **dims: Any
) -> Value:
    (result,) = ops.dot_general.result_types((lhs, rhs), dims, ())
    if algorithm is None:
        attrs = _precision_attributes(current().origin.settings.config.dot_general_precision)
        return raw(ops.dot_general.name, (lhs, rhs), [result], **dims, **attrs)[0]
    operands = list(map(ops.cast, (lhs, rhs), precision.stored_types(algorithm, lhs.dtype)))
    summed = Tensor(result.shape, algorithm.accumulation_type)
    attribute = _algorithm_attribute(algorithm)
    (product,) = raw(ops.dot_general.name, operands, [summed], **dims, algorithm=attribute)
    return ops.cast(product, result.dtype)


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
        **_precision_attributes(current().origin.settings.config.convolution_precision),
    )[0]
