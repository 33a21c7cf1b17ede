"""Choose long stretches of tiny ops, as unrolled Python leaves, which XLA is slow to compile."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.platforms.native import compiler, effort
from lowering.platforms.native.boxes import FEW
from lowering.platforms.native.clustering import OutlineClusters
from lowering.platforms.native.kernels import outline
from tracer import ops
from tracer.ir import Node, Region, Value

FEWEST_OPS = 150


class OutlineStretches(OutlineClusters):
    def kind_of(self, node: Node) -> int:
        nodes = list(node.walk())  # XLA may take minutes over a nest of branches
        if any(x.op is ops.loop or not compiler.can_compile(x) for x in nodes):
            return 0
        # An inner region may run many times, so there run time matters more than compile time.
        is_inner = any(y.scope and y.scope.parent for y in node.results)
        most = FEW if is_inner else effort.TINY
        return all(effort.is_tiny(x) and all(y.size <= most for y in x.results) for x in nodes)

    def pays(self, nodes: Sequence[Node]) -> bool:
        return sum(1 for node in nodes for _ in node.walk()) >= FEWEST_OPS

    def emit_kernel(self, body: Region) -> Sequence[Value]:
        return outline(self, body.nodes, body.results)
