"""A value with a derivative that the user supplied."""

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


@op("ad.no_rule", lambda value, *sources, what: value)
def no_rule(value: Tensor, *sources: Tensor, what: str) -> Tensor:
    """`value`, which depends on `sources` in a way that we cannot differentiate."""
    return value
