"""The builder in which a derivative is emitted beside the primal code."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracer.ir import Builder, Copies, Node, Region, Value, current, replay, replay_node


class Sweep(Builder):
    """Lets a rule swap a primal loop or branch for one that computes more, so it runs only once."""

    def __init__(self, parent: Builder | None = None) -> None:
        super().__init__(parent)
        self.replacements: dict[Node, Region] = {}

    def finish(self, results: Sequence[Value]) -> Region:
        region = super().finish(results)
        if not self.replacements:
            return region

        return Builder(self.parent).build(
            region.parameter_types, lambda *xs: replay(region, xs, {}, self._copy_or_replace)
        )

    def _copy_or_replace(self, node: Node, copies: Copies) -> None:
        if node in self.replacements:
            found = replay(self.replacements[node], [], copies)
            copies.update(zip(node.results, found, strict=False))
        else:
            replay_node(node, copies)


def instead_of(node: Node, emit: Callable[[], Sequence[Value]]) -> Sequence[Value]:
    """Emit code that gives the results of `node` and then more, from the inputs of `node` alone."""
    builder = current()
    start = len(builder.nodes)
    results = emit()
    if isinstance(builder, Sweep):  # a tape cannot be changed, so there the node runs twice
        builder.replacements[node] = Region((), builder.nodes[start:], results)
        del builder.nodes[start:]
    return results
