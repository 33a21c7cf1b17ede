"""Choose the loops that become kernels: all but those whose ops XLA would share among threads."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.platforms.native import blas, compiler, effort
from lowering.platforms.native.boxes import FEW
from lowering.platforms.native.kernels import outline
from tracer import ops
from tracer.ir import Node, Pass, Region, Trait, Value

_MOST_ELEMENTS = 2**15
_MOST_TERMS = 2**18
"""Above this OpenBLAS also wakes its own threads."""


def _is_mask(node: Node) -> bool:
    """Whether it may cut the work on padded arrays short. XLA always does all of it."""
    if node.op is ops.compare:
        is_order = node.attrs["comparison_direction"] not in ("EQ", "NE")
        return is_order and node.operands[0].kind == "i" and node.results[0].size > 1
    return node.op in (ops.masked_dot, ops.strong_dot)


def _suits_one_thread(node: Node, has_masks: bool) -> bool:
    work = effort.elements_of(node)
    if dims := node.attrs.get("dot_dimension_numbers"):
        if blas.is_of_matrices(node.operands[0], node.operands[1], dims):
            return work <= (_MOST_TERMS if node.op is ops.dot_general else _MOST_ELEMENTS)
        return has_masks or work <= _MOST_TERMS
    return has_masks or work <= _MOST_ELEMENTS


def pays(loop: Node) -> bool:
    nodes = list(loop.walk())
    if effort.is_long(nodes):  # XLA optimises such a body in less time
        computed = (node for node in nodes if not (node.regions or node.op.has(Trait.WRITE)))
        are_in_registers = all(y.size <= FEW for node in computed for y in node.results)
        return are_in_registers and all(map(effort.is_tiny, nodes))
    if any(map(effort.is_vectorised_only_in_xla, nodes)):
        return False
    has_masks = any(map(_is_mask, nodes))
    return all(_suits_one_thread(node, has_masks) for node in nodes)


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
