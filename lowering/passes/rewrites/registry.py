"""A rewrite takes an op's operands and attributes, and returns a simpler value or None.

Rewrites also run before differentiation, so each must keep the derivative as well as the value.
"""

from __future__ import annotations

from lowering.passes.rule_table import RuleTable
from tracer import ops
from tracer.ir import Value, current

REWRITES = RuleTable()
rewrite = REWRITES.register


def is_all(x: Value, number: complex) -> bool:
    element = ops.uniform_element(x)
    return element is not None and bool(element == number)


def may_reassociate() -> bool:
    """Whether a rewrite of the current op may change its rounding."""
    return current().origin.settings.config.reassociate
