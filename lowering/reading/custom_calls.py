"""The custom calls that JAX writes: LAPACK and cuSOLVER, top-k, and hints that compute nothing.

A factorisation becomes our own op, so a module that was exported for one platform runs on any.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lowering.reading import linear_algebra, sorting
from lowering.reading.pointwise import KERNELS
from lowering.reading.reader import PassThrough, Readings, Use, reads
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Value

calls = Readings()


@reads("stablehlo.custom_call")
def custom_call(use: Use, *operands: Value, call_target_name: str) -> Any:
    attrs = use.operation.attrs
    options = attrs.get("mhlo.backend_config") or attrs.get("backend_config")
    return calls.apply(call_target_name, use, operands, options if type(options) is dict else {})


calls("Sharding", "LayoutConstraint", "annotate_device_placement")(lambda use, x: x)
calls("mhlo.topk")(sorting.top_k)
for _name in ("erf", "tan", "sinh", "cosh", "asin", "acos", "asinh", "acosh", "atanh"):
    calls(f"mhlo.{_name}")(lambda use, x, kernel=KERNELS[f"chlo.{_name}"]: kernel(x))
calls("cpu_lgamma_ffi")(lambda use, x: ops.lgamma(x))
calls("cpu_digamma_ffi")(lambda use, x: ops.digamma(x))


@calls("ApproxTopK")
def approximate_top_k(use: Use, *operands: Value, reduction_dim: int) -> list[Value]:
    """Read as an exact top-k, which is what XLA computes everywhere but on a TPU."""
    comparator = use.function(use.operation.attrs["called_computations"][0])
    ranked = sorting.sorted_by(comparator, operands[: len(use.types)], reduction_dim)
    return [ops.slice_axis(x, reduction_dim, 0, use.type.shape[reduction_dim]) for x in ranked]


def targets(routine: str, for_complex: str = "", *, on_gpu: bool = True) -> list[str]:
    names = [f"lapack_{letter}{routine}_ffi" for letter in "sd"]
    names += [f"lapack_{letter}{for_complex or routine}_ffi" for letter in "cz"]
    return names + [f"{vendor}solver_{routine}_ffi" for vendor in ("cu", "hip") if on_gpu]


def status(result: Value, axes: int) -> Value:
    """LAPACK's `info` for each matrix: above zero where the routine failed."""
    last = tuple(range(result.ndim - axes, result.ndim))
    return ops.cast(ops.reduce_max(ops.is_nan(result), dimensions=last), dtypes.int32)


def _is_lower(uplo: int | None, lower: bool) -> bool:
    return lower if uplo is None else chr(uplo) == "L"


@calls(*targets("potrf"))
def potrf(use: Use, a: Value, *, uplo: int | None = None, lower: bool = True) -> list[Value]:
    lower = _is_lower(uplo, lower)
    factor, offsets = linear_algebra.cholesky(use, a, lower=lower), ops.offsets(a.shape)
    return [ops.select(offsets <= 0 if lower else offsets >= 0, factor, a), status(factor, 2)]


