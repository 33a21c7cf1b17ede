"""Integer range analysis: what can be proved about indices.

Each integer value is an affine form over atoms, and each atom has an interval. The forms let
`(i + 3) - i` be 3 whatever `i` is. For an array, the facts hold for each element.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tracer.base.dtypes import INTEGER, DType, bool_
from tracer.ir.graph import Constant, Node, Value
from tracer.ir.traits import Trait

_MOST_ATOMS = 8
"""A longer form becomes an atom itself, which keeps the analysis linear."""


class Interval(NamedTuple):
    """Both ends are included."""

    low: int
    high: int

    def lies_within(self, low: int, high: int) -> bool:
        return low <= self.low and self.high <= high


@functools.cache
def _limits(dtype: DType) -> Interval:
    return Interval(0, 1) if dtype == bool_ else Interval(np.iinfo(dtype).min, np.iinfo(dtype).max)


class Affine(NamedTuple):
    """`offset + sum(factor * atom)`. Like the IR's arithmetic, it may wrap around."""

    offset: int
    factors: dict[Value, int]

    def plus(self, other: Affine, scale: int = 1) -> Affine:
        factors = dict(self.factors)
        for atom, factor in other.factors.items():
            factors[atom] = factors.get(atom, 0) + scale * factor
        return Affine(self.offset + scale * other.offset, {x: k for x, k in factors.items() if k})

    def times(self, scale: int) -> Affine:
        return Affine(0, {}).plus(self, scale)


class Ranges:
    """Works out facts on demand, so it also serves IR that is still being built."""

    def __init__(self) -> None:
        self._forms: dict[Value, Affine] = {}
        self._atoms: dict[Value, Interval] = {}
        self._loose: set[Value] = set()
        """The atoms that depend on a value of which nothing is known."""
        self._last_trips: dict[Value, Affine] = {}
        """For each loop counter, outer ones first: its greatest value, in terms of other atoms."""

    def assume(self, x: Value, low: int, high: int) -> None:
        """Take a fact that the ops behind `x` do not show."""
        self._define(x, Interval(low, max(low, high)))
        self._loose.discard(x)

    def assume_counter(self, counter: Value, count: Value, bound: int | None) -> None:
        """Take the facts that hold in the body of a loop."""
        most = self.of(count).high
        self.assume(counter, 0, (most if bound is None else min(most, bound)) - 1)
        if self.bounds(form := self.affine(count)).lies_within(*_limits(count.dtype)):
            self._last_trips[counter] = form._replace(offset=form.offset - 1)

    def of(self, x: Value) -> Interval:
        """The limits of its dtype, if nothing better is known."""
        found, limits = self.bounds(self.affine(x)), _limits(x.dtype)
        return found if found.lies_within(*limits) else limits

    def is_counter(self, x: Value) -> bool:
        return x in self._last_trips

    def is_tight(self, x: Value) -> bool:
        """Whether its range comes from constants and counters, so that its ends are likely met.

        That of `n // 2` for an unknown `n` is true as well, but no guide to the size of a tape.
        """
        return self._loose.isdisjoint(self.affine(x).factors)

    def is_at_most(self, a: Value, b: Value) -> bool:
        return self.of(a).high <= self.of(b).low

    def affine(self, x: Value) -> Affine:
        pending = [x]
        while pending:
            value = pending.pop()
            if value in self._forms:
                continue
            node = value.producer
            rule = _rule_for(node) if node and value.kind in INTEGER else None
            if node is None or rule is None:
                self._define(value, _literal(value))
                continue
            integers = list(filter(_is_integral, node.operands))
            if missing := [y for y in integers if y not in self._forms]:
                pending += value, *missing
                continue
            self._define(value, rule(self, value, *node.operands))
            if not all(map(self.is_tight, integers)):
                self._loose.add(value)
        return self._forms[x]

    def _define(self, x: Value, fact: Affine | Interval | None) -> None:
        if isinstance(fact, Affine) and len(fact.factors) <= _MOST_ATOMS:
            self._forms[x] = fact
            return
        limits = _limits(x.dtype)
        found = self.bounds(fact) if isinstance(fact, Affine) else fact or limits
        if fact is None or not found.lies_within(*limits):
            found = limits
            self._loose.add(x)
        self._atoms[x] = low, high = found
        self._forms[x] = Affine(low, {}) if low == high else Affine(0, {x: 1})

    def bounds(self, form: Affine) -> Interval:
        return Interval(-self._greatest(form.times(-1)), self._greatest(form))

    def _greatest(self, form: Affine) -> int:
        terms = form.factors.items()
        plain = form.offset + sum(max(k * end for end in self._atoms[x]) for x, k in terms)
        # In `for j in range(i, n)` the index is `i + counter`, and the counter ends at `n - i - 1`.
        counters = [x for x, k in terms if k > 0 and x in self._last_trips]
        if not counters:
            return plain
        innermost = max(counters, key=list(self._last_trips).index)
        to_the_end = self._last_trips[innermost].plus(Affine(0, {innermost: 1}), -1)
        return min(plain, self._greatest(form.plus(to_the_end, form.factors[innermost])))


