"""Tell XLA's partitioner which axes of arrays stand for those of a mesh.

Left to itself it follows an axis through a transpose. An `all_to_all` would then move nothing, and
the ops after it would gather their other operands whole.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lowering.passes.batching import placed
from lowering.passes.optimiser import optimise
from lowering.writing.spelling.registry import Verbatim
from tracer.ir import Node, Op, Pass, Region, Value

_constraint = Op("sdy.sharding_constraint", placed.type_rule, placed.evaluate, placed.traits)


class Place(Pass):
    """Keeps the hints for the axes that the inputs' `mesh` has too, and drops the others."""

    def __init__(self, mesh: Mapping[str, int]) -> None:
        super().__init__()
        self._mesh = mesh

    def visit(self, node: Node) -> Sequence[Value]:
        if node.op is not placed:
            return self.copy(node)
        (x,), axis, dimension = (
            self.copies_of(node.operands),
            node.attrs["axis"],
            node.attrs["dimension"],
        )
        if self._mesh.get(axis) != x.shape[dimension]:
            return [x]
        mesh = ", ".join(f'"{name}"={size}' for name, size in self._mesh.items())
        splits = ", ".join(f'{{"{axis}", ?}}' if i == dimension else "{?}" for i in range(x.ndim))
        sharding = Verbatim(f"#sdy.sharding<mesh<[{mesh}]>, [{splits}]>")
        return _constraint.emit(x, sharding=sharding)

    def run(self, region: Region) -> Region:
        has_hints = any(node.op is placed for node in region.walk())
        return optimise(super().run(region)) if has_hints else region
