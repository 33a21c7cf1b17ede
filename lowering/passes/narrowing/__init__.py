"""Compute only the part of an array that is read, by moving the read above what produces it."""

from lowering.passes.narrowing.parts import Index, Part, Span
from lowering.passes.narrowing.planning import candidate_reads, narrowed_nodes, planned
from lowering.passes.narrowing.rules import rule_for
from lowering.passes.narrowing.steps import Piece, computed, steps_to

__all__ = [
    "Index",
    "Part",
    "Piece",
    "Span",
    "candidate_reads",
    "computed",
    "narrowed_nodes",
    "planned",
    "rule_for",
    "steps_to",
]
