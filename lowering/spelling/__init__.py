"""Our own ops in plain StableHLO, a file for each family. Importing one registers it."""

from lowering.spelling import convolving, factorising, indexing, pointwise, reductions
from lowering.spelling.registry import SPELLINGS

__all__ = ["SPELLINGS", "convolving", "factorising", "indexing", "pointwise", "reductions"]
