"""`scipy.linalg`, a file for each family. `overwrite_*` only permits a write, so it is ignored.

So is the choice of a LAPACK driver. Every function takes stacks of matrices.
"""

from tracer.frontend.scipy.linalg import (
    banded,
    decompositions,
    eigenproblems,
    equations,
    exponential,
    powers,
    solvers,
    structured,
)

__all__ = [
    "banded",
    "decompositions",
    "eigenproblems",
    "equations",
    "exponential",
    "powers",
    "solvers",
    "structured",
]
