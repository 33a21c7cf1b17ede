"""Derivatives of loops and branches. Importing this registers their rules."""

from autodiff.loops import branch_rule, loop_rule

__all__ = ["branch_rule", "loop_rule"]
