"""What the passes need to know of the cost of ops."""

from __future__ import annotations

from tracer.ir import Node, Value
from tracer.ops import contraction, control, convolving, factorising, fourier, pointwise, sorting

COSTLY = frozenset(
    {contraction.dot_general, convolving.convolution, fourier.fft, control.loop, control.case}
    | {sorting.argsort, sorting.sort_order, factorising.solve, factorising.triangular_solve}
    | {factorising.lu, factorising.cholesky, factorising.eigh, factorising.svd, factorising.qr}
)
"""These do more work than reading their result would take."""


_SLOW_FUNCTIONS = frozenset(
    {pointwise.sin, pointwise.cos, pointwise.tan, pointwise.power, pointwise.cbrt, pointwise.erf}
    | {pointwise.log1p, pointwise.log2, pointwise.log10, pointwise.logaddexp, pointwise.erf_inv}
    | {pointwise.asin, pointwise.acos, pointwise.atan, pointwise.atan2, pointwise.asinh}
    | {pointwise.acosh, pointwise.atanh, pointwise.bessel_i0e, pointwise.bessel_i1e}
    | {pointwise.lgamma, pointwise.digamma, pointwise.polygamma, pointwise.zeta}
)
"""XLA takes 8 ns or more for an element of these, and about 3 ns to store one and read it back."""


def recomputing_cost(node: Node) -> int:
    """In the bytes that could be stored and read back in the same time."""
    return 3 * node.results[0].nbytes if node.op in _SLOW_FUNCTIONS else 0


def is_sparse(part: Value, whole: Value) -> bool:
    """Such a window is best read and written in place; a larger one fuses with its neighbours."""
    return 8 * part.size < whole.size
