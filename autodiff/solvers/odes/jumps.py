"""Find a jump of the right-hand side that moves with the differentiated values.

Its movement changes the solution, but no step has a derivative that shows it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from autodiff.solvers import staging
from tracer import ops
from tracer.base import dtypes
from tracer.frontend.registry import Array, Function
from tracer.ir import Region

_STEP_FUNCTIONS = {ops.sign, ops.direction, ops.floor, ops.ceil, ops.round_even, ops.remainder}
_BISECTIONS = 36


def may_jump(region: Region) -> bool:
    return any(
        node.op in _STEP_FUNCTIONS or not all(dtypes.is_inexact(y.dtype) for y in node.results)
        for node in region.walk()
        if not node.regions and any(dtypes.is_inexact(x.dtype) for x in node.operands)
    )


class _Point(NamedTuple):
    place: Array
    slope: Array


def _gap(a: _Point, b: _Point) -> Array:
    return np.max(np.abs(a.slope - b.slope))


class Jump(NamedTuple):
    exists: Array
    moves: Array


def is_uneven(along: Function, negligible: Array) -> Array:
    """A cheap hint of a jump, for a step that is too short for its error to show one."""
    first, middle, last = (_Point(place, along(place)) for place in (0.0, 0.5, 1.0))
    gaps = _gap(first, middle), _gap(middle, last)
    return np.maximum(*gaps) > 2 * np.minimum(*gaps) + negligible


def jump_in(along: Function, along_nudged: Function, negligible: Array) -> Jump:
    """Each gives the right-hand side at a fraction of a step; the second, with nudged inputs."""

    def halve(_: Array, ends: tuple[_Point, _Point]) -> tuple[_Point, _Point]:
        low, high = ends
        middle = _Point(place := (low.place + high.place) / 2, along(place))
        is_early = _gap(low, middle) > _gap(middle, high)
        pairs = (low, middle), (middle, high)
        low, high = (_Point(*map(np.where, [is_early] * 2, *pair)) for pair in pairs)
        return low, high

    ends = _Point(0.0, along(0.0)), _Point(1.0, along(1.0))
    low, high = staging.repeat(_BISECTIONS, halve, ends)
    gap, noise = _gap(low, high), 1e-9 * np.max(np.abs(low.slope))
    is_jump = gap > 1e-3 * _gap(*ends) + noise + negligible
    has_gone = _gap(*(_Point(x, along_nudged(x)) for x, _ in (low, high))) < gap / 2
    return Jump(is_jump, is_jump & has_gone)
