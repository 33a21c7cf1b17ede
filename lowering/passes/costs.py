"""The cost model that passes share."""

from __future__ import annotations

from tracer.ir import Node, Trait, Value

PRODUCTS_PER_ELEMENT = 32
"""How many multiplications a matrix kernel does while a reduction reads one element."""
SLICED_ELEMENT, GATHERED_ELEMENT = 2, 4
"""What it costs to pick an element and to put its adjoint back, where reading it costs 1."""


def recomputing_cost(node: Node) -> int:
    """In the bytes that could be stored and read back in the same time."""
    return 3 * node.results[0].nbytes if node.op.has(Trait.SLOW) else 0


def is_small_part(part: int, whole: int) -> bool:
    return 8 * part < whole


def is_sparse(part: Value, whole: Value) -> bool:
    """Such a window is best read and written in place; a larger one fuses with its neighbours."""
    return is_small_part(part.size, whole.size)
