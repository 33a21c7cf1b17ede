"""Spell our own ops in plain StableHLO, and guard against XLA's departures from NumPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tracer import dtypes, ops
from tracer.ir import Axes, Op, Region, Shape, Tensor, Value, build_region

Spelling = Callable[..., Any]
S = TypeVar("S", bound=Spelling)

SPELLINGS: dict[Op, Spelling] = {}


def spells(op: Op) -> Callable[[S], S]:
    def register(spelling: S) -> S:
        SPELLINGS[op] = spelling
        return spelling

    return register


class Verbatim(str):
    """An attribute in MLIR's own syntax."""


@functools.cache
def _raw_op(name: str) -> Op:
    return Op(name, lambda *_, types, **__: list(types))


def raw(
    name: str,
    operands: Sequence[Value],
    types: Sequence[Tensor],
    *regions: Region,
    **attrs: Any,
) -> tuple[Value, ...]:
    """A StableHLO op just as given. No pass looks into it, and jaxlib checks its types."""
    return _raw_op(name).emit(*operands, regions=regions, types=tuple(types), **attrs)


def structure(name: str, **fields: int | Axes) -> Verbatim:
    """An attribute such as `#stablehlo.gather<offset_dims = [1], index_vector_dim = 1>`."""
    spelled = (
        f"{key} = {x if isinstance(x, int) else list(x)}" for key, x in fields.items() if x != ()
    )
    return Verbatim(f"#stablehlo.{name}<{', '.join(spelled)}>")


def combiner(element_types: Sequence[dtypes.DType], combine: Callable[..., Any]) -> Region:
    """The body of a reduction or a scatter."""

    def body(*scalars: Value) -> Sequence[Value]:
        result = combine(*scalars)
        return [result] if isinstance(result, Value) else result

    return build_region([Tensor((), dtype) for dtype in element_types] * 2, body)


def in_single_precision(spelling: Spelling) -> Spelling:
    """Do the work of a half-precision op in float32, as NumPy does."""

    def widened(*operands: Value, **attrs: Any) -> Value:
        dtype = operands[0].dtype
        wide = [ops.cast(x, dtypes.at_least_single(dtype)) for x in operands]
        return ops.cast(spelling(*wide, **attrs), dtype)

    return widened


# Elementwise ops.

spells(ops.stop_gradient)(lambda x: x)


@spells(ops.strong_multiply)
def strong_multiply(a: Value, b: Value) -> Value:
    return ops.select(ops.equal(a, 0) | ops.equal(b, 0), 0, a * b)


@spells(ops.strong_divide)
def strong_divide(a: Value, b: Value) -> Value:
    (quotient,) = raw("stablehlo.divide", (a, b), [a.type])
    return ops.select(ops.equal(a, 0) | ops.is_inf(b), 0, quotient)


@spells(ops.divide)
def divide(a: Value, b: Value) -> Value:
    """XLA multiplies by the reciprocal of a repeated divisor, and 49 / 49 then falls short of 1.

    A divisor that seems to depend on the dividend stops that, and unlike a barrier it fuses.
    """
    element = ops.uniform_element(b)
    is_exact = element is not None and a.kind == "f" and abs(math.frexp(element)[0]) == 0.5
    if a.kind == "f" and not is_exact:
        b = ops.select(ops.is_nan(a), a, b)
    return raw("stablehlo.divide", (a, b), [a.type])[0]


@spells(ops.power)
def power(base: Value, exponent: Value) -> Value:
    if base.kind in dtypes.INEXACT:
        return raw("stablehlo.power", (base, exponent), [base.type])[0]
    # XLA reads only six bits of an integer exponent.
    element = ops.uniform_element(exponent)
    bits = 8 * base.dtype.itemsize if element is None else int(element).bit_length()
    result = ops.full_like(base, 1)
    for bit in range(bits):
        is_set = ops.equal(ops.shift_right_logical(exponent, bit) & 1, 1)
        result, base = ops.select(is_set, result * base, result), base * base
    return result


@spells(ops.hypot)
@in_single_precision
def hypot(a: Value, b: Value) -> Value:
    (length,) = raw("stablehlo.abs", [ops.make_complex(a, b)], [a.type])
    return ops.select(ops.is_inf(a) | ops.is_inf(b), math.inf, length)


@spells(ops.logaddexp)
@in_single_precision
def logaddexp(a: Value, b: Value) -> Value:
    gap = ops.select(ops.equal(a, b), 0, ops.absolute(a - b))  # not inf - inf
    return ops.maximum(a, b) + ops.log1p(ops.exp(-gap))


@spells(ops.sech_squared)
@in_single_precision
def sech_squared(x: Value) -> Value:
    decay = ops.exp(-2 * (ops.absolute(x) if x.kind == "f" else ops.select(ops.real(x) < 0, -x, x)))
    return raw("stablehlo.divide", (4 * decay, (1 + decay) * (1 + decay)), [x.type])[0]


spells(ops.exp2)(lambda x: ops.power(2, x))


def _logarithm(base: int, x: Value) -> Value:
    y = ops.log(x) * (1 / math.log(base))
    if x.kind == "c":
        return y
    whole = ops.round_even(y)  # exact at powers of the base, for code that takes a floor
    return ops.select(ops.equal(ops.power(base, whole), x), whole, y)


spells(ops.log2)(in_single_precision(functools.partial(_logarithm, 2)))
spells(ops.log10)(in_single_precision(functools.partial(_logarithm, 10)))


