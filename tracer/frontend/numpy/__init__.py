"""NumPy's functions in terms of the IR, a file for each family. Importing one registers it."""

from tracer.frontend.numpy import (
    calculus,
    creation,
    fourier,
    indexing,
    joining,
    linalg,
    pointwise,
    polynomials,
    products,
    rearranging,
    reductions,
    reshaping,
    selecting,
    sorting,
    statistics,
    ufuncs,
)

__all__ = [
    "calculus",
    "creation",
    "fourier",
    "indexing",
    "joining",
    "linalg",
    "pointwise",
    "polynomials",
    "products",
    "rearranging",
    "reductions",
    "reshaping",
    "selecting",
    "sorting",
    "statistics",
    "ufuncs",
]
