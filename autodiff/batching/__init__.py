"""Batching: from a region to one that works on a stack of arguments."""

from autodiff.batching import rules
from autodiff.batching.transform import BATCHING_RULES, batch, mapped

__all__ = ["BATCHING_RULES", "batch", "mapped", "rules"]
