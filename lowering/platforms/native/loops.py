"""Choose the loops that become kernels: all but those whose ops XLA would share among threads."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.platforms.native import blas, compiler
from lowering.platforms.native.kernels import outline
from tracer import ops
from tracer.ir import Node, Pass, Region, Value

_MOST_ELEMENTS, _MOST_TERMS = 2**15, 2**19


def _is_mask(node: Node) -> bool:
    """Whether it may cut the work on padded arrays short. XLA always does all of it."""
    if node.op is ops.compare:
        is_order = node.attrs["comparison_direction"] not in ("EQ", "NE")
        return is_order and node.operands[0].kind == "i" and node.results[0].size > 1
    return node.op in (ops.masked_dot, ops.strong_dot)


def _suits_one_thread(node: Node, has_masks: bool) -> bool:
    if node.regions or not node.results:
        return True
    work = compiler.elements_of(node)
    if dims := node.attrs.get("dot_dimension_numbers"):
        if min(blas.sides(node.operands[0], node.operands[1], dims)) >= blas.SHORTEST_SIDE:
            return work <= (_MOST_TERMS if node.op is ops.dot_general else _MOST_ELEMENTS)
        return has_masks or work <= _MOST_TERMS
    return has_masks or work <= _MOST_ELEMENTS


def pays(loop: Node) -> bool:
    has_masks = any(map(_is_mask, loop.walk()))
    return all(_suits_one_thread(node, has_masks) for node in loop.walk())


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
