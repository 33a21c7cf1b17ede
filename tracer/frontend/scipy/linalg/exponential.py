"""The matrix exponential by scaling and squaring, and the functions that follow from it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.arrays.traced import fresh
from tracer.base import dtypes
from tracer.frontend.numpy.linalg import solved
from tracer.frontend.registry import Array
from tracer.frontend.scipy.linalg.arguments import implements_lapack, require_square, square, stacks
from tracer.frontend.scipy.operands import held, require_finite
from tracer.ir import Value
from tracer.recording.trace import raise_if

_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_LARGEST_SIZE = 4.25
"""Up to here the approximant of degree 13 and its derivative are exact in double precision."""


def _most_squarings(a: Value) -> int:
    """Reverse mode keeps room for a matrix for each."""
    return 128 if a.shape[-1] <= 16 else 48


def _squarings(a: Array) -> Array:
    """Enough for the fifth and sixth roots of the norms of those powers of `abs(a)`.

    These bound the approximant's error, and for a lopsided matrix are far below its norm.
    """
    sizes, sums, logarithm, roots = abs(a).astype(float), 1.0, 0.0, []
    for k in range(1, 7):
        sums = np.sum(sizes * sums, -1)[..., None, :]
        largest = np.maximum(np.max(sums, -1, keepdims=True), 1e-300)
        sums, logarithm = sums / largest, logarithm + np.log2(largest[..., 0, 0])
        roots.append(logarithm / k)
    needed = np.ceil(np.maximum(*roots[-2:]) - math.log2(_LARGEST_SIZE))
    return np.where(np.isfinite(needed), np.maximum(needed, 0), 0)


def _pade(a: Value) -> Value:
    a2 = ops.matmul(a, a)
    a4 = ops.matmul(a2, a2)
    a6 = ops.matmul(a4, a2)

    def polynomial(c: list[float]) -> Value:
        low, high = (a2 * c[i] + a4 * c[i + 1] + a6 * c[i + 2] for i in (1, 4))
        return ops.matmul(a6, high) + low + ops.identity_like(a) * c[0]

    even, odd = polynomial(_PADE[::2]), ops.matmul(a, polynomial(_PADE[1::2]))
    below = even - odd
    change = ops.solve(below, odd * 2, *ops.factored(below)[:2], transposed=False)
    return ops.identity_like(a) + change


def _exponential(a: Value) -> Value:
    if a.shape[-1] < 2 or not a.size:
        return ops.exp(a)
    fixed: Array = held(fresh(a))
    counts, bound = _squarings(fixed), _most_squarings(a)
    raise_if(as_value(counts > bound), OverflowError, f"`expm` takes norms up to 2 ** {bound}")
    counts = as_value(np.minimum(counts, bound))
    is_triangular = ~np.any(np.tril(fixed, -1), (-2, -1)) | ~np.any(np.triu(fixed, 1), (-2, -1))
    is_known = ops.for_each_matrix(as_value(is_triangular), a) & ops.equal(ops.offsets(a.shape), 0)
    diagonal = ops.diagonal_of(as_value(fixed))

    def scaled(x: Value, halvings: Value) -> Value:
        factor = ops.cast(ops.power(0.5, halvings), x.dtype)
        return x * ops.spread(factor, x.shape, tuple(range(factor.ndim, x.ndim)))

    def step(i: Value, x: Value) -> list[Value]:
        remaining = counts - ops.broadcast_to(ops.cast(i + 1, counts.dtype), counts.shape)
        squared = ops.matmul(x, x)
        # The slow rates of a stiff decay chain would be rounded away, but they are known.
        exact = ops.for_each_column(ops.exp(scaled(diagonal, remaining)), x)
        error = ops.stop_gradient(exact - squared)
        squared += ops.select(is_known & (ops.magnitude(error) < math.inf), error, 0)
        return [ops.select(ops.for_each_matrix(remaining >= 0, x), squared, x)]

    most = ops.cast(ops.reduce_max(counts, dimensions=tuple(range(counts.ndim))), dtypes.int64)
    return ops.repeat(most, [_pade(scaled(a, counts))], step, bound)[0]


@implements_lapack(scipy.linalg.expm)
def expm(A: Array) -> Value:
    return _exponential(square(A, check_finite=False, error=LinAlgError))


@implements_lapack(scipy.linalg.expm_frechet)
def expm_frechet(
    A: Array,
    E: Array,
    method: str | None = None,
    compute_expm: bool = True,
    check_finite: bool = True,
) -> Any:
    if method not in (None, "SPS", "blockEnlarge"):
        raise ValueError(f"there is no method {method!r}")
    if A.ndim < 2 or A.shape[-2:] != E.shape[-2:]:
        raise ValueError(f"expected matrices of one shape, not {A.shape} and {E.shape}")
    require_finite(check_finite, A, E)
    require_square(*(matrices := stacks(A, E, least=dtypes.float64)))
    a, e = map(fresh, matrices)
    # The size of the direction must not decide the number of squarings.
    size = np.max(abs(held(e)), (-2, -1), keepdims=True, initial=1)
    both: Array = fresh(_exponential(as_value(np.block([[a, e / size], [np.zeros_like(a), a]]))))
    n = A.shape[-1]
    derivative = both[..., :n, n:] * size
    value = both[..., :n, :n] if A.dtype.kind == "c" else both[..., :n, :n].real
    return (value, derivative) if compute_expm else derivative


def _even_and_odd(A: Array, *, is_circular: bool) -> tuple[Value, Value]:
    """The cosine and the sine, or the hyperbolic ones."""
    a = square(A, check_finite=False)
    z = ops.cast(a, np.promote_types(a.dtype, dtypes.complex64)) * 1j if is_circular else a
    rising = _exponential(z)
    if z.kind != a.kind:
        return ops.real(rising), ops.imag(rising)
    falling = _exponential(-z)
    return (rising + falling) * 0.5, (rising - falling) * (-0.5j if is_circular else 0.5)


def _register(even: Any, odd: Any, ratio: Any, *, is_circular: bool) -> None:
    @implements_lapack(even)
    def cosine(A: Array) -> Value:
        return _even_and_odd(A, is_circular=is_circular)[0]

    @implements_lapack(odd)
    def sine(A: Array) -> Value:
        return _even_and_odd(A, is_circular=is_circular)[1]

    @implements_lapack(ratio)
    def tangent(A: Array) -> Value:
        return solved(*_even_and_odd(A, is_circular=is_circular))


_register(scipy.linalg.cosm, scipy.linalg.sinm, scipy.linalg.tanm, is_circular=True)
_register(scipy.linalg.coshm, scipy.linalg.sinhm, scipy.linalg.tanhm, is_circular=False)