def _is_integral(x: Value) -> bool:
    return x.kind in INTEGER or x.dtype == bool_


def _literal(x: Value) -> Interval | None:
    if isinstance(x, Constant) and x.size:
        return Interval(int(x.array.min()), int(x.array.max()))
    return None


def _hull(*numbers: int) -> Interval:
    return Interval(min(numbers), max(numbers))


def _any_of(ranges: Ranges, *sources: Value) -> Interval:
    return _hull(*itertools.chain(*map(ranges.of, sources)))


def _multiply(ranges: Ranges, _: Value, a: Value, b: Value) -> Affine | Interval:
    fixed, other = sorted(map(ranges.affine, (a, b)), key=lambda form: len(form.factors))
    if not fixed.factors:
        return other.times(fixed.offset)
    return _hull(*(x * y for x in ranges.of(a) for y in ranges.of(b)))


def _divide(ranges: Ranges, _: Value, a: Value, b: Value) -> Interval | None:
    """It rounds towards zero."""
    if ranges.of(b).low < 1:
        return None
    return _hull(*(x // y if x > 0 else -(-x // y) for x in ranges.of(a) for y in ranges.of(b)))


def _remainder(ranges: Ranges, _: Value, a: Value, b: Value) -> Interval | None:
    """It has the sign of `a`."""
    (low, high), most = ranges.of(a), ranges.of(b).high - 1
    if ranges.of(b).low < 1:
        return None
    return Interval(max(min(low, 0), -most), min(max(high, 0), most))


def _extremum(
    pick: Callable[..., int], ranges: Ranges, _: Value, a: Value, b: Value
) -> Affine | Interval:
    for lesser, greater in ((a, b), (b, a)):
        if ranges.is_at_most(lesser, greater):
            return ranges.affine(lesser if pick is min else greater)
    return Interval(*map(pick, ranges.of(a), ranges.of(b)))


def _magnitude(ranges: Ranges, _: Value, x: Value) -> Interval:
    low, high = ranges.of(x)
    return Interval(max(low, -high, 0), max(-low, high))


def _iota(_: Ranges, y: Value) -> Interval:
    assert y.producer
    return _hull(0, y.shape[y.producer.attrs["iota_dimension"]] - 1)


def _total(ranges: Ranges, y: Value, x: Value) -> Interval:
    return _hull(*(end * (x.size // max(y.size, 1)) for end in ranges.of(x)))


def _argmax(_: Ranges, y: Value, x: Value) -> Interval:
    assert y.producer
    return Interval(0, x.shape[y.producer.attrs["dimension"]] - 1)


def _trips(_: Ranges, y: Value, *operands: Value) -> Interval | None:
    """Only a loop's first result is known: how many trips it made."""
    assert y.producer
    bound = y.producer.attrs["bound"]
    return Interval(0, bound) if y is y.producer.results[0] and bound is not None else None


_Rule = Callable[..., Affine | Interval | None]
"""Takes `(ranges, result, *operands)`."""

_RULES: dict[str, _Rule] = {
    "stablehlo.add": lambda r, y, a, b: r.affine(a).plus(r.affine(b)),
    "stablehlo.subtract": lambda r, y, a, b: r.affine(a).plus(r.affine(b), -1),
    "stablehlo.negate": lambda r, y, a: r.affine(a).times(-1),
    "stablehlo.abs": _magnitude,
    "stablehlo.multiply": _multiply,
    "stablehlo.divide": _divide,
    "stablehlo.remainder": _remainder,
    "stablehlo.minimum": functools.partial(_extremum, min),
    "stablehlo.maximum": functools.partial(_extremum, max),
    "stablehlo.select": lambda r, y, condition, a, b: _any_of(r, a, b),
    "stablehlo.concatenate": lambda r, y, *parts: _any_of(r, *parts),
    "stablehlo.convert": lambda r, y, x: r.of(x) if _is_integral(x) else None,
    "stablehlo.iota": _iota,
    "ad.reduce_sum": _total,
    "ad.argmax": _argmax,
    "ad.loop": _trips,
}


def _rule_for(node: Node) -> _Rule | None:
    if node.op.has(Trait.RELAYOUT) or node.op.has(Trait.READ):
        return lambda ranges, y, x, *indices: ranges.of(x)
    return None if node.op.has(Trait.OPAQUE) else _RULES.get(node.op.name)
