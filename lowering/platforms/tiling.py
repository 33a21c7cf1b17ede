"""In a loop, add a masked term to a matrix only in the tiles that its masks leave.

The trailing block of a factorisation is padded to the whole matrix. A pass over all of that does
several times the work, and evicts from the cache what the next step reads.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lowering.passes.rewrites.registry import is_all
from tracer import ops
from tracer.ir import Node, Pass, Region, Shape, Trait, Value

_SHORTEST_SIDE = 256
_TILES_ALONG_A_SIDE = 5


def _is_outer_product(node: Node) -> bool:
    dims = node.attrs.get("dot_dimension_numbers")
    return dims == ops.DotDimensions((), ()) and [x.ndim for x in node.operands] == [1, 1]


def _is_spread(node: Node) -> bool:
    """Whether it broadcasts a number, or a whole row or column."""
    if node.op is not ops.broadcast_in_dim:
        return False
    (x,), (y,) = node.operands, node.results
    return x.ndim < 2 and x.shape == tuple(y.shape[i] for i in node.attrs["broadcast_dimensions"])


def _masks(term: Value) -> tuple[list[Value], list[Value]]:
    """Vectors for the rows and for the columns. Where one is false or zero, so is `term`."""
    found: tuple[list[Value], list[Value]] = [], []
    pending = [term]
    while pending:
        match node := pending.pop().producer:
            case Node(ops.select, [mask, x, other]) if is_all(other, 0):
                pending += mask, x
            case Node(ops.negate, [x]):
                pending.append(x)
            case Node(ops.bit_and, masks):
                pending += masks
            case Node(_, [x], {"broadcast_dimensions": [axis]}) if _is_spread(node):
                found[axis].append(x)
            case Node(ops.strong_dot, [u, v]) if _is_outer_product(node):
                # Only a factor that has been masked is likely to have zeros.
                if any(x.producer and x.producer.op is ops.select for x in (u, v)):
                    found[0].append(u)
                    found[1].append(v)
    return found


def _is_masked_update(node: Node) -> bool:
    if node.op not in (ops.add, ops.subtract):
        return False
    x, term = node.operands
    return x.ndim == 2 and min(x.shape) >= _SHORTEST_SIDE and all(_masks(term))


class _Side(NamedTuple):
    """What the masks leave of an axis: so many `tiles` of one `size`, from position `first`."""

    length: int
    size: int
    first: Value
    tiles: Value

    @classmethod
    def of(cls, masks: Sequence[Value]) -> _Side:
        (length,), at = masks[0].shape, ops.positions(masks[0].shape, 0)
        present = functools.reduce(
            ops.bit_and, (ops.not_equal(x, ops.zeros_like(x)) for x in masks)
        )
        first = ops.reduce_min(ops.select(present, at, length), dimensions=(0,))
        end = ops.reduce_max(ops.select(present, at + 1, 0), dimensions=(0,))
        size = -(-length // _TILES_ALONG_A_SIDE)
        return cls(length, size, first, (ops.maximum(end - first, 0) + (size - 1)) / size)

    def tile(self, number: Value) -> tuple[Value, Value]:
        """Where it starts, and which positions are its own: the last may have to start early."""
        wanted = self.first + number * self.size
        start, at = ops.minimum(wanted, self.length - self.size), ops.positions((self.size,), 0)
        return start, at >= ops.broadcast_to(wanted - start, at.shape)


class _Tile(Pass):
    """Emits one tile of each matrix. `whole` is the pass that copies the program around it."""

    def __init__(self, whole: Pass, corner: Sequence[Value], shape: Shape) -> None:
        super().__init__()
        self._whole, self._corner, self._shape = whole, corner, shape

    def part(self, x: Value, axes: Sequence[int] = (0, 1)) -> Value:
        """What lies in the tile of a value that spans `axes`."""
        if x in self.copies:
            return self.copies[x]
        shape, starts = tuple(self._shape[i] for i in axes), (self._corner[i] for i in axes)
        if (element := ops.uniform_element(x)) is not None:
            return ops.full(shape, element, x.dtype)
        (x,) = self._whole.copies_of([x])
        return ops.dynamic_slice(x, *starts, slice_sizes=shape) if axes else x

    def visit(self, node: Node) -> Sequence[Value]:
        if node.op is ops.broadcast_in_dim:
            x = self.part(node.operands[0], node.attrs["broadcast_dimensions"])
            return node.op.emit(x, **{**node.attrs, "shape": self._shape})
        if _is_outer_product(node):
            factors = (self.part(x, [axis]) for axis, x in enumerate(node.operands))
            return node.op.emit(*factors, **node.attrs)
        return node.op.emit(*map(self.part, node.operands), **node.attrs)


def _formula(term: Value, body: Region) -> Region:
    """The nodes that make any tile of `term` from vectors, and from that tile of other matrices."""
    nodes = [
        node
        for node in body.nodes
        if node.op.has(Trait.ELEMENTWISE) or _is_spread(node) or _is_outer_product(node)
        if node.results[0].shape == term.shape
    ]
    return Region((), nodes, [term]).only_for_results()


def _tiled_updates(body: Region) -> Iterator[tuple[Node, Region]]:
    """The masked updates that can be made in place, each with the formula of its term."""
    for position, node in enumerate(body.nodes):
        if _is_masked_update(node):
            (x, term), source = node.operands, node.operands[0].producer
            is_stored = x in body.parameters or bool(source and source.op.has(Trait.WRITE))
            formula = _formula(term, body)
            is_free = x not in body.captures and x not in formula.captures
            if is_stored and is_free and x in body.last_uses[position]:
                yield node, formula


class TileMaskedUpdates(Pass):
    def __init__(self) -> None:
        super().__init__()
        self._formulas: dict[Node, Region] = {}

    def run(self, region: Region) -> Region:
        bodies = (node.regions[0] for node in region.walk() if node.op is ops.loop)
        self._formulas = dict(pair for body in bodies for pair in _tiled_updates(body))
        return super().run(region) if self._formulas else region

    def visit_region(self, owner: Node, region: Region) -> Region:
        return super().visit_region(owner, region).without_dead_code()

    def visit(self, node: Node) -> Sequence[Value]:
        if node not in self._formulas:
            return self.copy(node)
        rows, columns = (_Side.of(self.copies_of(masks)) for masks in _masks(node.operands[1]))
        shape = rows.size, columns.size

        def update(k: Value, x: Value) -> list[Value]:
            top, own_rows = rows.tile(k / columns.tiles)
            left, own_columns = columns.tile(ops.remainder(k, columns.tiles))
            tile = _Tile(self, (top, left), shape)
            tile.inline(self._formulas[node], ())
            term = tile.part(node.operands[1])
            is_own = ops.spread(own_rows, shape, (1,)) & ops.spread(own_columns, shape, (0,))
            old = ops.dynamic_slice(x, top, left, slice_sizes=shape)
            return [
                ops.dynamic_update_slice(x, node.op(old, ops.select(is_own, term, 0)), top, left)
            ]

        matrix = self.copies_of(node.operands[:1])
        return ops.repeat(rows.tiles * columns.tiles, matrix, update, _TILES_ALONG_A_SIDE**2)
