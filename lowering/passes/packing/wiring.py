"""See through the ops that only move elements, by running them on the elements' addresses."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from lowering.passes import costs
from tracer import ops
from tracer.base.dtypes import NDArray, int64
from tracer.ir import Constant, Node, Op, Trait, Value

_OFFSET_BITS = 12
_MOST_ELEMENTS = 1 << _OFFSET_BITS

_MOVED: dict[Op, slice] = {
    **dict.fromkeys([ops.reshape, ops.transpose, ops.broadcast_in_dim, ops.reverse], slice(1)),
    **dict.fromkeys([ops.static_slice, ops.dynamic_slice, ops.gather], slice(1)),
    **dict.fromkeys([ops.pad, ops.dynamic_update_slice, ops.scatter_set], slice(2)),
    ops.concatenate: slice(None),
    ops.select: slice(1, 3),
}
"""The operands whose elements an op moves. The others must be constants."""


def has_addresses(x: Value) -> bool:
    return 0 < x.size <= _MOST_ELEMENTS


def _literal(x: Value) -> NDArray | None:
    if isinstance(x, Constant):
        return x.array
    element = ops.uniform_element(x)
    return None if element is None else np.broadcast_to(element, x.shape)


class Wiring:
    """An address is the number of a *root*, a value that is not made by moves, and an offset."""

    def __init__(self) -> None:
        self.roots: list[Value] = []
        self._addresses: dict[Value, NDArray] = {}
        self._of_roots: dict[Hashable, NDArray] = {}

    def addresses(self, x: Value) -> NDArray:
        if x not in self._addresses:
            self._addresses[x] = self._of_a_root(x)
        return self._addresses[x]

    def _of_a_root(self, x: Value) -> NDArray:
        if x.ndim and (element := ops.uniform_element(x)) is not None:
            return np.broadcast_to(self.addresses(Constant(element)), x.shape)
        key = (x.type, x.array.tobytes()) if isinstance(x, Constant) else x
        if key not in self._of_roots:
            first = len(self.roots) << _OFFSET_BITS
            self._of_roots[key] = np.arange(first, first + x.size, dtype=int64).reshape(x.shape)
            self.roots.append(x)
        return self._of_roots[key]

    def equate(self, x: Value, same: Value) -> None:
        self._addresses[x] = self.addresses(same)

    def follow(self, node: Node) -> bool:
        """Note where the result's elements come from. False if `node` does more than move them."""
        if node.op not in _MOVED or not all(map(has_addresses, (*node.operands, *node.results))):
            return False
        moved = range(len(node.operands))[_MOVED[node.op]]
        inputs: list[Any] = [
            self.addresses(x) if i in moved else _literal(x) for i, x in enumerate(node.operands)
        ]
        if any(x is None for x in inputs):
            return False
        assert node.op.evaluate is not None
        self._addresses[node.results[0]] = np.asarray(node.op.evaluate(*inputs, **node.attrs))
        return True

    def sources(self, x: Value) -> list[Value]:
        """The roots that hold the elements of `x`."""
        if not has_addresses(x):
            return [x]
        numbers = dict.fromkeys((self.addresses(x) >> _OFFSET_BITS).reshape(-1).tolist())
        return [self.roots[number] for number in numbers]


class Layout:
    """Where each root is in the new program, and the ops that fetch elements from there."""

    def __init__(self, wiring: Wiring) -> None:
        self._roots = wiring.roots
        self.homes: dict[Value, tuple[Value, int]] = {}
        """An array, and the offset in it. A root that has none stands for itself."""
        self._fetched: dict[Hashable, Value] = {}
        self._vectors: dict[Value, Value] = {}

    def home_of(self, root: Value) -> tuple[Value, int]:
        return self.homes.get(root, (root, 0))

    def fetch(self, addresses: NDArray) -> Value:
        key = addresses.shape, addresses.tobytes()
        if key not in self._fetched:
            self._fetched[key] = self._broadcast(addresses)
        return self._fetched[key]

    def _broadcast(self, addresses: NDArray) -> Value:
        shape = addresses.shape
        repeated = tuple(
            axis for axis in ops.long_axes(shape) if (addresses == addresses.take([0], axis)).all()
        )
        once = addresses[tuple(0 if i in repeated else slice(None) for i in range(len(shape)))]
        core = self._collected(np.asarray(once))
        return ops.spread(core, shape, repeated) if repeated else core

    def _collected(self, addresses: NDArray) -> Value:
        """Join the arrays that hold the elements, and pick from that."""
        numbers, offsets = np.divmod(addresses.reshape(-1), _MOST_ELEMENTS)
        literals: dict[int, Any] = {}
        readers: dict[Value, list[int]] = defaultdict(list)
        for i, number in enumerate(numbers.tolist()):
            array, start = self.home_of(self._roots[number])
            offsets[i] += start
            if isinstance(array, Constant):
                literals[i] = array.array.flat[offsets[i]]
            else:
                readers[array].append(i)
        dtype = self._roots[numbers[0]].dtype
        if not readers:
            return ops.constant(np.reshape(list(literals.values()), addresses.shape), dtype)
        parts, length = [], 0
        for array, places in readers.items():
            if np.array_equal(offsets, np.arange(array.size)) and len(places) == offsets.size:
                return ops.reshaped(array, addresses.shape)
            part, within = self._stretch(array, offsets[places])
            offsets[places] = length + within
            parts.append(part)
            length += part.size
        if literals:
            parts.append(ops.constant(list(literals.values()), dtype))
            offsets[list(literals)] = length + np.arange(len(literals))
        joined = ops.concatenate(*parts, dimension=0) if parts[1:] else parts[0]
        return ops.reshaped(_picked(joined, offsets), addresses.shape)

    def _stretch(self, array: Value, offsets: NDArray) -> tuple[Value, NDArray]:
        """A vector that has these elements of `array`, and where it has them."""
        if array not in self._vectors:
            # XLA would repeat the elementwise work behind it for each reader.
            is_fused = (
                array.size > 1 and array.producer and array.producer.op.has(Trait.ELEMENTWISE)
            )
            stored = ops.barrier(array) if is_fused else array
            self._vectors[array] = ops.reshaped(stored, (array.size,))
        vector, low, high = self._vectors[array], int(offsets.min()), int(offsets.max()) + 1
        step = int(np.gcd.reduce(offsets - low)) or 1
        span = range(low, high, step)
        is_cut = np.array_equal(offsets, span) or costs.is_small_part(len(span), array.size)
        if len(span) == array.size or not is_cut:
            return vector, offsets
        return ops.slice_axis(vector, 0, low, high, step), (offsets - low) // step


def _picked(vector: Value, index: NDArray) -> Value:
    """`vector[index]`, in runs that are as long as can be."""
    breaks = np.flatnonzero(np.diff(index, prepend=-2) != 1)
    run = math.gcd(vector.size, index.size, *breaks.tolist(), *index[breaks].tolist())
    if run == vector.size == index.size:
        return vector
    rows = ops.reshaped(vector, (vector.size // run, run)) if run > 1 else vector
    return ops.gather(rows, ops.constant(index[::run] // run, int64), axes=(0,))
