"""NumPy's functions on bounded arrays, a file for each family. Importing one registers it."""

from tracer.frontend.bounded import (
    creation,
    elementwise,
    indexing,
    joining,
    linalg,
    rearranging,
    reductions,
    reshaping,
    selecting,
    sorting,
)

__all__ = [
    "creation",
    "elementwise",
    "indexing",
    "joining",
    "linalg",
    "rearranging",
    "reductions",
    "reshaping",
    "selecting",
    "sorting",
]
