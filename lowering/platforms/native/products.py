"""Choose the products that go to BLAS, whose kernels for doubles and complex numbers beat XLA's."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from lowering import disk, xla
from lowering.platforms.native import blas
from lowering.platforms.native.kernels import kernel
from lowering.writing.spelling.registry import raw_op
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Builder, Peephole, Value, current

FEWEST_TERMS = 2**20 if disk.CORES == 1 or xla.JAX_VERSION < (0, 12) else 2**27
"""OpenBLAS's threads spin after a product, and slow XLA's. From 0.12, XLA's own product is good
enough that a short one loses by that."""


def _by_blas(
    lhs: Value, rhs: Value, *, dot_dimension_numbers: ops.DotDimensions, **_: Any
) -> Value | None:
    dims = dot_dimension_numbers
    if lhs.dtype == dtypes.float32 or not blas.suits(lhs, rhs, dims):
        return None
    if math.prod(blas.sides(lhs, rhs, dims)) * (4 if lhs.kind == "c" else 1) < FEWEST_TERMS:
        return None
    body = Builder(current()).build(
        [lhs.type, rhs.type], lambda a, b: ops.dot_general.emit(a, b, dot_dimension_numbers=dims)
    )
    return kernel.emit(lhs, rhs, regions=(body,), aliases=(), tasks=None)[0]


class OutlineProducts(Peephole):
    """It works on spelled products, which include the fast paths of the masked ones."""

    rules: ClassVar = {raw_op(ops.dot_general.name): _by_blas}
