"""Polynomials as arrays of coefficients, the highest power first, and as `np.poly1d`.

NumPy trims leading coefficients that are zero. A traced one stays, since it has a derivative.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tracer.arrays.conversion import as_array, as_value, result_type
from tracer.arrays.traced import Traced
from tracer.frontend.numpy.complexes import holds_for_certain, quietly_computed
from tracer.frontend.registry import (
    Array,
    Raw,
    Returns,
    implements,
    implements_exactly,
    implements_method,
)
from tracer.recording.trace import current_scope, lacks_values, raise_if


def _without_zeros_in_front(p: Traced) -> Traced:
    used = np.flatnonzero(quietly_computed(p != 0, "the degree of a polynomial"))
    trimmed: Traced = p[int(used[0]) if used.size else -1 :]
    return trimmed


def _written_zeros(items: Any) -> int:
    """How many items at the start of a list are plain zeros, which have no derivative."""
    items = items if type(items) in (list, tuple) else ()
    return next((i for i, x in enumerate(items) if type(x) not in (int, float) or x), 0)


def _coefficients(p: Any) -> Array:
    return _vector(p)[zeros:] if (zeros := _written_zeros(p)) else _vector(p)


def trimmed(p: Traced) -> Traced:
    """Without its leading zeros, if that can lose no derivative."""
    can_trim = p.is_known or not (lacks_values() or p.carries_derivative)
    return _without_zeros_in_front(p) if can_trim and p.size else p


def of_true_degree(p: Traced) -> Traced:
    """For what divides by the leading coefficient."""
    if p.is_known or current_scope().trace.has_all_values:
        return _without_zeros_in_front(p)
    if p.size > 1:
        cause = "under `compile` and `vmap`, the leading coefficient must not be zero; leave it out"
        raise_if(as_value(p[0] == 0), ValueError, cause)
    return p


@implements_method(np.poly1d, "__init__")
def initialise(self: Raw, c_or_r: Raw, r: bool = False, variable: str | None = None) -> None:
    coefficients: Array
    if isinstance(c_or_r, np.poly1d):
        coefficients, variable = c_or_r.coeffs, variable or c_or_r.variable
    else:
        coefficients = _coefficients(poly(as_array(c_or_r)) if r else c_or_r)
        if coefficients.ndim > 1:
            raise ValueError("Polynomial must be 1d only.")
        coefficients = (
            trimmed(coefficients) if coefficients.size else np.zeros(1, coefficients.dtype)
        )
    self._coeffs, self._variable = coefficients, "x" if variable is None else variable


def trace_operators(cls: type) -> None:
    """Python calls these itself. Declining has them traced like any method of a library."""
    arithmetic = "add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow"
    names = [f"__{side}{name}__" for name in (*arithmetic, "neg", "eq") for side in ("", "r")]

    @implements_method(cls, *filter(vars(cls).__contains__, names))
    def operate(*operands: Raw) -> Any:
        return NotImplemented


trace_operators(np.poly1d)


def _like(given: tuple[Any, ...], coefficients: Array) -> Any:
    """A `poly1d` if any of the arguments was one."""
    if not any(isinstance(x, np.poly1d) for x in given):
        return coefficients
    initialise(result := np.poly1d(0), coefficients)
    return result


def _vector(p: Any) -> Array:
    return np.atleast_1d(as_array(p))


@implements(np.polyval)
def polyval(p: Array, x: Raw) -> Any:
    if isinstance(x, np.poly1d):
        inner = _vector(x)
        composed = functools.reduce(lambda y, c: polyadd(np.convolve(y, inner), c), p[1:], p[:1])
        return _like((x,), composed)
    x = as_array(x)
    total = np.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


@implements(np.vander, returns=Returns.NEW_ANY_ORDER)
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    count = len(x) if N is None else N
    columns = [np.ones(len(x), result_type(x, np.int64(0)))]
    while len(columns) < count:
        columns.append(columns[-1] * x)
    powers = as_array(np.stack(columns, 1))[:, :count]
    return powers if increasing else powers[:, ::-1]


@implements(np.polyder)
def polyder(p: Raw, m: int = 1) -> Any:
    np.polyder([1], m)  # for NumPy's own errors
    c = as_array(p)
    for _ in range(int(m)):
        c = c[:-1] * np.arange(len(c) - 1, 0, -1)
    return _like((p,), c)


@implements(np.polyint)
def polyint(p: Raw, m: int = 1, k: Array = None) -> Any:
    np.polyint([1], m, None if k is None else np.zeros(k.shape))  # for NumPy's own errors
    c: Array = as_array(p)
    for constant in np.resize(0.0 if k is None else k, int(m)):
        c = np.append(c / np.arange(len(c), 0, -1), constant)
    return _like((p,), c)


def _aligned(*polynomials: Any) -> list[Array]:
    arrays = list(map(_vector, polynomials))
    length = max(map(len, arrays))
    return [np.pad(p, [(length - len(p), 0), *[(0, 0)] * (p.ndim - 1)]) for p in arrays]


@implements(np.polyadd)
def polyadd(a1: Raw, a2: Raw) -> Any:
    return _like((a1, a2), np.add(*_aligned(a1, a2)))


@implements(np.polysub)
def polysub(a1: Raw, a2: Raw) -> Any:
    return _like((a1, a2), np.subtract(*_aligned(a1, a2)))


@implements(np.polymul)
def polymul(a1: Raw, a2: Raw) -> Any:
    return _like((a1, a2), np.convolve(trimmed(_coefficients(a1)), trimmed(_coefficients(a2))))


@implements(np.polydiv)
def polydiv(u: Raw, v: Raw) -> tuple[Any, Any]:
    rest, divisor = _vector(u) + 0.0, _vector(v) + 0.0
    rest, digits = rest.astype(result_type(rest, divisor)), []
    while len(rest) >= len(divisor):
        digits.append(rest[0] / divisor[0])
        rest = rest[1:] - np.pad(digits[-1] * divisor[1:], (0, len(rest) - len(divisor)))
    zero = np.zeros(1, rest.dtype)
    return _like((u, v), np.stack(digits) if digits else zero), _like(
        (u, v), rest if len(rest) else zero
    )


def _characteristic(matrix: Array) -> Array:
    """By Berkowitz's recurrence, which never divides, and so is smooth at repeated eigenvalues."""
    p = np.ones(1, matrix.dtype)
    for k in range(len(matrix)):
        terms, column = [np.ones((), matrix.dtype), -matrix[k, k]], matrix[:k, k]
        for _ in range(k):
            terms.append(-matrix[k, :k] @ column)
            column = matrix[:k, :k] @ column
        p = np.convolve(np.stack(terms), p)[: k + 2]
    return p


