"""The LAPACK and CUDA calls for which our own ops call the host: `eig`, Schur forms, tridiagonal
systems and pivoted QR. `writing/host_routines.py` turns those ops back into such calls."""

from __future__ import annotations

import scipy.linalg

from lowering.reading.custom_calls import calls, packed_qr, status, targets
from lowering.reading.reader import PassThrough, Use, known
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Value


def _eigensystem(a: Value) -> tuple[Value, Value, Value]:
    """The values, the left vectors and the right ones, as LAPACK gives them."""
    w, right, duals, left, _ = ops.eig.emit(a, like=scipy.linalg.eig)
    return w, ops.as_lapacks(ops.dagger(duals), left), ops.as_lapacks(right, right)


@calls(*targets("geev", on_gpu=False))
@calls(*(f"{vendor}hybrid_eig_{kind}" for vendor in ("cu", "hip") for kind in ("real", "comp")))
def geev(use: Use, a: Value) -> list[Value]:
    w, left, right = _eigensystem(a)
    return [*([w] if a.kind == "c" else [ops.real(w), ops.imag(w)]), left, right, status(w, 1)]


@calls("cusolver_geev_ffi")
def cusolver_geev(use: Use, a: Value) -> list[Value]:
    """For a real matrix, a conjugate pair's columns hold the two parts of its first vector."""
    w, *vectors = _eigensystem(a)
    if a.kind != "c":
        is_second = ops.for_each_column(ops.imag(w), a) < 0
        vectors = [ops.select(is_second, -ops.imag(v), ops.real(v)) for v in vectors]
    return [a, w, *vectors, status(w, 1)]


@calls(*targets("gees", on_gpu=False))
def gees(use: Use, a: Value, *, sort: int) -> list[Value]:
    if chr(sort) != "N" or any(map(use.is_used, range(2, len(use.types) - 1))):
        raise PassThrough
    form, basis, _ = ops.schur.emit(ops.stop_gradient(a), sort=None)
    results = [ops.no_rule(y, a, what="the Schur decomposition") for y in (form, basis)]
    unused = [ops.full(type.shape, 0, type.dtype) for type in use.types[2:-1]]
    return [*results, *unused, status(form, 2)]


def _tridiagonal_solve(below: Value, diagonal: Value, above: Value, b: Value) -> list[Value]:
    """Each diagonal is indexed by row, and so has an unused element. A band goes by column."""
    last = diagonal.ndim - 1
    above = ops.pad_axis(ops.slice_axis(above, last, 0, -1), last, 1, 0)
    below = ops.pad_axis(ops.slice_axis(below, last, 1, None), last, 0, 1)
    rows = (ops.reshaped(x, (*x.shape[:-1], 1, x.shape[-1])) for x in (above, diagonal, below))
    band = ops.concatenate(*rows, dimension=last)
    return list(ops.banded_solve.emit(band, b, above=1, transposed=False, definite=False))


@calls(*targets("gtsv", on_gpu=False))
def gtsv(use: Use, *operands: Value) -> list[Value]:
    if any(map(use.is_used, range(3))):  # the factors
        raise PassThrough
    x, is_singular = _tridiagonal_solve(*operands)
    return [*operands[:3], x, ops.cast(is_singular, dtypes.int32)]


@calls("cusparse_gtsv2_ffi", "hipsparse_gtsv2_ffi")
def gtsv2(use: Use, *operands: Value) -> Value:
    return _tridiagonal_solve(*operands)[0]


@calls(*targets("geqp3", on_gpu=False), "cuhybrid_geqp3", "hiphybrid_geqp3")
def geqp3(use: Use, a: Value, fixed_columns: Value) -> list[Value]:
    if known(fixed_columns).any():
        raise PassThrough
    order = ops.qr_pivots(ops.stop_gradient(a))
    packed, scales = packed_qr(use, ops.flipped(ops.with_rows(ops.flipped(a), order)))
    return [packed, ops.cast(order + 1, dtypes.int32), scales]
