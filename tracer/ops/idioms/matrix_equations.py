"""Idioms for Hermitian matrix equations."""

from __future__ import annotations

from tracer.ir import Value
from tracer.ops.idioms.matrices import dagger, identity_like, inverse, matmul
from tracer.ops.matrix_functions import sylvester


def hermitian_part(a: Value) -> Value:
    return (a + dagger(a)) * 0.5


def lyapunov(a: Value, q: Value) -> Value:
    """Solve `a x + x a^H = q`."""
    return sylvester(a, dagger(a), q)


def stein(a: Value, q: Value) -> Value:
    """Solve `x = a x a^H + q`, which Cayley's transform makes a Lyapunov equation."""
    resolvent = inverse(a + identity_like(a))
    cayley = matmul(a - identity_like(a), resolvent)
    return lyapunov(cayley, matmul(resolvent, q, dagger(resolvent)) * -2)
