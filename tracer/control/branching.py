"""Trace the two blocks of a Python `if` into one IR branch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer import ops
from tracer.arrays.buffer import Buffer
from tracer.arrays.provenance import note_merge
from tracer.base import dtypes
from tracer.base.errors import MergeError
from tracer.base.places import UNBOUND, Cell, Place
from tracer.base.source import Source, user_line
from tracer.control.constructs import settle, taken_back_on_failure
from tracer.control.deferred import forced
from tracer.control.merging import Path, Pattern, Same, State, note_possible_aliases
from tracer.control.rare_branches import leaving_out
from tracer.control.speculation import speculate
from tracer.control.state import Variables, buffer_of, note_aliases
from tracer.ir import Region, Value
from tracer.recording.journal import CannotRoll, Contents
from tracer.recording.trace import assign, current_scope

_NO_CASE = "no case of this `if` and its `elif`s holds, which leaves a value unset. Add an `else`."


class Raised(BaseException):
    """A `raise` statement was reached in a trial."""

    def __init__(self, error: BaseException, source: Source) -> None:
        self.failure = ops.Failure(type(error), "", source, tuple(map(forced, error.args)))


class _Arm(NamedTuple):
    path: Path
    contents: dict[Buffer, Any]
    raises: bool = False


def _site_of(block: Any) -> Hashable:
    """The user's code that `block` runs. An arm of an expression is bound to a setter."""
    own = block.args[-1] if type(block) is functools.partial and block.args else block
    return getattr(own, "__code__", None)


def _traced_arm(block: Callable[[], Any], variables: Variables) -> _Arm:
    scope = current_scope().nested()
    with speculate(scope, variables, _site_of(block)) as trial:
        try:
            block()
        except Raised as raised:
            hash(raised.failure)
            if trial.references():
                raise CannotRoll("it changes an object, and then raises") from None
            failed, culprit = ops.constant(True, dtypes.bool_), ops.integer(0)
            ops.check.emit(failed, culprit, failure=raised.failure)
            return _Arm(Path(scope, trial, {}), {}, raises=True)
        values = {place: place.visible() for place in (*variables.live, *trial.references())}
        contents = {buffer: buffer.contents for buffer in trial.buffers()}
        return _Arm(Path(scope, trial, values), contents)


def _failing_arm(failure: ops.Failure) -> _Arm:
    scope = current_scope().nested()
    with speculate(scope, Variables((), ())) as trial:
        ops.check.emit(ops.constant(True, dtypes.bool_), ops.integer(0), failure=failure)
        return _Arm(Path(scope, trial, {}), {}, raises=True)


def _merged_state(arms: Sequence[_Arm], may_be_unbound: bool) -> State:
    state, paths = State(), [arm.path for arm in arms if not arm.raises]
    places = dict.fromkeys(place for path in paths for place in path.values)
    added = [
        [place for place in path.trial.references() if place.get() is UNBOUND] for path in paths
    ]
    if any(isinstance(place.owner, dict) for place in added[0]) and added[0] != added[-1]:
        raise CannotRoll("its branches add different keys to a dictionary")
    for place in places:
        before = place.visible()
        values = [path.values.setdefault(place, before) for path in paths]
        if all(x is before for x in values):
            continue
        is_excused = type(place) is Cell and (may_be_unbound or place.key.startswith("_ad_"))
        if len({x is UNBOUND for x in values}) > 1 and not (is_excused and before is UNBOUND):
            raise CannotRoll(f"{place} is set in only one branch", "Give it a value before.")
        pattern: Pattern = Same(UNBOUND)
        for path in (*paths, *paths[:-1]):  # what a later path opens, an earlier may have changed
            pattern = path.joined(pattern, place)
        state.patterns[place] = pattern
    trace = current_scope().trace
    if paths[0].trial.construct.is_trusted or (
        trace.has_all_values and not trace.context.may_resize
    ):
        state.require_fixed_shapes(*(path.values for path in paths))
    former = state.containers({place: place.visible() for place in places})
    for path in paths:
        state.require_no_copies(path, path.trial.listed.containers)
        state.require_no_second_names(path, lambda i, x: x is former[i])
        state.require_same_keys(state.containers(path.values))
    _require_arrays_keep_their_names(state, paths)
    return state


