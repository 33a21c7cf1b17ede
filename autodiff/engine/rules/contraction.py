"""The adjoint of the general matrix product."""

from __future__ import annotations

from typing import Any

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules.registry import bilinear
from tracer import ops
from tracer.ir import Attributes, Axes, Value
from tracer.ops import DotDimensions


@bilinear(ops.dot_general)
def contract_with_the_other(
    adjoints: Adjoints,
    d: Value,
    lhs: Value,
    rhs: Value,
    *,
    dot_dimension_numbers: DotDimensions,
    **numerics: Any,
) -> None:
    """The adjoint products inherit the origin of the primal one, and so its precision."""
    dims = dot_dimension_numbers
    first_free, first_right = len(dims.lhs_batching), lhs.ndim - len(dims.lhs_contracting)
    if adjoints.wants(lhs):
        adjoints.add(lhs, _adjoint(d, tuple(range(first_right, d.ndim)), lhs, rhs, dims, numerics))
    if adjoints.wants(rhs):
        adjoints.add(
            rhs,
            _adjoint(d, tuple(range(first_free, first_right)), rhs, lhs, dims.swapped(), numerics),
        )


def _adjoint(
    d: Value, from_other: Axes, x: Value, other: Value, dims: DotDimensions, numerics: Attributes
) -> Value:
    """The adjoint of `x`, the left side of `dims`. `from_other` are `other`'s free axes in `d`."""
    batch = tuple(range(len(dims.lhs_batching)))
    pairing = DotDimensions(from_other, dims.rhs_free(other.ndim), batch, dims.rhs_batching)
    # The axes of `x` that are left over from `d`, and from `other` in its own order.
    free = dims.lhs_free(x.ndim)
    contracted = [
        axis for _, axis in sorted(zip(dims.rhs_contracting, dims.lhs_contracting, strict=True))
    ]
    # Put the operands in the order that needs no transposed copy, if either does.
    if free and contracted and contracted[0] < free[0]:
        product = ops.dot_general(other, d, dot_dimension_numbers=pairing.swapped(), **numerics)
        axes = (*dims.lhs_batching, *contracted, *free)
    else:
        product = ops.dot_general(d, other, dot_dimension_numbers=pairing, **numerics)
        axes = (*dims.lhs_batching, *free, *contracted)
    return ops.transposed(product, ops.inverse_permutation(axes))
