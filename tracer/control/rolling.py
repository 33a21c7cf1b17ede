"""Trace a Python loop body into one IR loop."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from tracer import ops
from tracer.arrays.base import PythonKind
from tracer.arrays.buffer import Buffer
from tracer.arrays.conversion import as_value
from tracer.arrays.traced import Traced
from tracer.base import dtypes, trees
from tracer.control.branching import Raised
from tracer.control.speculation import speculate
from tracer.control.state import (
    UNBOUND,
    CarriedType,
    UnstableState,
    Variables,
    aligned,
    buffer_of,
    is_same,
    note_aliases,
    require_unshared,
    shown,
)
from tracer.ir import Constant, Region, Value
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import current_scope, raise_if

_MOST_ROUNDS = 8
_LONGEST_CHAIN = 64
"""Limit on the extra rounds: in `a, b, c = new, a, b` each round finds one more carried value."""
_Place = tuple[str, int]
"""The name of a variable, and the index of one of its leaves."""


@dataclass
class Loop:
    """Retraces the body until the loop-carried values and their types reach a fixed point."""

    count: Value
    bound: int | None
    step: Callable[[Value], Any]
    """Runs iteration `i`, and returns whether to continue."""
    variables: Variables
    schedule: ops.Schedule = None
    needed_after: Collection[str] = ()
    owned_since: int | None = None
    """Buffers with a later serial were allocated by earlier iterations of this same loop."""
    _types: dict[_Place, CarriedType] = field(default_factory=dict)
    _trees: dict[str, tuple[list[Any], trees.Structure]] = field(default_factory=dict)
    _finals: dict[_Place, Any] = field(default_factory=dict)
    _swaps: dict[_Place, _Place] = field(default_factory=dict)
    _buffers: list[Buffer] = field(default_factory=list)

    def roll(self) -> None:
        """Emit the loop, or raise `CannotRoll` and do nothing."""
        rounds = 0
        while rounds < _MOST_ROUNDS + min(len(self._types), _LONGEST_CHAIN):
            if body := self._traced_body():
                return self._emit(body)
            rounds += 1
        raise UnstableState("its state keeps changing type")

    def _initial(self, place: _Place) -> Any:
        return self._trees[place[0]][0][place[1]]

    def _with_leaves(self, leaves: dict[_Place, Any], names: Collection[str]) -> dict[str, Any]:
        return {
            name: trees.unflatten(structure, [leaves.get((name, i), x) for i, x in enumerate(own)])
            for name, (own, structure) in self._trees.items()
            if name in names
        }

    def _traced_body(self) -> Region | None:
        """Trace the body once. None if the carried state changed, so it must be retraced."""
        scope = current_scope().nested()
        with speculate(scope, self.variables) as trial:
            trial.has_fixed_count = isinstance(self.count, Constant)
            counter = scope.parameter(ops.COUNTER)
            given = {
                at: carried.holding(scope.parameter(carried.type))
                for at, carried in self._types.items()
            }
            for buffer in self._buffers:
                buffer.write(scope.parameter(buffer.type))
            parameters = scope.parameters[1:]
            markers = {buffer: self._fill_with_marker(buffer) for buffer in self._swapped_buffers()}
            if self.bound:
                scope.trace.ranges.assume(counter, 0, self.bound - 1)
            if scope.trace.escapes.derivatives_open:
                scope.trace.escapes.add_variables(parameters)
            bound = {name for name, x in self.variables.read().items() if x is not UNBOUND}
            self.variables.write(self._with_leaves(given, bound))
            before = self.variables.read()
            try:
                goes_on = as_value(self.step(counter), dtypes.bool_)
            except Raised:
                raise CannotRoll("it raises") from None
            finally:
                scope.trace.escapes.drop_variables(parameters)
            unchanged = dict(zip(self._buffers, parameters[len(given) :], strict=True))
            written = [b for b in trial.written if b.contents is not (unchanged | markers).get(b)]
            self._buffers = list(dict.fromkeys([*self._buffers, *written]))
            has_new_buffers = len(self._buffers) > len(unchanged)
            if not self._update_carried_types(before, self.variables.read()) or has_new_buffers:
                return None
            require_unshared({name: self.variables.read()[name] for name in self._trees})
            swaps = self._find_swaps(given)
            if swaps != self._swaps:
                self._swaps = swaps
                self._buffers = [b for b in self._buffers if b not in self._swapped_buffers()]
                return None
            self._require_value_semantics(given, parameters, written)
            state = [carried.value_of(self._finals[at]) for at, carried in self._types.items()]
            body = scope.finish([goes_on, *state, *(buffer.read() for buffer in self._buffers)])
            if any(x.producer in body.without_dead_code().nodes for x in markers.values()):
                raise CannotRoll("arrays trade places, and one is also read by another name")
            return body

    def _find_swaps(self, given: dict[_Place, Traced]) -> dict[_Place, _Place]:
        """The whole arrays that trade places in each iteration, as in `u, v, w = v, w, u`."""
        places = {id(x): at for at, x in given.items() if x.python_kind is PythonKind.ARRAY}
        takes = {at: places[id(y)] for at, y in self._finals.items() if id(y) in places}
        initial = [buffer_of(self._initial(at)) for at in given]

        def is_whole(x: Any) -> bool:
            return isinstance(x, Traced) and not x.steps and initial.count(x.buffer) == 1

        cycles = {at: _cycle(takes, at) for at in takes}
        return {
            at: takes[at]
            for at, cycle in cycles.items()
            if len(cycle) > 1 and all(is_whole(self._initial(place)) for place in cycle)
        }

    def _swapped_buffers(self) -> list[Buffer]:
        return [self._initial(at).buffer for at in self._swaps]

    @staticmethod
    def _fill_with_marker(buffer: Buffer) -> Value:
        """Fill `buffer` with a marker, so that a later read of it can be detected."""
        buffer.write(marker := ops.barrier(ops.full(buffer.type.shape, 0, buffer.type.dtype)))
        return marker

    def _update_carried_types(self, before: dict[str, Any], after: dict[str, Any]) -> bool:
        """Add the leaves that the body changed to the carried types. True at a fixed point."""
        types = dict(self._types)
        for name in self.variables.live:
            if before[name] is after[name] and name not in self._trees:
                continue
            old, new, structure = aligned(name, before[name], after[name])
            self._trees.setdefault(name, (old, structure))
            for i, (x, y) in enumerate(zip(old, new, strict=True)):
                self._finals[name, i] = y
                if x is UNBOUND and y is not UNBOUND and not _is_numeric(y):
                    self._trees[name][0][i] = y  # not numeric, so it is the same on every trip
                elif (name, i) in types or not is_same(x, y):
                    earlier = types.get((name, i)) or CarriedType.of(name, y if x is UNBOUND else x)
                    self._types[name, i] = (
                        earlier if y is UNBOUND else earlier.joined(name, CarriedType.of(name, y))
                    )
        return types == self._types

    def _require_value_semantics(
        self, given: dict[_Place, Traced], parameters: list[Value], written: list[Buffer]
    ) -> None:
        """Refuse in-place writes to a carried array that may have an alias: carrying copies it."""
        initial = [buffer_of(self._initial(at)) for at in given]
        final = [buffer_of(self._finals[at]) for at in given]
        pairs = zip(given.items(), parameters, strict=False)
        is_written = any(
            x.buffer.contents is not p for (at, x), p in pairs if at not in self._swaps
        )
        for at, first, last in zip(given, initial, final, strict=True):
            if given[at].python_kind is not PythonKind.ARRAY or (
                at in self._swaps and first not in written
            ):
                continue
            is_own = (
                first is not None
                and self.owned_since is not None
                and first.serial > self.owned_since
            )
            is_alone = initial.count(first) == final.count(last) == 1 and last not in self._buffers
            is_safe = self._initial(at) is UNBOUND or (is_own and is_alone)
            if first in written or last in written or (is_written and not is_safe):
                raise UnstableState(f"{shown(at[0])} is both rebound and written in place")

    def _emit(self, body: Region) -> None:
        trace = current_scope().trace
        state = [carried.value_of(self._initial(at)) for at, carried in self._types.items()]
        state += (buffer.read() for buffer in self._buffers)
        if all(map(trace.inputs.is_host_constant, (self.count, *state, *body.captures))):
            raise CannotRoll("it uses no traced value")
        trips, *results = ops.loop.emit(
            self.count, *state, regions=(body,), bound=self.bound, schedule=self.schedule
        )
        leaves = {
            at: carried.holding(y)
            for (at, carried), y in zip(self._types.items(), results, strict=False)
        }
        for buffer, value in zip(self._buffers, results[len(leaves) :], strict=True):
            buffer.write(value)
        is_fixed = isinstance(self.count, Constant)
        others = [at for at in leaves if at not in self._swaps]
        candidates = [[self._finals[at], None if is_fixed else self._initial(at)] for at in others]
        note_aliases([leaves[at] for at in others], candidates)
        leaves |= self._write_back_swaps(leaves, trips, body)
        for name in {name for name, i in leaves if self._initial((name, i)) is UNBOUND}:
            if name in self.needed_after and not name.startswith("_ad_") and not is_fixed:
                raise_if(
                    ops.equal(trips, 0),
                    UnboundLocalError,
                    f"`{name}` is set only in a loop that never ran",
                )
        plain = (
            self._final_induction_values(body) if is_fixed and not ops.may_stop_early(body) else {}
        )
        self.variables.write(self._with_leaves(leaves | plain, self._trees))

    def _write_back_swaps(
        self, leaves: dict[_Place, Traced], trips: Value, body: Region
    ) -> dict[_Place, Traced]:
        """Write each final value into the swapped buffer that holds it after `trips` rotations."""
        cycles = {at: _cycle(self._swaps, at) for at in self._swaps}
        for at, cycle in cycles.items():
            contents = leaves[at].read()
            for turns in range(1, len(cycle)):
                is_there = ops.equal(ops.remainder(trips, len(cycle)), turns)
                moved = leaves[cycle[-turns]].read()
                contents = ops.select(ops.broadcast_to(is_there, moved.shape), moved, contents)
            self._initial(at).write(contents)
        if isinstance(self.count, Constant) and not ops.may_stop_early(body):
            turns = int(self.count.array)
            return {at: self._initial(cycle[turns % len(cycle)]) for at, cycle in cycles.items()}
        for at, cycle in cycles.items():
            note_aliases([leaves[at]], [list(map(self._initial, cycle))])
        return {}

    def _final_induction_values(self, body: Region) -> dict[_Place, Any]:
        """The final values of integer induction variables, as Python ints, usable as sizes."""
        ranges = current_scope().trace.ranges
        trips, found = ranges.affine(self.count).offset, {}
        counter = body.parameters[0]
        for (at, carried), x, y in zip(
            self._types.items(), body.parameters[1:], body.results[1:], strict=False
        ):
            if carried.python_kind is PythonKind.NUMBER and y.kind == "i":
                offset, factors = ranges.affine(y)
                if factors.keys() <= {counter}:
                    found[at] = offset + factors.get(counter, 0) * (trips - 1)
                elif factors == {x: 1} and type(self._initial(at)) is int:
                    found[at] = self._initial(at) + offset * trips
        return found


def _cycle(takes: dict[_Place, _Place], start: _Place) -> list[_Place]:
    """The places whose arrays `start` holds after 0, 1, ... trips; empty if that is no cycle."""
    cycle = [start]
    while (at := takes.get(cycle[-1])) is not None and at not in cycle:
        cycle.append(at)
    return cycle if at == start else []


def _is_numeric(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") or isinstance(leaf, (int, float, complex))
