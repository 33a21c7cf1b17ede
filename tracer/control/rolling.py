"""Trace a Python loop body into one IR loop."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from tracer import ops
from tracer.arrays.base import PythonKind
from tracer.arrays.buffer import Buffer
from tracer.arrays.conversion import as_value
from tracer.arrays.merged import Variant
from tracer.arrays.provenance import note_merge
from tracer.arrays.traced import Traced
from tracer.base import dtypes
from tracer.base.places import UNBOUND, Place
from tracer.base.reach import reachable
from tracer.control import induction, repeats, resizing
from tracer.control.branching import Raised, write_back
from tracer.control.constructs import settle, taken_back_on_failure
from tracer.control.draws import is_only_on_host
from tracer.control.hints import Hints
from tracer.control.histories import Histories
from tracer.control.items import Columns
from tracer.control.lists import ListTable
from tracer.control.merging import (
    Path,
    Pattern,
    Same,
    State,
    adapted,
    always,
    note_possible_aliases,
    with_partners,
)
from tracer.control.rotation import Rotation
from tracer.control.speculation import speculate
from tracer.control.state import CarriedType, Variables, buffer_of, note_aliases, possible_buffers
from tracer.ir import Constant, Node, Region, Value
from tracer.recording.journal import CannotRoll, Restart, Trial, UnstableState, changed_while_listed
from tracer.recording.trace import Scope, active_trial, current_scope, raise_if

_MOST_ROUNDS = 8
_LONGEST_CHAIN = 64
"""Limit on the extra rounds: in `a, b, c = new, a, b` each round finds one more carried value."""


class HostOnly(CannotRoll):
    """No trip can touch a traced value."""


@dataclass
class Loop:
    """Retraces the body until the loop-carried values and their types reach a fixed point."""

    count: Value
    bound: int | None
    step: Callable[[Value], Any]
    """Runs iteration `i`, and returns whether to continue."""
    variables: Variables
    body: Callable[..., Any]
    """The user's code that `step` runs."""
    schedule: ops.Schedule = None
    needed_after: Collection[str] = ()
    owned_since: int | None = None
    """Buffers with a later serial were allocated by earlier iterations of this same loop."""
    _rounds: int = 0
    _owners: dict[int, Any] = field(default_factory=dict)
    """Of the attributes, items and outer variables that the body writes."""
    _state: State = field(default_factory=State)
    _initial: dict[Place, Any] = field(default_factory=dict)
    _steps: dict[Place, int] = field(default_factory=dict)
    """The places that seem to be induction variables, and what each trip adds to them."""
    _buffers: list[Buffer] = field(default_factory=list)
    _rotation: Rotation = field(default_factory=Rotation)
    _given: list[Traced] = field(default_factory=list)
    """The leaves as a trip gets them."""
    _incoming: list[Any] = field(default_factory=list)
    """The containers that the first trip gets, and those that a later one gets."""

    def roll(self) -> None:
        """Emit the loop, or raise `CannotRoll` and do nothing."""
        hints, is_wanted_again = Hints(self.body, self.variables), bool(active_trial())
        self._start_from(*hints.recall())
        try:
            while not (traced := self._traced_body()):
                self._rounds += 1
                if self._rounds >= _MOST_ROUNDS + min(len(self._state.types), _LONGEST_CHAIN):
                    raise UnstableState("its state keeps changing type")
            if is_wanted_again:
                hints.remember(self._state.patterns, self._steps, self._buffers)
            self._emit(*traced)
        except Restart:
            hints.remember(self._state.patterns, self._steps, self._buffers)
            raise

    def _start_from(
        self, places: Iterable[tuple[Place, Pattern, int | None]], buffers: list[Buffer]
    ) -> None:
        self._buffers = buffers
        for place, hint, step in places:
            initial = place.visible()
            if not isinstance(pattern := adapted(hint, initial, place), Same):
                self._initial[place], self._state.patterns[place] = initial, pattern
                if step is not None and induction.step_between(initial, initial) is not None:
                    self._steps[place] = step

    def _traced_body(self) -> tuple[Region, Path] | None:
        """Trace the body once. None if the carried state changed, so it must be retraced."""
        scope, state = current_scope().nested(), self._state
        with speculate(scope, self.variables, self.body.__code__) as trial:
            entered = self._enter(scope, trial)
            markers = self._rotation.fill_with_markers()
            at_entry = {b: b.contents for b in (*self._buffers, *(x.buffer for x in self._given))}
            before = {place: place.visible() for place in (*self.variables.live, *entered)}
            goes_on = self._run_trip(scope)
            places = [*before, *trial.references()]
            path = Path(scope, trial, {place: place.visible() for place in places})
            for place in trial.references():  # which shows what is new, and what each held before
                place.set(trial.written[place])
            written = [b for b in trial.buffers() if b.contents is not (at_entry | markers).get(b)]
            are_steps_right = self._check_steps(path, before)
            if not (self._has_settled(path, before, written) and are_steps_right):
                return None
            self._require_containers_unchanged(path, entered)
            given = (x.buffer for x in self._given)  # a write to a possible alias spoils one
            changed = [b.contents is not at_entry[b] or not b.is_readable for b in given]
            self._require_value_semantics(path, changed, written)
            self._require_listed_arrays_unchanged(path, changed, written)
            finals = *state.containers(path.values), *map(buffer_of, state.leaves(path.values))
            repeats.check_carried([*trial.carried, *trial.carried_buffers], finals, trial, scope)
            self._require_no_doubtful_change(path)
            results = [goes_on, *state.ir_values(path.values), *(b.read() for b in self._buffers)]
            scope.aliases.emit_checks()
            body = Region(scope.parameters, scope.nodes, results)
            if any(x.producer in body.without_dead_code().nodes for x in markers.values()):
                raise CannotRoll("arrays trade places, and one is also read by another name")
            return body, path

    def _enter(self, scope: Scope, trial: Trial) -> dict[Place, Any]:
        """Put the body's parameters into the places of the state, and return what those hold."""
        trial.has_fixed_count = isinstance(self.count, Constant)
        trial.is_loop, trial.most_runs = True, self.bound or ops.UNLIMITED
        counter, state = scope.parameter(ops.COUNTER), self._state
        if self.bound:
            scope.trace.ranges.assume(counter, 0, self.bound - 1)
        types = (type for carried in state.types for type in carried.types)
        self._given = self._stepped(state.stand_ins(map(scope.parameter, types)), counter)
        for buffer in self._buffers:
            buffer.write(scope.parameter(buffer.type))
        entered = state.assembled(self._given)
        trial.carried = state.containers(entered)
        trial.carried_buffers = list(map(buffer_of, self._given))
        bound = {place: x for place, x in entered.items() if self._initial[place] is not UNBOUND}
        write_back(bound, self.variables)
        return entered

    def _stepped(self, leaves: list[Traced], trips: Value) -> list[Traced]:
        """With the induction variables as they are after `trips`."""
        found = zip(leaves, self._state.types, self._state.places, strict=True)
        return [
            induction.after_trips(kind, self._initial[place], self._steps[place], trips)
            if place in self._steps and kind.variants == (Variant(int),)
            else leaf
            for leaf, kind, place in found
        ]

    def _check_steps(self, path: Path, before: dict[Place, Any]) -> bool:
        """Guess the step of each integer that has begun to change, and test earlier guesses."""
        are_right = True
        for place, x in path.values.items():
            step = induction.step_between(before[place] if place in before else place.visible(), x)
            if place in self._steps and step != self._steps[place]:
                del self._steps[place]
                are_right = False
            elif step and place not in self._state.patterns:
                self._steps[place] = step
        return are_right

    def _run_trip(self, scope: Scope) -> Value:
        escapes, (counter, *state) = scope.trace.escapes, scope.parameters
        if escapes.derivatives_open:
            escapes.add_variables(state)
        try:
            goes_on = as_value(self.step(counter), dtypes.bool_)
            own = scope.trace.constructs[-1].tables.values() if self.bound is None else ()
            limits = (table.has_room() for table in own if isinstance(table, ListTable))
            return functools.reduce(ops.bit_and, (x for x in limits if x is not None), goes_on)
        except Raised:
            raise CannotRoll("it raises") from None
        finally:
            escapes.drop_variables(state)

    def _has_settled(self, path: Path, before: dict[Place, Any], written: list[Buffer]) -> bool:
        """Whether the trip changed only what is carried already. If not, carry that too."""
        self._require_lasting_owners(path)
        new_buffers = [buffer for buffer in written if buffer not in self._buffers]
        self._buffers += new_buffers
        if self._widen(path, before) or new_buffers:
            self._rotation = Rotation()
            return False
        initial, final = self._state.leaves(self._initial), self._state.leaves(path.values)
        earlier, self._rotation = self._rotation, Rotation.of(initial, self._given, final)
        if earlier.takes == self._rotation.takes:
            return True
        self._buffers = [b for b in self._buffers if b not in self._rotation.buffers]
        return False

    def _require_lasting_owners(self, path: Path) -> None:
        """If each trip writes into another object, no number of rounds will find them all."""
        for place in path.trial.references():
            is_changed = path.values[place] is not path.trial.written[place]
            if is_changed and id(place.owner) not in self._owners:
                self._owners[id(place.owner)] = place.owner
                if self._rounds >= _MOST_ROUNDS // 2 or id(place.owner) in map(
                    id, path.trial.carried
                ):
                    raise UnstableState(f"it sets {place}, and also replaces that object")

    def _widen(self, path: Path, before: dict[Place, Any]) -> bool:
        """Let the state cover what the body left in each place. False at a fixed point."""
        patterns, has_grown = self._state.patterns, False
        for place, x in path.values.items():
            if place not in patterns:
                initial = before[place] if place in before else place.visible()
                if x is initial:
                    continue
                if initial is UNBOUND and place not in self.variables.cells:
                    raise UnstableState(f"its first trip makes {place}")
                self._initial[place] = initial
            if x is UNBOUND and self._initial[place] is not UNBOUND:
                raise CannotRoll(f"it deletes {place}")
            old = patterns.get(place, Same(self._initial[place]))
            patterns[place] = path.joined(old, place)
            has_grown |= patterns[place] is not old and not self._is_only_a_result(place)
        if not current_scope().trace.context.may_resize:
            self._state.require_fixed_shapes()
        return has_grown

    def _is_only_a_result(self, place: Place) -> bool:
        """Set to one object by every trip, and never read before that."""
        return self._initial[place] is UNBOUND and isinstance(self._state.patterns[place], Same)

    def _require_containers_unchanged(self, path: Path, entered: dict[Place, Any]) -> None:
        """A container that the loop replaces is another object in each trip."""
        state = self._state
        self._incoming = [*state.containers(self._initial), *state.containers(entered)]
        given = set(map(id, self._incoming))
        state.require_no_copies(path)
        state.require_no_second_names(path, lambda _, x: id(x) in given)
        state.require_unchanged([*self._incoming, *state.containers(path.values)])

    def _require_no_doubtful_change(self, path: Path) -> None:
        """Its check would fail too late for Python to take over, as there are no values yet."""
        trace = path.scope.trace
        may_unroll = path.trial.has_fixed_count and not trace.context.is_under_trace
        if may_unroll and not trace.has_all_values and path.scope.aliases.has_changes:
            raise CannotRoll(
                "it changes an object that a branch has chosen", "Do so in the branch."
            )

    def _require_value_semantics(
        self, path: Path, changed: list[bool], written: list[Buffer]
    ) -> None:
        """Refuse in-place writes to a carried array that may have an alias: carrying copies it."""
        initial, final = self._state.leaves(self._initial), self._state.leaves(path.values)
        firsts, lasts = list(map(possible_buffers, initial)), list(map(possible_buffers, final))
        rotating = self._rotation.takes
        is_written = any(is_changed for i, is_changed in enumerate(changed) if i not in rotating)
        named = functools.cache(self._named_outside_the_state)  # a search, and seldom needed
        for i, (carried, first, last) in enumerate(
            zip(self._state.types, firsts, lasts, strict=True)
        ):
            if carried.python_kind is not PythonKind.ARRAY or (
                i in rotating and first.isdisjoint(written)
            ):
                continue
            # An array that is only kept or replaced may be an older one, as no write reaches it.
            is_kept = not changed[i] and self._given[i].buffer in last
            held = {initial[i].buffer} if first and is_kept else first | last
            is_own = bool(first) and all(map(self._has_made, held))
            is_alone = firsts.count(first) == lasts.count(last) == 1
            is_private = is_own and is_alone and last.isdisjoint(self._buffers)
            needs_privacy = is_written and initial[i] is not UNBOUND
            if not (first | last).isdisjoint(written) or (
                needs_privacy and not (is_private and first.isdisjoint(named()))
            ):
                raise UnstableState(f"{self._state.places[i]} is both rebound and written in place")

    def _has_made(self, buffer: Buffer) -> bool:
        return self.owned_since is not None and buffer.serial > self.owned_since

    def _named_outside_the_state(self) -> set[Buffer]:
        """A trip in Python may have kept an array, as `if first is None: first = u` does."""
        arrays = ((place, x) for place, x in reachable(self.body) if issubclass(type(x), Traced))
        return {x.buffer for place, x in arrays if place not in self._initial}

    def _require_listed_arrays_unchanged(
        self, path: Path, changed: list[bool], written: list[Buffer]
    ) -> None:
        """A list has copies of the arrays that are put in or taken out, so they miss any write."""
        listed = {x for buffer in path.trial.listed.buffers for x in buffer.possible_aliases()}
        leaves = [*self._given, *self._state.leaves(path.values)]
        carried = [buffer for buffer in map(buffer_of, leaves) if buffer]
        is_carried = any(x in listed or x.may_be_borrowed_item for x in carried)
        if not listed.isdisjoint(written) or (is_carried and any(changed)):
            raise changed_while_listed()

    def _emit(self, body: Region, path: Path) -> None:
        state = self._state
        initial, final = state.leaves(self._initial), state.leaves(path.values)
        self._require_an_end(body)
        self._require_traced_input(body)
        histories = Histories(self._given, initial, final, path.trial)
        others = (i for i in range(len(final)) if i not in self._rotation.takes)
        candidates = {i: histories.candidates(i, isinstance(self.count, Constant)) for i in others}
        self._require_no_borrowed_result(candidates)
        node = self._loop_node(body)
        (count, *_), (trips, *outputs), (body,) = node.operands, node.results, node.regions
        exact_count = int(count.array) if isinstance(count, Constant) else None
        does_run = exact_count is not None
        known_trips = None if ops.may_stop_early(body) else exact_count
        results = iter(outputs)
        leaves: list[Any] = self._stepped(state.stand_ins(results), count if known_trips else trips)
        contents = dict(zip(self._buffers, results, strict=True))
        integers = induction.Integers(body, state.types, initial)
        exact: dict[int, Any] = integers.final_values(known_trips) if known_trips else {}
        with taken_back_on_failure(node):
            integers.require_no_overflow(exact_count)
            provisional = state.assembled(exact.get(i, x) for i, x in enumerate(leaves))
            settle(node, {**provisional, **contents})
        for buffer, value in contents.items():
            buffer.write(value)
        first, last = state.whole_leaves(self._initial), state.whole_leaves(path.values)
        note_merge(node, leaves, [(path.trial, last)], self._buffers, first, self._given)
        for i, history in [(i, histories.of(i)) for i in candidates]:
            if history and known_trips:
                history = [history[min(known_trips, len(history) - 1)]]
            elif history and does_run:
                history[0] = history[1]
            note_aliases([leaves[i]], [history or candidates[i]], trips if history else None)
        if does_run:
            leaves = list(map(_as_the_last_trip_left_it, leaves, final))
        for leaf in leaves:
            resizing.settle_if_foregone(leaf)
        exact |= self._rotation.write_back(leaves, trips, known_trips)
        values = state.assembled(exact.get(i, x) for i, x in enumerate(leaves))
        self._pass_on_listed(values, path, histories)
        self._note_container_aliases(values, path, None if does_run else trips)
        for place, x in () if does_run else values.items():
            is_needed = place.key in self.needed_after and not place.key.startswith("_ad_")
            if is_needed and self._initial[place] is UNBOUND:
                check = functools.partial(_require_a_trip, trips, place.key)
                if any(x is leaf for leaf in leaves):
                    x.buffer.on_read = check  # the code may read it only if the loop did run
                else:
                    check()
        write_back(values, self.variables)

    def _require_an_end(self, body: Region) -> None:
        is_unlimited = isinstance(self.count, Constant) and self.count.array == ops.UNLIMITED
        if is_unlimited and not ops.may_stop_early(body):
            raise CannotRoll("nothing but an error can end it", "Give it a `break`.")

    def _require_traced_input(self, body: Region) -> None:
        trace = current_scope().trace
        construct, is_constant = trace.constructs[-1], trace.inputs.is_host_constant
        columns = {x for table in construct.tables.values() for x in table.columns.values()}
        tests = itertools.chain(
            (is_constant(x) or is_only_on_host(construct, x) for x in (self.count, *body.captures)),
            map(is_constant, self._state.ir_values(self._initial)),
            (
                (trace.values.is_host_only if b in columns else is_constant)(b.read())
                for b in self._buffers
            ),
        )
        if all(tests):
            raise HostOnly("it uses no traced value", "That costs nothing.")

    def _require_no_borrowed_result(self, candidates: dict[int, list[Any]]) -> None:
        for i, found in candidates.items():
            place = self._state.places[i]
            is_needed = place not in self.variables.cells or place.key in self.needed_after
            if is_needed and any(b.may_be_borrowed_item for b in map(buffer_of, found) if b):
                raise CannotRoll(f"{place} keeps an item of a list", "Keep its index, or a copy.")

    def _loop_node(self, body: Region) -> Node:
        """One that stops on a host clock gets its exact count, and so can have a tape."""
        scope = current_scope()
        state = [*self._state.ir_values(self._initial), *(b.read() for b in self._buffers)]
        attrs = {"bound": self.bound, "schedule": self.schedule}
        trips = ops.loop.emit(self.count, *state, regions=(body,), **attrs)[0]
        if ops.may_stop_early(body) and scope.trace.values.is_host_only(trips):
            found = scope.trace.values.find(trips)
            if count := found is not None and int(found):
                scope.nodes.pop()
                results = [ops.constant(True, dtypes.bool_), *body.results[1:]]
                counted = Region(body.parameters, body.nodes, results)
                ops.loop.emit(
                    ops.integer(count), *state, regions=(counted,), **attrs | {"bound": count}
                )
        return scope.nodes[-1]

    def _pass_on_listed(self, values: dict[Place, Any], path: Path, histories: Histories) -> None:
        """What a trip put into a list may be what the loop began with, or what any trip left."""
        state, own, outer = self._state, path.trial.listed, path.trial.construct.listed
        outer.buffers |= {b: b.snapshot() for b in own.buffers}
        listed = {x for buffer in own.buffers for x in buffer.possible_aliases()}
        for i, given in enumerate(self._given):
            if given.buffer in listed:
                note_aliases([given], [histories.candidates(i, does_run=False)])
        ends = zip(path.trial.carried, state.containers(self._initial), strict=True)
        results = list(zip(state.containers(path.values), state.containers(values), strict=True))
        tables = [x for x in path.trial.construct.tables.values() if isinstance(x, ListTable)]
        last_rows: set[int] = set()
        for inner, x in results:
            if x is not UNBOUND and any(table.ends_with(inner, path.trial, x) for table in tables):
                last_rows.update(id(part) for (part,) in Columns([x]).mutable)
        for inner, x in (*ends, *results):
            if id(inner) in own.containers and x is not UNBOUND and id(x) not in last_rows:
                outer.add_container(x)

    def _note_container_aliases(
        self, values: dict[Place, Any], path: Path, trips: Value | None
    ) -> None:
        state = self._state
        merged, initial = state.containers(values), state.containers(self._initial)
        final = state.containers(path.values)
        older = [x for old in initial if old is not UNBOUND for x in with_partners(old)]
        note_possible_aliases(merged, final, path, always)
        if trips is not None:
            note_possible_aliases(merged, initial, None, lambda: ops.equal(trips, 0))
        given = {id(x) for x in self._incoming}
        groups = [[id(x) for x in group if x is not UNBOUND] for group in (initial, final)]
        is_any_shared = any(len(set(group)) < len(group) for group in groups) or any(
            list(path.scope.aliases.partners_of(x)) for x in final
        )
        for new, x in zip(merged, final, strict=True):
            passed_on = [x, *path.scope.aliases.partners_of(x)]
            if new is not UNBOUND and not given.isdisjoint(map(id, passed_on)):
                for other in [*older, *merged * is_any_shared]:
                    if type(other) is type(new) and other is not new:
                        current_scope().aliases.add(new, other, always())
        path.scope.aliases.clear()


def _require_a_trip(trips: Value, name: str) -> None:
    cause = f"`{name}` is set only in a loop that never ran"
    raise_if(ops.equal(trips, 0), UnboundLocalError, cause)


def _as_the_last_trip_left_it(leaf: Traced, final: Any) -> Traced:
    """After at least one trip, a number is no longer what it started as."""
    if final is UNBOUND or leaf.python_kind is PythonKind.ARRAY:
        return leaf
    own = CarriedType.of(final)
    is_certain = len(own.variants) == 1 and own.type == leaf.type
    return own.holding(iter([leaf.read()])) if is_certain else leaf
