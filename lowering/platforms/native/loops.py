"""Choose the loops that become kernels: those in which XLA would mostly be starting its own."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.platforms.native import compiler
from lowering.platforms.native.kernels import outline
from tracer import ops
from tracer.ir import Node, Pass, Region, Value


def pays(loop: Node) -> bool:
    import os
    return not os.environ.get("NONATIVE")


def _is_chosen(node: Node) -> bool:
    return node.op is ops.loop and all(map(compiler.can_compile, node.walk())) and pays(node)


class OutlineLoops(Pass):
    def run(self, region: Region) -> Region:
        has_loops = any(node.op is ops.loop for node in region.walk())
        return super().run(region).without_dead_code() if has_loops else region

    def visit(self, node: Node) -> Sequence[Value]:
        if _is_chosen(node):
            return outline(self, [node], node.results, node.operands)
        return self.copy(node)