@calls(*targets("trsm", on_gpu=False))
def trsm(
    use: Use, a: Value, b: Value, *scale: Value, diag: int, side: int, trans_x: int, uplo: int
) -> Value:
    return linear_algebra.triangular_solve(
        use,
        a,
        b * ops.broadcast_to(scale[0], b.shape) if scale else b,
        left_side=chr(side) == "L",
        lower=chr(uplo) == "L",
        unit_diagonal=chr(diag) == "U",
        transpose_a={"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}[chr(trans_x)],
    )


@calls(*targets("getrf"))
def getrf(use: Use, a: Value) -> list[Value]:
    factors, _, swaps = ops.lu.emit(a)
    pivots = ops.gather(
        factors, *[ops.positions(swaps.shape[-1:], 0)] * 2, axes=(a.ndim - 2, a.ndim - 1)
    )
    is_zero = ops.equal(pivots, 0)
    first = ops.argmax(is_zero, dimension=0) + 1
    info = ops.select(ops.reduce_max(is_zero, dimensions=(0,)), first, 0)
    return [factors, ops.cast(swaps + 1, dtypes.int32), ops.cast(info, dtypes.int32)]


@calls("cu_lu_pivots_to_permutation", "hip_lu_pivots_to_permutation")
def pivots_to_permutation(use: Use, swaps: Value) -> Value:
    shape, last = use.type.shape, use.type.ndim - 1
    rows, swaps = ops.positions(shape, last), ops.moved_axis(ops.cast(swaps, dtypes.int64), -1, 0)

    def swap(step: Value, order: Value) -> list[Value]:
        i, j = ops.broadcast_to(step, shape), ops.spread(ops.item_of(swaps, step), shape, (last,))
        source = ops.select(ops.equal(rows, i), j, ops.select(ops.equal(rows, j), i, rows))
        return [ops.take_along(order, source, last)]

    (order,) = ops.repeat(ops.integer(swaps.shape[0]), [rows], swap, swaps.shape[0])
    return ops.cast(order, dtypes.int32)


@calls(*targets("syevd", "heevd"))
def syevd(use: Use, a: Value, *, uplo: int | None = None, lower: bool = True) -> list[Value]:
    lower = _is_lower(uplo, lower)
    values, vectors = ops.eigh.emit(linear_algebra.hermitian(a, lower), lower=lower)
    return [vectors, values, status(values, 1)]


def _svd(use: Use, a: Value, is_full: bool, has_vectors: bool) -> Sequence[Value]:
    u, s, vh = ops.svd.emit(a, full=is_full and has_vectors)
    blanks = (ops.full(type.shape, 0, type.dtype) for type in use.types[2:4])
    return [a, s, *((u, vh) if has_vectors else blanks), status(s, 1)]


@calls(*targets("gesdd", on_gpu=False), *targets("gesvd", on_gpu=False))
def gesdd(use: Use, a: Value, *, mode: int) -> Sequence[Value]:
    return _svd(use, a, chr(mode) == "A", chr(mode) != "N")


@calls("cusolver_gesvd_ffi", "hipsolver_gesvd_ffi")
def gesvd(
    use: Use, a: Value, *, compute_uv: bool, full_matrices: bool, transposed: bool = False
) -> Sequence[Value]:
    _, s, u, vh, info = _svd(use, a, full_matrices, compute_uv)
    return [a, s, *((vh, u) if transposed and compute_uv else (u, vh)), info]


@calls("cusolver_gesvdj_ffi", "hipsolver_gesvdj_ffi", "cusolver_gesvdp_ffi")
def gesvdj(use: Use, a: Value, *, compute_uv: bool, full_matrices: bool) -> Sequence[Value]:
    """This routine returns V rather than V^H, and may pad the bases, which JAX then crops."""
    _, s, u, vh, info = _svd(use, a, full_matrices, compute_uv)
    if compute_uv:
        u, vh = (
            ops.pad_axis(x, x.ndim - 1, 0, type.shape[-1] - x.shape[-1])
            for x, type in zip((u, ops.dagger(vh)), use.types[2:4], strict=True)
        )
    return [a, s, u, vh, info]


_ORGQR = targets("orgqr", "ungqr")
_TOWARDS_R = ("stablehlo.slice", "stablehlo.pad", "stablehlo.select", "func.call")


@calls(*targets("geqrf"))
def packed_qr(use: Use, a: Value) -> list[Value]:
    """Read as our QR, provided that the Householder reflectors are used only to form Q."""
    readers, results = use.frame.function.readers, use.operation.results
    of_matrix, of_scales = (readers.get(y, set()) for y in (results[0], results[-1]))
    if not (of_scales <= set(_ORGQR) and of_matrix <= {*_ORGQR, *_TOWARDS_R}):
        raise PassThrough
    _, r = ops.qr_of_any(a, full=False)
    r = ops.pad_axis(r, a.ndim - 2, 0, a.shape[-2] - r.shape[-2])
    packed = ops.select(ops.offsets(a.shape) >= 0, r, math.nan)
    scales = ops.full(use.types[-1].shape, math.nan, a.dtype)
    use.frame.notes[results[-1]] = a
    return [packed, scales]


@calls(*_ORGQR)
def orgqr(use: Use, packed: Value, scales: Value) -> Value:
    if (a := use.frame.notes.get(use.operation.operands[1])) is None:
        raise PassThrough
    q, _ = ops.qr_of_any(a, full=packed.shape[-1] > min(a.shape[-2:]))
    return ops.slice_axis(q, a.ndim - 1, 0, packed.shape[-1])
