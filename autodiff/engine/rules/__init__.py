"""The derivative of each op, a file for each family. Importing one registers it."""

from autodiff.engine.rules import (
    contraction,
    convolving,
    custom,
    distributions,
    factorising,
    fourier,
    indexing,
    pointwise,
    reductions,
    shapes,
)
from autodiff.engine.rules.registry import INACTIVE, RULES, rule_for

__all__ = [
    "INACTIVE",
    "RULES",
    "contraction",
    "convolving",
    "custom",
    "distributions",
    "factorising",
    "fourier",
    "indexing",
    "pointwise",
    "reductions",
    "rule_for",
    "shapes",
]
