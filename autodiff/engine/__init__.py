"""Differentiation of the IR, in both modes."""
