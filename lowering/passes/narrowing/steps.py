"""The chain of ops that computes a part of an array."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from lowering.passes import costs
from lowering.passes.narrowing.parts import Index, Part
from lowering.passes.narrowing.rules import Rule, rule_for
from tracer import ops
from tracer.ir import Node, Trait, Value, current
from tracer.ops import Labels, Term

Piece = tuple[Value, Part]


class Step(NamedTuple):
    """One node, computing only a part of its result."""

    node: Node
    part: Part
    rule: Rule
    labels: Sequence[Labels]
    needs: Sequence[Piece]
    """A part of each operand."""

    @classmethod
    def of(cls, node: Node, part: Part) -> Step | None:
        if (rule := rule_for(node)) is None:
            return None
        labels, picked = rule.labels(node), {axis for axis, pick in enumerate(part.picks) if pick}
        pairs = list(zip(node.operands, labels, strict=True))
        found = {pair for x, axes in pairs for pair in zip(axes, x.shape, strict=True)}
        for axis in picked:
            is_new = node.op is ops.broadcast_in_dim and axis not in labels[0]
            if not is_new and (axis, part.shape[axis]) not in found:
                return None
        return cls(node, part, rule, labels, [(x, part.of_operand(x, axes)) for x, axes in pairs])

    def emit(self, *operands: Value) -> Value:
        triples = zip(operands, self.needs, self.labels, strict=True)
        terms = [Term(x, list(part.labelled_sizes(axes))) for x, (_, part), axes in triples]
        builder = current()
        outer, builder.origin = builder.origin, self.node.origin
        try:
            return self.rule.emit(self.node, terms, self.part.labelled_sizes())
        finally:
            builder.origin = outer

    @property
    def cost(self) -> float:
        """In elements that are read or written in order, as if each operand had to be copied."""
        parts = [self.part, *(part for _, part in self.needs)]
        total: float = sum(part.size * _cost_of_an_element(part) for part in parts)
        if self.node.op.has(Trait.COSTLY):
            pairs = zip(parts[1:], self.labels, strict=True)
            sizes = {k: n for part, axes in pairs for k, n in part.labelled_sizes(axes).items()}
            total += math.prod(sizes.values()) / costs.PRODUCTS_PER_ELEMENT
        return total


def _cost_of_an_element(part: Part) -> int:
    if any(isinstance(pick, Index) and pick.value is not None for pick in part.picks):
        return costs.GATHERED_ELEMENT
    return 1 if part.is_whole else costs.SLICED_ELEMENT


def whole_cost(node: Node) -> float:
    step = Step.of(node, Part.whole(node.results[0]))
    return step.cost if step else 0


def steps_to(pieces: Sequence[Piece], through: Container[Node]) -> dict[Piece, Step | None]:
    """How to get `pieces`, each step after those that it needs. None means by a read."""
    found: dict[Piece, Step | None] = {}
    pending = list(pieces)
    while pending:
        x, part = pending[-1]
        step = Step.of(x.producer, part) if x.producer and x.producer in through else None
        if missing := [piece for piece in (step.needs if step else ()) if piece not in found]:
            pending += missing
        else:
            found.setdefault(pending.pop(), step)
    return found


def computed(
    pieces: Sequence[Piece], through: Container[Node], read: Callable[[Part, Value], Value]
) -> dict[Piece, Value]:
    """Emit `pieces`. `read` gives the parts of the arrays at which the chain ends."""
    values: dict[Piece, Value] = {}
    for (x, part), step in steps_to(pieces, through).items():
        values[x, part] = step.emit(*map(values.__getitem__, step.needs)) if step else read(part, x)
    return values
