"""Elliptic integrals, through Carlson's form, in which no slope is singular at m = 0."""

from __future__ import annotations

import functools
import math

from autodiff.engine.rules.special.slopes import slopes
from tracer import ops
from tracer.ir import Value
from tracer.ops import transcendental as host
from tracer.ops.idioms.special import parity
from tracer.ops.transcendental.quadrature import Orders

_FIRST_KIND, _SECOND_KIND = ((1, 3, 1), 0.25), ((1, 1, 3), -0.25)
"""The slope in `m` is a multiple of Carlson's integral with these exponents."""
_Kind = tuple[Orders, float]


def _in_shift(place: int, y: Value, *shifts: Value, halves: Orders) -> Value:
    raised = tuple(half + 2 * (i == place) for i, half in enumerate(halves))
    return -0.5 * halves[place] * host.carlson(*shifts, halves=raised)


def _complete(kind: _Kind, complement: Value, cosine: Value | None = None) -> Value:
    first = ops.zeros_like(complement) if cosine is None else cosine * cosine
    return kind[1] * host.carlson(first, complement, ops.full_like(first, 1), halves=kind[0])


def _delta_squared(phi: Value, m: Value) -> Value:
    sine, cosine = ops.sin(phi), ops.cos(phi)
    return cosine * cosine + (1 - m) * sine * sine


def _incomplete(kind: _Kind, phi: Value, m: Value) -> Value:
    """Each half turn adds two complete integrals. What is left must have a positive cosine."""
    turns = ops.round_even(phi / math.pi)
    overshoots = parity(turns) * ops.cos(phi) < 0
    turns += ops.select(overshoots, ops.sign(parity(turns) * ops.sin(phi)), 0)
    sine = parity(turns) * ops.sin(phi)
    whole = 2 * turns * _complete(kind, 1 - ops.select(ops.equal(turns, 0), 0, m))
    return whole + sine * sine * sine * _complete(kind, _delta_squared(phi, m), ops.cos(phi))


slopes(host.carlson, *(functools.partial(_in_shift, place) for place in range(4)))
slopes(host.ellipk, lambda y, m: _complete(_FIRST_KIND, 1 - m))
slopes(host.ellipkm1, lambda y, p: -_complete(_FIRST_KIND, p))
slopes(host.ellipe, lambda y, m: _complete(_SECOND_KIND, 1 - m))
slopes(
    host.ellipkinc,
    lambda y, phi, m: ops.rsqrt(_delta_squared(phi, m)),
    lambda y, phi, m: _incomplete(_FIRST_KIND, phi, m),
)
slopes(
    host.ellipeinc,
    lambda y, phi, m: ops.sqrt(_delta_squared(phi, m)),
    lambda y, phi, m: _incomplete(_SECOND_KIND, phi, m),
)
slopes(
    host.amplitude,
    lambda phi, u, m: ops.sqrt(_delta_squared(phi, m)),
    lambda phi, u, m: -ops.sqrt(_delta_squared(phi, m)) * _incomplete(_FIRST_KIND, phi, m),
)
