"""Value numbering: which values of a program are provably the same."""

from __future__ import annotations

from collections.abc import Hashable

from tracer.base.dtypes import INTEGER
from tracer.ir.graph import Constant, Value
from tracer.ir.ranges import Affine, Ranges
from tracer.ir.traits import Trait


class Numbering:
    """Works on demand, so it also serves IR that is still being built."""

    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        self._leaders: dict[Value, Value] = {}
        self._by_expression: dict[Hashable, Value] = {}

    def leader(self, x: Value) -> Value:
        """One value for all that equal `x`. It is for comparing: it may be out of scope."""
        pending = [x]
        while x not in self._leaders:
            value = pending[-1]
            if missing := [y for y in _operands(value) if y not in self._leaders]:
                pending += missing
            elif pending.pop() not in self._leaders:
                self._leaders[value] = self._found(value)
        return self._leaders[x]

    def difference(self, a: Value, b: Value) -> int | None:
        """Of two integers, if it is the same whatever they are."""
        self.leader(a)
        self.leader(b)
        offset, factors = self._form(a).plus(self._form(b), -1)
        return None if factors else offset

    def _form(self, x: Value) -> Affine:
        offset, factors = self._ranges.affine(x)
        form = Affine(offset, {})
        for atom, factor in factors.items():
            form = form.plus(Affine(0, {self._leaders[atom]: factor}))
        return form

    def _found(self, x: Value) -> Value:
        node = x.producer
        if x.kind in INTEGER and not x.ndim and x not in self._ranges.affine(x).factors:
            offset, factors = self._form(x)
            if not offset and list(factors.values()) == [1]:
                return next(iter(factors))
            key: Hashable = offset, frozenset(factors.items())
        elif isinstance(x, Constant):
            key = x.array.tobytes()
        elif node and _is_pure(x):
            operands = tuple(map(self._leaders.get, node.operands))
            key = node.op, operands, node.results.index(x), *node.attrs.items()
        else:
            return x
        return self._by_expression.setdefault((x.type, key), x)


def _is_pure(x: Value) -> bool:
    node = x.producer
    return node is not None and not node.regions and not node.op.has(Trait.OPAQUE)


def _operands(x: Value) -> tuple[Value, ...]:
    return x.producer.operands if x.producer and _is_pure(x) else ()
