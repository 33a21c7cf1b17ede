"""Factorisations as calls of the platform's library: XLA's own are up to 27 times slower."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.writing.spelling.registry import raw, spells
from lowering.xla import Routine
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Tensor, Value, build_region


def call_routine(
    name: str, operands: Sequence[Value], types: Sequence[Tensor], **options: bool
) -> Sequence[Value]:
    if not all(x.size for x in operands):
        return [ops.full(type.shape, 0, type.dtype) for type in types]
    routine = Routine(name, tuple(x.type for x in operands), tuple(options.items()))
    return raw("func.call", operands, types, callee=routine)


@spells(ops.cholesky)
def cholesky(a: Value) -> Sequence[Value]:
    return call_routine("cholesky", [a], [a.type], symmetrize_input=False)


@spells(ops.triangular_solve)
def triangular_solve(
    a: Value, b: Value, *, lower: bool, transposed: bool, unit: bool
) -> Sequence[Value]:
    options = {"lower": lower, "transpose_a": transposed, "unit_diagonal": unit}
    return call_routine("triangular_solve", [a, b], [b.type], left_side=True, **options)


@spells(ops.lu)
def lu(a: Value) -> Sequence[Value]:
    _, *indices = ops.lu.result_types([a], {}, ())
    narrow = [Tensor(type.shape, dtypes.int32) for type in reversed(indices)]
    factors, swaps, rows = call_routine("lu", [a], [a.type, *narrow])
    return factors, ops.cast(rows, dtypes.int64), ops.cast(swaps, dtypes.int64)


@spells(ops.eigh)
def eigh(a: Value, *, lower: bool) -> Sequence[Value]:
    types = ops.eigh.result_types([a], {"lower": lower}, ())
    return call_routine("eigh", [a], types[::-1], lower=lower, symmetrize_input=False)[::-1]


@spells(ops.svd)
def svd(a: Value, *, full: bool) -> Sequence[Value]:
    types = ops.svd.result_types([a], {"full": full}, ())
    # LAPACK may never return from an infinity, so it gets zeros there and we give NaN.
    is_bad = ops.reduce_max(ops.is_nan(a) | ops.is_inf(a), dimensions=(a.ndim - 2, a.ndim - 1))
    safe = ops.select(ops.for_each_matrix(is_bad, a), 0, a)
    return [
        ops.select(ops.spread(is_bad, x.shape, tuple(range(is_bad.ndim, x.ndim))), float("nan"), x)
        for x in call_routine("svd", [safe], types, full_matrices=full)
    ]


@spells(ops.qr)
def qr(a: Value, *, full: bool) -> Sequence[Value]:
    return call_routine("qr", [a], ops.qr.result_types([a], {"full": full}, ()), full_matrices=full)


@spells(ops.solve)
def solve(a: Value, b: Value, factors: Value, rows: Value, *, transposed: bool) -> Value:
    def substituted(x: Value, lower: bool) -> Value:
        return ops.triangular_solve(factors, x, lower=lower, transposed=transposed, unit=lower)

    if not b.size:
        return b
    if not transposed:
        return substituted(substituted(ops.with_rows(b, rows), True), False)
    undone = ops.argsort(rows, dimension=rows.ndim - 1)
    return ops.with_rows(substituted(substituted(b, False), True), undone)


@spells(ops.cofactors)
def cofactors(a: Value) -> Sequence[Value]:
    """From the inverse where there is one, and only otherwise from the much slower SVD."""
    determinant = ops.determinant(a)
    is_singular = ops.equal(determinant, 0) | ops.is_inf(determinant)
    by_inverse = ops.for_each_matrix(determinant, a) * ops.flipped(ops.inverse(a))

    def by_svd() -> list[Value]:
        u, s, vh = ops.svd.emit(a, full=False)
        others = ops.for_each_column(ops.product_of_others(s, s.ndim - 1), u)
        phase = ops.for_each_matrix(ops.determinant(ops.matmul(u, vh)), a)
        exact = phase * ops.conjugate(ops.matmul(u * others, vh))
        return [ops.select(ops.for_each_matrix(is_singular, a), exact, by_inverse)]

    branches = build_region([], by_svd), build_region([], lambda: [by_inverse])
    return raw("stablehlo.if", [ops.any_true(is_singular)], [a.type], *branches)


for _op in (ops.as_determinant, ops.as_log_determinant, ops.as_pseudoinverse):
    spells(_op)(lambda a, value: value)
