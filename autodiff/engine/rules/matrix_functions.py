"""Adjoints of matrix functions and equations. None divides by a gap between eigenvalues."""

from __future__ import annotations

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules.factorising import gradient_formula
from autodiff.engine.rules.registry import general
from tracer import ops
from tracer.ir import Value
from tracer.ops import dagger, flipped, matmul


@general(ops.matrix_power)
def matrix_power(adjoints: Adjoints, d: Value, *values: Value, logarithms: int) -> None:
    """`trace(d.T L(a; e, ...))` is a derivative of a trace, so symmetric in `d.T, e, ...`."""
    a, exponent, *directions = values[3:]

    def along(*others: Value, logarithms: int = logarithms) -> Value:
        return ops.matrix_power.emit(a, exponent, *others, logarithms=logarithms)[0]

    if adjoints.wants(a):
        adjoints.add(a, ops.cast(flipped(along(*directions, flipped(d))), a.dtype))
    if adjoints.wants(exponent):
        terms = ops.strong_multiply(d, along(*directions, logarithms=logarithms + 1))
        total = ops.reduce_sum(terms, dimensions=(d.ndim - 2, d.ndim - 1))
        adjoints.add(exponent, ops.cast(total, exponent.dtype))
    for i, e in enumerate(directions):
        if adjoints.wants(e):
            adjoints.add(e, flipped(along(*directions[:i], *directions[i + 1 :], flipped(d))))


@gradient_formula(ops.polar_factor)
def polar_factor(g: Value, u: Value, a: Value) -> Value:
    stretch, inside = ops.hermitian_part(matmul(dagger(u), a)), matmul(dagger(u), g)
    spin = ops.lyapunov(stretch, inside - dagger(inside))
    # It is skew already, but for rounding, which a zero singular value would magnify.
    gradient = matmul(u, spin - ops.hermitian_part(spin))
    if a.shape[-2] > a.shape[-1]:
        gradient += matmul(g - matmul(u, inside), ops.inverse(stretch))
    return gradient


@general(ops.sylvester)
def sylvester(adjoints: Adjoints, d: Value, x: Value, a: Value, b: Value, c: Value) -> None:
    dc = ops.sylvester(flipped(a), flipped(b), d)
    adjoints.add(a, -matmul(dc, flipped(x)))
    adjoints.add(b, -matmul(flipped(x), dc))
    adjoints.add(c, dc)


@general(ops.riccati)
def riccati(adjoints: Adjoints, d: Value, x: Value, *operands: Value, **form: bool) -> None:
    """The gain is optimal, so to first order `x` solves the closed loop's Lyapunov equation."""
    (a, b, _, r, s), g = operands, ops.hermitian_part(ops.conjugate(d))
    is_discrete, coupling = form["discrete"], matmul(dagger(b), x)
    if is_discrete:
        r, coupling = r + matmul(coupling, b), matmul(coupling, a)
    gain = matmul(ops.inverse(r), coupling + dagger(s))
    closed = a - matmul(b, gain)
    gq = ops.stein(closed, g) if is_discrete else ops.lyapunov(closed, -g)
    ga = matmul(x, matmul(closed, gq) if is_discrete else gq) * 2
    through_gain = matmul(gq, dagger(gain))
    gradients = ga, -matmul(ga, dagger(gain)), gq, matmul(gain, through_gain), through_gain * -2
    for operand, gradient in zip(operands, gradients, strict=True):
        adjoints.add(operand, ops.conjugate(gradient))