# Reductions.


def _reduce(op: Op, combine: Callable[[Value, Value], Value], x: Value, dimensions: Axes) -> Value:
    start = ops.constant(ops.IDENTITIES[op](x.dtype), x.dtype)
    types = op.result_types([x], {"dimensions": dimensions}, ())
    body = combiner([x.dtype], combine)
    return raw("stablehlo.reduce", (x, start), types, body, dimensions=dimensions)[0]


def _keeping_nan(extremum: Op, direction: str) -> Callable[[Value, Value], Value]:
    """XLA's vectorised max and min lose NaN in arrays of 4096 elements or more."""

    def combine(a: Value, b: Value) -> Value:
        if a.kind != "f":
            return extremum(a, b)
        return ops.select(ops.compare(a, b, comparison_direction=direction) | ops.is_nan(a), a, b)

    return combine


spells(ops.reduce_sum)(in_single_precision(functools.partial(_reduce, ops.reduce_sum, ops.add)))
spells(ops.reduce_prod)(
    in_single_precision(functools.partial(_reduce, ops.reduce_prod, ops.multiply))
)
spells(ops.reduce_max)(functools.partial(_reduce, ops.reduce_max, _keeping_nan(ops.maximum, "GT")))
spells(ops.reduce_min)(functools.partial(_reduce, ops.reduce_min, _keeping_nan(ops.minimum, "LT")))


@spells(ops.argmax)
def argmax(x: Value, *, dimension: int) -> Value:
    def better(a: Value, i: Value, b: Value, j: Value) -> list[Value]:
        ties = ops.equal(a, b) | (ops.is_nan(a) & ops.is_nan(b))
        first_wins = ops.select(ties, i < j, (a > b) | ops.is_nan(a))
        return [ops.select(first_wins, a, b), ops.select(first_wins, i, j)]

    (index,) = ops.argmax.result_types([x], {"dimension": dimension}, ())
    starts = ops.constant(ops.lowest(x.dtype), x.dtype), ops.constant(x.size, dtypes.int64)
    return raw(
        "stablehlo.reduce",
        (x, ops.positions(x.shape, dimension), *starts),
        [Tensor(index.shape, x.dtype), index],
        combiner([x.dtype, dtypes.int64], better),
        dimensions=(dimension,),
    )[1]


def padding_attribute(pairs: Sequence[Sequence[int]]) -> Verbatim:
    return Verbatim(f"dense<{[list(pair) for pair in pairs]}> : tensor<{len(pairs)}x2xi64>")


@spells(ops.cumsum)
@in_single_precision
def cumsum(x: Value, *, dimension: int, reverse: bool) -> Value:
    length = x.shape[dimension]
    if length < 2:
        return x
    padding = [(0, 0)] * x.ndim
    padding[dimension] = (0, length - 1) if reverse else (length - 1, 0)
    return raw(
        "stablehlo.reduce_window",
        (x, ops.constant(0, x.dtype)),
        [x.type],
        combiner([x.dtype], ops.add),
        window_dimensions=ops.replaced((1,) * x.ndim, dimension, length),
        padding=padding_attribute(padding),
    )[0]


# Indexing.


def _index_vectors(indices: Sequence[Value]) -> Value:
    columns = [ops.reshaped(index, (*index.shape, 1)) for index in indices]
    return ops.concatenate(*columns, dimension=indices[0].ndim)


def _window_axes(shape: Shape, indices: Sequence[Value]) -> Axes:
    return tuple(range(indices[0].ndim, indices[0].ndim + len(shape) - len(indices)))


@spells(ops.gather)
def gather(x: Value, *indices: Value, axes: Axes) -> Value:
    return raw(
        "stablehlo.gather",
        (x, _index_vectors(indices)),
        ops.gather.result_types((x, *indices), {"axes": axes}, ()),
        slice_sizes=tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)),
        dimension_numbers=structure(
            "gather",
            offset_dims=_window_axes(x.shape, indices),
            collapsed_slice_dims=axes,
            start_index_map=axes,
            index_vector_dim=indices[0].ndim,
        ),
    )[0]


def _scatter(
    combine: Callable[..., Value], x: Value, updates: Value, *indices: Value, axes: Axes
) -> Value:
    clamped = [
        ops.minimum(ops.maximum(index, 0), x.shape[axis] - 1)
        for index, axis in zip(indices, axes, strict=True)
    ]
    return raw(
        "stablehlo.scatter",
        (x, _index_vectors(clamped), updates),
        [x.type],
        combiner([x.dtype], combine),
        scatter_dimension_numbers=structure(
            "scatter",
            update_window_dims=_window_axes(x.shape, indices),
            inserted_window_dims=axes,
            scatter_dims_to_operand_dims=axes,
            index_vector_dim=indices[0].ndim,
        ),
    )[0]


spells(ops.scatter_add)(functools.partial(_scatter, ops.add))
spells(ops.scatter_max)(functools.partial(_scatter, ops.maximum))


@spells(ops.scatter_set)
def scatter_set(x: Value, updates: Value, *indices: Value, axes: Axes) -> Value:
    """A GPU writes in any order, so every write to a point carries the last one's value."""
    _, last = ops.last_writers(x.shape, indices, axes)
    rows = ops.reshaped(updates, (last.size, *updates.shape[last.ndim :]))
    return _scatter(lambda _, new: new, x, ops.gather(rows, last, axes=(0,)), *indices, axes=axes)