def _require_arrays_keep_their_names(state: State, paths: Sequence[Path]) -> None:
    """Let Python choose, if it can, where a later write might miss another name of the array."""
    trace = current_scope().trace
    for path in paths if trace.has_all_values and not trace.trials else ():
        for place, x in zip(state.places, state.leaves(path.values), strict=True):
            if not isinstance(x, np.ndarray):
                continue
            if type(place) is not Cell and not path.is_new(x):
                raise CannotRoll(f"{place} may or may not become a new array")
            if not trace.context.is_under_trace and _is_vaguely_older(x, path):
                way_out = "Give it a new array in every branch, as with `.copy()`."
                raise CannotRoll(f"{place} may or may not be an older array", way_out)


def _is_vaguely_older(x: Any, path: Path) -> bool:
    """As a view of one is, or what an inner branch chose. A write to that cannot be passed on."""
    buffer = buffer_of(x)
    if buffer is None or path.trial.construct.is_trusted:
        return False
    if path.trial.predates(buffer):
        return bool(x.steps)
    return any(map(path.trial.predates, buffer.possible_aliases()))


def _arm_region(arm: _Arm, state: State, buffers: Sequence[Buffer]) -> Region:
    """Close the region of `arm`, with the merged state and then `buffers` as its results."""
    scope = arm.path.scope
    with speculate(scope, Variables((), ())) as trial:
        for buffer, contents in arm.contents.items():
            trial.note_write(Contents(buffer, None))
            buffer.contents = contents
        values = [*state.ir_values(arm.path.values), *(buffer.read() for buffer in buffers)]
        return Region(scope.parameters, scope.nodes, values)


def branch(
    condition: Value,
    blocks: tuple[Callable[[], Any], Callable[[], Any]],
    variables: Variables,
    *,
    may_be_unbound: bool = False,
    is_last_case: bool = False,
) -> None:
    """Emit `if condition: blocks[0]() else: blocks[1]()`, or raise `CannotRoll` and do nothing.

    With `is_last_case` it ends a chain of `elif`s that has no `else`.
    """
    try:
        first = _traced_arm(blocks[0], variables)
    except CannotRoll as reason:
        first = _failing_arm(leaving_out(reason, condition))
    arms = [first, _traced_arm(blocks[1], variables)]
    if all(arm.raises for arm in arms):
        raise CannotRoll("both of its branches raise")
    try:
        state = _merged_state(arms, may_be_unbound)
    except CannotRoll as reason:
        if any(arm.raises for arm in arms):
            raise
        if is_last_case:
            arms[1] = _failing_arm(ops.Failure(MergeError, _NO_CASE, user_line()))
        else:
            arms[0] = _failing_arm(leaving_out(reason, condition))
        state = _merged_state(arms, may_be_unbound)
    buffers = list(dict.fromkeys(buffer for arm in arms for buffer in arm.contents))
    if_true, if_false = (_arm_region(arm, state, buffers) for arm in arms)
    ops.case.emit(ops.cast(condition, dtypes.int32), regions=(if_false, if_true))
    results = iter((node := current_scope().nodes[-1]).results)
    leaves = state.stand_ins(results)
    merged, contents = state.assembled(leaves), dict(zip(buffers, results, strict=True))
    with taken_back_on_failure(node):
        settle(node, {**merged, **contents})
    for buffer, value in contents.items():
        buffer.write(value)
    paths = [(arm.path.trial, state.whole_leaves(arm.path.values)) for arm in reversed(arms)]
    note_merge(node, leaves, paths, buffers)
    candidates = zip(*(state.leaves(arm.path.values) for arm in reversed(arms)), strict=True)
    note_aliases(leaves, list(candidates), node.operands[0])
    for arm in arms:
        arm.path.trial.construct.listed.update(arm.path.trial.listed)
    aliases = current_scope().aliases
    # What is made anew already has the changes that the arms made to these.
    chosen = [x for arm in arms for x in state.containers(arm.path.values) if x not in aliases]
    for arm, is_taken in zip(arms, (lambda: condition, lambda: ~condition), strict=True):
        sources = state.containers(arm.path.values)
        note_possible_aliases(state.containers(merged), sources, arm.path, is_taken)
        arm.path.scope.aliases.clear()
    write_back(merged, variables)
    aliases.accept_changes(chosen)


def write_back(values: dict[Place, Any], variables: Variables) -> None:
    """An enclosing trial knows its own variables, and learns of other places by the journal."""
    for place, value in values.items():
        if place in variables.cells:
            place.set(value)
        else:
            assign(place, value)
