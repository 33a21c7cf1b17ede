"""A rewrite takes an op's operands and attributes, and returns a simpler value or None.

Rewrites also run before differentiation, so each must keep the derivative as well as the value.
"""

from __future__ import annotations

from lowering.passes.rule_table import RuleTable
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Builder, Expander, Ranges, Value, current

REWRITES = RuleTable()
rewrite = REWRITES.register


class Rewriter(Expander):
    """The builder in which rewrites run."""

    def __init__(self, parent: Builder | None = None) -> None:
        super().__init__(parent)
        self.ranges: Ranges = parent.ranges if isinstance(parent, Rewriter) else Ranges()


def known_ranges() -> Ranges:
    """What is known of the integers here, given the loops around."""
    builder = current()
    assert isinstance(builder, Rewriter)
    return builder.ranges


def is_all(x: Value, number: complex) -> bool:
    element = ops.uniform_element(x)
    return element is not None and bool(element == number)


def may_reassociate() -> bool:
    """Whether a rewrite of the current op may change its rounding."""
    return current().origin.settings.config.reassociate


def may_mask_products(x: Value) -> bool:
    """Whether a product with `x` may be a `masked_dot`, whose derivatives have strong zeros."""
    config = current().origin.settings.config
    return dtypes.is_inexact(x.dtype) and config.strong_zero and not config.debug_nans
