"""Giving a value its derivative by other means than how it was computed."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from tracer.base import dtypes
from tracer.ir import Region, Value, build_region, replay
from tracer.ops.checks import Failure, check
from tracer.ops.constants import full_like, integer
from tracer.ops.custom import custom_adjoint, root
from tracer.ops.idioms.arranging import broadcast_to
from tracer.ops.idioms.common import any_true, cast, not_equal
from tracer.ops.pointwise import select, stop_gradient, strong_multiply
from tracer.ops.reductions import reduce_sum


def _with_adjoint(
    value: Value, sources: Sequence[Value], adjoint: Callable[[Value], list[Value]]
) -> Value:
    back = build_region([value.type] * 2, lambda d, y: adjoint(d))
    return custom_adjoint.emit(stop_gradient(value), *sources, regions=(back,), count=1)[0]


def with_slopes_of(surrogate: Value, value: Value) -> Value:
    """`value`, differentiated as `surrogate`, which equals it but for small errors."""
    return _with_adjoint(value, [surrogate], lambda d: [d])


def without_slopes_if(
    failed: Value, x: Value, failure: Failure, others: Sequence[Value] = ()
) -> Value:
    """`x`. If it has `failed`, a derivative that passes through it raises, or else is NaN.

    It is NaN in forward mode, which cannot know whether the tangent will be used. A failed `x` also
    depends on the `others`, though no derivative leads there.
    """

    def adjoint(d: Value) -> list[Value]:
        flags = broadcast_to(failed, d.shape)
        check.emit(any_true(flags & not_equal(d, 0)), integer(0), failure=failure)
        own, spoilt = (strong_multiply(d, select(flags, math.nan, full_like(d, k))) for k in (1, 0))
        total = reduce_sum(spoilt, dimensions=tuple(range(d.ndim)))
        return [own, *(broadcast_to(cast(total, y.dtype), y.shape) for y in others)]

    return _with_adjoint(x, [x, *others], adjoint)


def inexact_captures(region: Region) -> list[Value]:
    return [x for x in region.captures if dtypes.is_inexact(x.dtype)]


def _without_derivatives(region: Region) -> Region:
    held = {x: stop_gradient(x) for x in inexact_captures(region)}
    return build_region(region.parameter_types, lambda *xs: replay(region, xs, held))


def as_root(
    solution: Value, residual: Callable[[Value], Value], solve: Callable[[Value, bool], Value]
) -> Value:
    """`solution`, with the derivatives that `residual(solution) = 0` implies, to any order.

    `solve(v, is_transposed)` solves a system with the Jacobian there. It is not differentiated.
    """
    equation = build_region([solution.type], lambda z: [residual(z)]).only_for_results()
    operands = inexact_captures(equation)
    closed = build_region(
        [x.type for x in (solution, *operands)],
        lambda z, *own: replay(equation, [z], dict(zip(operands, own, strict=True))),
    )
    solvers = (
        build_region([solution.type], functools.partial(lambda way, v: [solve(v, way)], way))
        for way in (False, True)
    )
    regions = closed, *map(_without_derivatives, solvers)
    return root.emit(stop_gradient(solution), *operands, regions=regions)[0]
