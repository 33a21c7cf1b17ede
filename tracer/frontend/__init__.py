"""NumPy's functions in terms of the IR, a file for each family. Importing one registers it."""

from tracer.frontend import (
    creation,
    indexing,
    joining,
    pointwise,
    products,
    python_math,
    reductions,
    reshaping,
    ufuncs,
)

__all__ = [
    "creation",
    "indexing",
    "joining",
    "pointwise",
    "products",
    "python_math",
    "reductions",
    "reshaping",
    "ufuncs",
]
