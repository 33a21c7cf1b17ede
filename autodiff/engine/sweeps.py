"""The builder in which the reverse sweep is emitted after the primal code."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracer.ir import Builder, Node, Pass, Region, Value, current


class _Substitute(Pass):
    def __init__(self, replacements: dict[Node, Region]) -> None:
        super().__init__()
        self._replacements = replacements

    def visit(self, node: Node) -> Sequence[Value]:
        if node not in self._replacements:
            return self.copy(node)
        return self.inline(self._replacements[node], [])[: len(node.results)]


class Sweep(Builder):
    """Lets a rule replace a primal loop or branch by one that saves residuals, to run once."""

    def __init__(self, parent: Builder | None = None) -> None:
        super().__init__(parent)
        self.replacements: dict[Node, Region] = {}

    def finish(self, results: Sequence[Value]) -> Region:
        region, substitute = super().finish(results), _Substitute(self.replacements)
        if not self.replacements:
            return region
        return Builder(self.parent).build(
            region.parameter_types, lambda *xs: substitute.inline(region, xs)
        )


def instead_of(node: Node, emit: Callable[[], Sequence[Value]]) -> Sequence[Value]:
    """Replace `node` by `emit()`, which computes its results and more from its inputs alone."""
    builder = current()
    if not isinstance(builder, Sweep):
        return emit()  # the eager tape cannot be changed, so there the node runs twice
    builder.replacements[node] = Builder(builder).build([], emit)
    return builder.replacements[node].results
