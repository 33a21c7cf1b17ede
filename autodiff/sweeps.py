"""The builder in which a derivative is emitted beside the primal code."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracer.ir import Builder, Node, Region, Value, current, replay
from tracer.ir.builder import replay_node


class Sweep(Builder):
    """Lets a rule swap a primal loop or branch for one that computes more, so it runs only once."""

    def __init__(self, parent: Builder | None = None) -> None:
        super().__init__(parent)
        self.replacements: dict[Node, Region] = {}

    def finish(self, results: Sequence[Value]) -> Region:
        region = super().finish(results)
        if not self.replacements:
            return region

        def body(*arguments: Value) -> list[Value]:
            copies = dict(zip(region.parameters, arguments, strict=True))
            for node in region.nodes:
                if node in self.replacements:
                    found = replay(self.replacements[node], [], copies)
                    copies.update(zip(node.results, found, strict=False))
                else:
                    replay_node(current(), node, copies)
            return [copies.get(value, value) for value in results]

        return Builder(self.parent).build(region.parameter_types, body)


def instead_of(node: Node, emit: Callable[[], Sequence[Value]]) -> Sequence[Value]:
    """Emit code that gives the results of `node` and then more, from the inputs of `node` alone."""
    builder = current()
    start = len(builder.nodes)
    results = emit()
    if isinstance(builder, Sweep):  # a tape cannot be changed, so there the node runs twice
        builder.replacements[node] = Region((), builder.nodes[start:], results)
        del builder.nodes[start:]
    return results
