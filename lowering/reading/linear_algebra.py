"""Products, convolutions, FFTs and triangular matrices, converted to our canonical form of each."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from lowering.reading.bits import converted
from lowering.reading.reader import PassThrough, Use, known, reads
from lowering.reading.windows import pairs
from tracer import ops
from tracer.base import dtypes, precision
from tracer.base.dtypes import NDArray
from tracer.ir import Axes, Shape, Value, current


def _options(use: Use) -> dict[str, Any]:
    """The precision options that the op sets. Where it sets none, the caller's apply."""
    attrs = use.operation.attrs
    if "algorithm" in attrs:
        fields = {key.replace("_precision_", "_"): x for key, x in attrs["algorithm"].items()}
        if not precision.is_known(algorithm := precision.DotGeneralAlgorithm(**fields)):
            raise PassThrough
        return {"dot_general_algorithm": algorithm, "dot_general_precision": None}
    pair = tuple(map(precision.PrecisionConfig, attrs.get("precision_config", ())))
    if set(pair) <= {precision.PrecisionConfig.DEFAULT}:
        return {}
    return {
        "dot_general_precision": pair,
        "convolution_precision": pair,
        "dot_general_algorithm": None,
    }


def in_result_type(use: Use, product: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """Compute `product` in the result's dtype, or in the operands' if that is wider."""
    dtype = dtypes.int32 if use.type.kind == "b" else use.type.dtype
    if a.dtype == b.dtype and a.kind == use.type.kind and a.dtype.itemsize > dtype.itemsize:
        dtype = a.dtype
    with current().configured(**_options(use)):
        return converted(product(converted(a, dtype), converted(b, dtype)), use.type.dtype)


def _dot(use: Use, a: Value, b: Value, dims: ops.DotDimensions) -> Value:
    return in_result_type(use, functools.partial(ops.dot_general, dot_dimension_numbers=dims), a, b)


@reads("stablehlo.dot_general")
def dot_general(use: Use, a: Value, b: Value, *, dot_dimension_numbers: dict[str, Axes]) -> Value:
    axes = (dot_dimension_numbers[f"{name}_dimensions"] for name in ops.DotDimensions._fields)
    return _dot(use, a, b, ops.DotDimensions(*axes))


reads("stablehlo.dot")(lambda use, a, b: _dot(use, a, b, ops.DotDimensions((a.ndim - 1,), (0,))))


@reads("stablehlo.einsum", "stablehlo.unary_einsum")
def einsum(use: Use, *operands: Value, einsum_config: str) -> Value:
    inputs, _, output = einsum_config.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if "." in einsum_config or any(len(set(term)) != len(term) for term in terms):
        raise PassThrough
    if len(operands) == 1:
        operands, terms = (*operands, ops.constant(1, operands[0].dtype)), [*terms, ""]

    def product(a: Value, b: Value) -> Value:
        return ops.contracted(ops.Term(a, terms[0]), ops.Term(b, terms[1]), output).in_order(output)

    return in_result_type(use, product, *operands)


def _convolved(geometry: ops.Geometry, x: Value, kernel: Value) -> Value:
    if x.kind != "c":
        return ops.convolution(x, kernel, geometry=geometry)
    (rr, ri), (ir, ii) = (
        [_convolved(geometry, first(x), second(kernel)) for second in (ops.real, ops.imag)]
        for first in (ops.real, ops.imag)
    )
    return ops.make_complex(rr - ii, ri + ir)


@reads("stablehlo.convolution", "stablehlo.dynamic_conv")
def convolution(
    use: Use,
    x: Value,
    kernel: Value,
    *dynamic_padding: Value,
    dimension_numbers: dict[str, Any],
    feature_group_count: int,
    batch_group_count: int,
    window_strides: Axes = (),
    padding: NDArray | None = None,
    lhs_dilation: Axes = (),
    rhs_dilation: Axes = (),
    window_reversal: tuple[bool, ...] = (),
) -> Value:
    def channels_last(side: str) -> Axes:
        batch, features = (dimension_numbers[f"{side}_{x}_dimension"] for x in ("batch", "feature"))
        return (batch, *dimension_numbers[f"{side}_spatial_dimensions"], features)

    if not (x.size and kernel.size and use.type.size):
        return ops.full(use.type.shape, 0, use.type.dtype)
    features = [dimension_numbers[f"kernel_{end}_feature_dimension"] for end in ("input", "output")]
    kernel = ops.transposed(kernel, [*dimension_numbers["kernel_spatial_dimensions"], *features])
    kernel = ops.reverse(kernel, dimensions=tuple(i for i, on in enumerate(window_reversal) if on))
    x = ops.transposed(x, channels_last("input"))
    if batch_group_count > 1:  # each group of the batch becomes a group of channels
        batch, *space, channels = x.shape
        grouped = ops.reshaped(x, (batch_group_count, batch // batch_group_count, *space, channels))
        x = ops.moved_axis(grouped, 0, -2)
        x = ops.reshaped(x, (*x.shape[:-2], batch_group_count * channels))
    if x.ndim == 2:
        x = ops.reshaped(x, (x.shape[0], 1, x.shape[1]))
        kernel = ops.reshaped(kernel, (1, *kernel.shape))
        padding = None
    ones = (1,) * (x.ndim - 2)
    geometry = ops.Geometry(
        window_strides or ones,
        pairs(known(*dynamic_padding) if dynamic_padding else padding, len(ones)),
        lhs_dilation or ones,
        rhs_dilation or ones,
        feature_group_count * batch_group_count,
    )
    y = in_result_type(use, functools.partial(_convolved, geometry), x, kernel)
    order = channels_last("output")
    y = ops.reshaped(y, [use.type.shape[axis] for axis in order])
    return ops.transposed(y, ops.inverse_permutation(order))


@reads("stablehlo.fft")
def fft(use: Use, x: Value, *, fft_type: str, fft_length: Shape) -> Value:
    def along_the_others(z: Value, kind: str) -> Value:
        if len(fft_length) == 1:
            return z
        moved = ops.fft(ops.moved_axis(z, -1, 0), fft_type=kind, fft_length=fft_length[:-1])
        return ops.moved_axis(moved, 0, -1)

    if not (x.size and use.type.size):
        return ops.full(use.type.shape, 0, use.type.dtype)
    if fft_type == "RFFT":
        return along_the_others(ops.fft(x, fft_type="RFFT", fft_length=fft_length[-1:]), "FFT")
    if fft_type == "IRFFT":
        return ops.fft(along_the_others(x, "IFFT"), fft_type="IRFFT", fft_length=fft_length[-1:])
    return ops.fft(x, fft_type=fft_type, fft_length=fft_length)


def _widened(x: Value) -> Value:
    return ops.cast(x, dtypes.at_least_single(x.dtype))


@reads("stablehlo.triangular_solve")
def triangular_solve(
    use: Use,
    a: Value,
    b: Value,
    *,
    left_side: bool,
    lower: bool,
    unit_diagonal: bool,
    transpose_a: str,
) -> Value:
    a = _widened(ops.conjugate(a) if transpose_a == "ADJOINT" else a)
    form = {"lower": lower, "unit": unit_diagonal}
    form["transposed"] = (transpose_a != "NO_TRANSPOSE") == left_side
    sided = (lambda x: x) if left_side else ops.flipped
    return ops.cast(sided(ops.triangular_solve(a, sided(_widened(b)), **form)), b.dtype)


def hermitian(a: Value, lower: bool) -> Value:
    """The Hermitian matrix that one triangle of `a` defines."""
    return ops.hermitian_from_lower(a if lower else ops.dagger(a))


@reads("stablehlo.cholesky")
def cholesky(use: Use, a: Value, *, lower: bool = False) -> Value:
    factor = ops.cholesky(hermitian(_widened(a), lower))
    return ops.cast(factor if lower else ops.dagger(factor), a.dtype)
