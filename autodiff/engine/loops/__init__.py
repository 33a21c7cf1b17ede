"""Adjoints of loops and branches. Importing this registers their rules."""

from autodiff.engine.loops import branch_rule, loop_rule

__all__ = ["branch_rule", "loop_rule"]
