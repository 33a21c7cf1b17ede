"""What range analysis says of the Python integers that a loop carries."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tracer.arrays.base import PythonKind
from tracer.arrays.conversion import as_value
from tracer.arrays.merged import Variant, variants_of
from tracer.arrays.traced import Traced
from tracer.base import dtypes
from tracer.control.state import CarriedType
from tracer.ir import Region, Value
from tracer.ir.ranges import Affine
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import current_scope

_LIMIT = 2**62
_LARGEST_STEP = 2**24
_MOST_TRIPS_TO_TRY = 200
"""What grows exponentially passes the limit sooner than this."""


def _is_int(x: Any) -> bool:
    if isinstance(x, Traced) and x.python_kind is not PythonKind.NUMBER:
        return False
    return (type(x) is int or isinstance(x, Traced)) and list(variants_of(x)) == [Variant(int)]


def step_between(before: Any, after: Any) -> int | None:
    """How much a Python integer has grown, if that is the same whatever it was."""
    if not (_is_int(before) and _is_int(after)):
        return None
    ranges = current_scope().trace.ranges
    first, last = (
        Affine(x, {}) if type(x) is int else ranges.affine(x.read()) for x in (before, after)
    )
    step, factors = last.plus(first, -1)
    return None if factors or abs(step) > _LARGEST_STEP else step


def after_trips(kind: CarriedType, initial: Any, step: int, trips: Value) -> Traced:
    """An induction variable as a function of the counter, of which range analysis knows more."""
    return kind.holding(iter([as_value(initial, dtypes.int64) + step * trips]))


class Integers:
    def __init__(self, body: Region, types: Sequence[CarriedType], initial: Sequence[Any]) -> None:
        self._counter, ranges = body.parameters[0], current_scope().trace.ranges
        starts = itertools.accumulate((len(carried.types) for carried in types), initial=1)
        self._updates = {
            i: (body.parameters[k], ranges.affine(body.results[k]))
            for i, (carried, k) in enumerate(zip(types, starts, strict=False))
            if carried.python_kind is PythonKind.NUMBER
            and {variant.cls for variant in carried.variants} == {int}
        }
        """For each such leaf: its value at the start of a trip, and the form of that at the end."""
        self._initial = initial

    def final_values(self, trips: int) -> dict[int, int]:
        """Those of the induction variables, as Python's own integers, usable as sizes."""
        found = {}
        for i, (x, (offset, factors)) in self._updates.items():
            if factors.keys() <= {self._counter}:
                found[i] = offset + factors.get(self._counter, 0) * (trips - 1)
            elif factors == {x: 1} and type(self._initial[i]) is int:
                found[i] = self._initial[i] + offset * trips
        return found

    def require_no_overflow(self, trips: int | None) -> None:
        """Leave a linear recurrence such as Fibonacci's to Python if it outgrows 64 bits."""
        forms = dict(self._updates.values())
        values = {x: self._initial[i] for i, (x, _) in self._updates.items()}
        values = {x: value for x, value in values.items() if type(value) is int}
        if all(sum(map(abs, form.factors.values())) < 2 for form in forms.values()):
            return
        for trip in range(min(trips or 0, _MOST_TRIPS_TO_TRY)):
            known = values | {self._counter: trip}
            values = {
                x: offset + sum(k * known[atom] for atom, k in factors.items())
                for x, (offset, factors) in forms.items()
                if factors.keys() <= known.keys()
            }
            if any(abs(value) >= _LIMIT for value in values.values()):
                raise CannotRoll("a Python integer in it outgrows 64 bits")
