"""Estimates of the work in a kernel, and of LLVM's work in optimising it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lowering.platforms.native import arithmetic
from lowering.platforms.native.boxes import FEW
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Node, Trait

TINY = 64
"""In elements. Even code that is not optimised is faster on these than XLA's kernels are."""
_MOST_LINES = 12_000
"""LLVM optimises about 5,000 in a second."""
_LINES_FOR_A_FUNCTION, _LINES_FOR_A_LOOP = 20, 100
_INLINE = ops.exp, ops.log, ops.tanh, ops.logistic, ops.sech_squared
_SCALAR_IN_XLA = ops.sin, ops.cos, ops.tan, ops.asin, ops.acos, ops.atan, ops.atan2, ops.power


def elements_of(node: Node) -> int:
    """How many it works on, or for a product how many terms it has."""
    if node.regions or not node.results:
        return 1
    if dims := node.attrs.get("dot_dimension_numbers"):
        return node.results[0].size * math.prod(
            node.operands[0].shape[i] for i in dims.lhs_contracting
        )
    if node.op.has(Trait.WRITE):
        return node.operands[1].size
    arrays = node.results if node.op.has(Trait.READ) else (*node.operands, *node.results)
    return max((x.size for x in arrays), default=0)


def is_tiny(node: Node) -> bool:
    return elements_of(node) <= TINY * (4 if "dot_dimension_numbers" in node.attrs else 1)


def is_vectorised_only_in_xla(node: Node) -> bool:
    """A kernel calls a library for each element, and so takes up to ten times as long."""
    if node.op not in arithmetic.TRANSCENDENTAL or node.op in (*_INLINE, *_SCALAR_IN_XLA):
        return False
    is_fast = node.results[0].dtype == dtypes.float32 or not node.op.has(Trait.SLOW)
    return is_fast and not is_tiny(node)


def lines_per_element(node: Node) -> int:
    return _LINES_FOR_A_FUNCTION if node.op in _INLINE else 2


def _lines(node: Node) -> int:
    each = lines_per_element(node)
    if all(y.size <= FEW for y in node.results):
        return 2 + each * min(elements_of(node), TINY)
    is_fused = any(map(node.op.has, (Trait.ELEMENTWISE, Trait.RELAYOUT, Trait.READ)))
    return 5 * each if is_fused else _LINES_FOR_A_LOOP


def is_long(nodes: Sequence[Node]) -> bool:
    return sum(map(_lines, nodes)) > _MOST_LINES


def is_worth_optimising(nodes: Sequence[Node]) -> bool:
    """Else it is compiled ten times as fast, and takes up to four times as long to run."""
    repeats = any(node.op is ops.loop for node in nodes)
    return not all(map(is_tiny, nodes)) or (repeats and not is_long(nodes))
