"""Products and convolutions, with the precision that was in force where they were traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lowering.writing.spelling.registry import Verbatim, padding_attribute, raw, spells
from tracer import ops
from tracer.base import dtypes, precision
from tracer.base.precision import DotGeneralAlgorithm, PrecisionConfig
from tracer.base.settings import Precision
from tracer.ir import Axes, Tensor, Value, build_region, current
from tracer.ops import DotDimensions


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


def _exact_product(lhs: Value, rhs: Value, dims: DotDimensions) -> Value:
    with current().configured(dot_general_precision=PrecisionConfig.HIGHEST):
        return dot_general(lhs, rhs, dot_dimension_numbers=dims)


def _term_by_term(
    term: Callable[..., Value], lefts: Sequence[Value], rhs: Value, dims: DotDimensions
) -> Value:
    """The product whose terms are `term(*lefts, rhs)`, in no more memory than a plain one takes."""
    (result,) = ops.dot_general.result_types((lefts[-1], rhs), {"dot_dimension_numbers": dims}, ())
    free = dims.lhs_free(lefts[0].ndim), dims.rhs_free(rhs.ndim)
    first_left, first_right = len(dims.lhs_batching), result.ndim - len(free[1])

    def stacked(x: Value, summed: Axes, kept: Axes) -> Value:
        return ops.merge_axes(ops.transposed(x, (*summed, *kept)), tuple(range(len(summed))))

    def total(*stacks: Value) -> Value:
        shape = (stacks[0].shape[0], *result.shape)
        left = (
            ops.spread(x, shape, tuple(range(1 + first_right, len(shape)))) for x in stacks[:-1]
        )
        right = ops.spread(stacks[-1], shape, tuple(range(1 + first_left, 1 + first_right)))
        return ops.reduce_sum(ops.cast(term(*left, right), wide), dimensions=(0,))

    def step(k: Value, so_far: Value) -> list[Value]:
        return [
            so_far + total(*(ops.reshaped(ops.item_of(x, k), (1, *x.shape[1:])) for x in stacks))
        ]

    stacks = [stacked(x, dims.lhs_contracting, dims.lhs_batching + free[0]) for x in lefts]
    stacks.append(stacked(rhs, dims.rhs_contracting, dims.rhs_batching + free[1]))
    length, wide = stacks[0].shape[0], dtypes.at_least_single(result.dtype)
    if length < 2 or not all(free):
        return ops.cast(total(*stacks), result.dtype)
    (found,) = ops.repeat(ops.integer(length), [ops.full(result.shape, 0, wide)], step, length)
    return ops.cast(found, result.dtype)


def _sparse_product(
    term: Callable[..., Value],
    cleaned: Value,
    lefts: Sequence[Value],
    rhs: Value,
    dims: DotDimensions,
) -> Value:
    """A term that should be left out adds 0 or NaN to the plain product of `cleaned` and `rhs`.

    So that is right unless it holds a NaN, and the test costs far less than cleaning `rhs` would.
    """
    if not dims.lhs_contracting or not (dims.lhs_free(cleaned.ndim) or dims.rhs_free(rhs.ndim)):
        return _term_by_term(term, lefts, rhs, dims)  # no kernel is faster
    plain = _exact_product(cleaned, rhs, dims)
    branches = (
        build_region([], lambda: [plain]),
        build_region([], lambda: [_term_by_term(term, lefts, rhs, dims)]),
    )
    has_nan = ops.cast(ops.any_true(ops.is_nan(plain)), dtypes.int32)
    return ops.case.emit(has_nan, regions=branches)[0]


@spells(ops.strong_dot)
def strong_dot(lhs: Value, rhs: Value, *, dot_dimension_numbers: DotDimensions) -> Value:
    return _sparse_product(ops.strong_multiply, lhs, [lhs], rhs, dot_dimension_numbers)


@spells(ops.masked_dot)
def masked_dot(
    lhs: Value, rhs: Value, mask: Value, *, dot_dimension_numbers: DotDimensions
) -> Value:
    if ops.uniform_element(mask):
        return _exact_product(lhs, rhs, dot_dimension_numbers)

    def term(is_present: Value, a: Value, b: Value) -> Value:
        return ops.select(is_present, a * b, 0)

    return _sparse_product(term, ops.select(mask, lhs, 0), [mask, lhs], rhs, dot_dimension_numbers)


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
