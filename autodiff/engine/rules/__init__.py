"""The derivative of each op, a file for each family. Importing one registers it."""

from autodiff.engine.rules import (
    banded,
    contraction,
    convolving,
    custom,
    eigenproblems,
    exchanges,
    factorising,
    fourier,
    indexing,
    matrix_functions,
    pointwise,
    reductions,
    shapes,
    special,
)
from autodiff.engine.rules.registry import INACTIVE, RULES, rule_for

__all__ = [
    "INACTIVE",
    "RULES",
    "banded",
    "contraction",
    "convolving",
    "custom",
    "eigenproblems",
    "exchanges",
    "factorising",
    "fourier",
    "indexing",
    "matrix_functions",
    "pointwise",
    "reductions",
    "rule_for",
    "shapes",
    "special",
]
