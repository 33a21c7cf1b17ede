"""Batching: from a region to one that works on a stack of arguments."""

from lowering.passes.batching import control, host, rules
from lowering.passes.batching.exchanges import collect, distribute, in_step, placed
from lowering.passes.batching.transform import BATCHING_RULES, CONTROL_RULES, batch, mapped

__all__ = [
    "BATCHING_RULES",
    "CONTROL_RULES",
    "batch",
    "collect",
    "control",
    "distribute",
    "host",
    "in_step",
    "mapped",
    "placed",
    "rules",
]
