"""Our own ops in plain StableHLO, a file for each family. Importing one registers it."""

from lowering.writing.spelling import (
    factorising,
    indexing,
    pointwise,
    products,
    quantiles,
    reductions,
)
from lowering.writing.spelling.registry import SPELLINGS

__all__ = [
    "SPELLINGS",
    "factorising",
    "indexing",
    "pointwise",
    "products",
    "quantiles",
    "reductions",
]