@implements_exactly(np.poly)
def poly(seq_of_zeros: Array) -> Any:
    zeros = np.atleast_1d(seq_of_zeros)
    np.poly(np.zeros(zeros.shape))  # for NumPy's own errors
    zeros = zeros.astype(np.mintypecode(zeros.dtype.char))
    if zeros.ndim == 2:
        return _characteristic(zeros)
    if not zeros.size:
        return 1.0
    p = np.ones(1, zeros.dtype)
    for zero in zeros:
        p = np.pad(p, (0, 1)) - zero * np.pad(p, (1, 0))
    is_real = zeros.dtype.kind == "c" and holds_for_certain(
        np.sort(zeros) == np.sort(zeros.conj()), "the dtype of `np.poly`"
    )
    return p.real.copy() if is_real else p


def real_if_known(found: Array, p: Array) -> Array:
    """The roots of a real polynomial have a real dtype if they all lie on the real line."""
    is_real = p.dtype.kind != "c" and holds_for_certain(found.imag == 0, "the dtype of the roots")
    return found.real if is_real else found


@implements(np.roots, on_host=True)
def roots(p: Raw) -> Array:
    if type(p) in (list, tuple) and (zeros := _written_zeros(p[::-1])):
        return np.pad(as_array(roots(p[:-zeros])), (0, zeros))  # a repeated root has no derivative
    if (p := _coefficients(p)).ndim > 1:
        raise ValueError("Input must be a rank-1 array.")
    if len(p := of_true_degree(p)) < 2:
        return np.array([])
    top = -p[1:] / p[0]
    companion = np.vstack([top, np.eye(len(top) - 1, len(top), dtype=top.dtype)])
    # NumPy takes off trailing zeros, which would lose their derivative. With their columns first,
    # LAPACK takes them off itself, and finds the other roots in NumPy's order.
    ranks, shift = np.arange(len(top)), np.sum(np.cumsum(p[::-1] != 0) == 0)
    for axis in (0, 1):
        companion = np.take(companion, ranks - shift, axis, mode="wrap")
    return real_if_known(np.take(np.linalg.eigvals(companion), ranks + shift, mode="wrap"), p)
