"""Bound an index by computing it for every trip at once, where range analysis cannot.

`starts[i + 1] - starts[i]` is at most the longest row of a sparse matrix, but its range is that of
all the entries.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tracer import ops
from tracer.base.dtypes import NDArray
from tracer.ir import Constant, Node, Trait, Value
from tracer.recording.trace import current_scope

_MOST_NODES, _WIDEST = 200, 16


class _TooMany(Exception):
    pass


def greatest(x: Value, most_cases: int) -> int | None:
    """A bound for the integer `x`; None if that takes more than `most_cases` cases."""
    try:
        most = int((cases := _Cases(x, most_cases)).of(x).max())
    except _TooMany:
        return None
    return rounded_up(most) if cases.reads_an_argument else most


def rounded_up(size: int) -> int:
    """To a power of two, 8 at least, so that other arguments are apt to give the same program."""
    return 1 << max(size - 1, 7).bit_length()


def _table(x: Value) -> NDArray | None:
    """The contents of `x`, if they are the same in every run of the program."""
    trace = current_scope().trace
    is_given = isinstance(x, Constant) or (x.producer is None and trace.has_all_values)
    return trace.values.find(x) if is_given or trace.values.is_host_only(x) else None


class _Cases:
    """Each array has a leading axis, with a case for each combination of the unknowns."""

    def __init__(self, goal: Value, most_cases: int) -> None:
        self._arrays: dict[Value, NDArray] = {}
        self._seen: set[Value] = set()
        self._unknowns: dict[Value, range] = {}
        self.reads_an_argument = False
        self._search(goal)
        sizes = [numbers.stop - numbers.start for numbers in self._unknowns.values()]
        if math.prod(sizes) > most_cases:
            raise _TooMany
        for (x, numbers), grid in zip(self._unknowns.items(), np.indices(sizes), strict=True):
            self._arrays[x] = (grid.ravel() + numbers.start).astype(x.dtype)

    def _search(self, x: Value) -> None:
        if x in self._seen:
            return
        self._seen.add(x)
        if x.kind not in "biu" or len(self._seen) > _MOST_NODES:
            raise _TooMany
        if (table := _table(x)) is not None:
            self._arrays[x] = table[None]
            self.reads_an_argument |= not current_scope().trace.values.is_host_only(x)
        elif (node := x.producer) and _rule_for(node):
            for operand in node.operands:
                self._search(operand)
        elif x.kind == "b" or x.ndim:
            raise _TooMany
        else:
            low, high = current_scope().trace.ranges.of(x)
            self._unknowns[x] = range(low, high + 1)

    @np.errstate(all="ignore")
    def of(self, x: Value) -> NDArray:
        if x not in self._arrays:
            assert x.producer is not None
            rule = _rule_for(x.producer)
            assert rule is not None
            found = rule(*map(self.of, x.producer.operands), **x.producer.attrs)
            self._arrays[x] = np.asarray(found, x.dtype)
        return self._arrays[x]


def _window(x: NDArray, *starts: NDArray, slice_sizes: tuple[int, ...]) -> NDArray:
    lone = (-1, *[1] * len(slice_sizes))
    spans = zip(starts, np.indices(slice_sizes), slice_sizes, x.shape[1:], strict=True)
    key = [np.clip(at, 0, n - size).reshape(lone) + within for at, within, size, n in spans]
    found: NDArray = x[np.arange(len(x)).reshape(lone), *key]
    return found


def _rule_for(node: Node) -> Callable[..., NDArray] | None:
    if node.results[0].size > _WIDEST or any(x.kind not in "biu" for x in node.operands):
        return None
    if node.op.has(Trait.ELEMENTWISE):
        evaluate = node.op.evaluate
        return evaluate and (lambda *xs, **attrs: evaluate(*np.broadcast_arrays(*xs), **attrs))
    if node.op is ops.reshape:
        return lambda x, shape: x.reshape(len(x), *shape)
    return _window if node.op is ops.dynamic_slice else None
