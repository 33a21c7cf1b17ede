"""Values whose derivatives do not follow from how they were computed."""

from __future__ import annotations

from typing import Any

from tracer.ir import Tensor, op, require


def _results(*inputs: Any, count: int) -> Any:
    return inputs[0] if count == 1 else inputs[:count]


@op("ad.custom_adjoint", _results)
def custom_adjoint(*inputs: Any, count: int) -> list[Tensor]:
    """Return the first `count` operands, as a function of the rest with a custom VJP.

    The region takes the results' gradients, then the results, and returns the rest's gradients.
    """
    *operands, back = inputs
    require(back.parameter_types == operands[:count] * 2, "a gradient for each result")
    require(back.result_types == operands[count:], "a gradient for each argument")
    return operands[:count]


@op("ad.root", lambda solution, *_: solution)
def root(solution: Tensor, *inputs: Any) -> Tensor:
    """`solution`, as a function of the other operands by `residual(solution, *operands) = 0`.

    The regions are that residual, and the products of a vector with the inverse of its Jacobian and
    with that of the transpose. Those two are never differentiated, so any solver will do.
    A complex residual must be holomorphic in the solution.
    """
    *operands, residual, solve, solve_transposed = inputs
    require(residual.parameter_types == [solution, *operands], "the solution, then the operands")
    for region in (residual, solve, solve_transposed):
        require(region.result_types == region.parameter_types[:1] == [solution], "a square system")
    return solution


@op("ad.no_rule", lambda value, *sources, what: value)
def no_rule(value: Tensor, *sources: Tensor, what: str) -> Tensor:
    """`value`, which depends on `sources` in a way that we cannot differentiate."""
    return value
