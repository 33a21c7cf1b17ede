"""Trace the two blocks of a Python `if` into one IR branch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracer import ops
from tracer.arrays.buffer import Buffer
from tracer.base import dtypes, trees
from tracer.base.source import Source
from tracer.control import effects
from tracer.control.speculation import speculate
from tracer.control.state import (
    UNBOUND,
    CarriedType,
    Variables,
    aligned,
    is_mutable_container,
    is_same,
    note_aliases,
    require_unshared,
    shown,
)
from tracer.ir import Region, Value
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import Scope, current_scope


class Raised(BaseException):
    """A `raise` statement was reached in a trial."""

    def __init__(self, error: BaseException, source: Source) -> None:
        self.failure = ops.Failure(type(error), "", source, error.args)


class _Arm(NamedTuple):
    scope: Scope
    values: dict[str, Any] | None
    """The variables at the end of the arm; None if it raises."""
    contents: dict[Buffer, Any]


def _traced_arm(block: Callable[[], Any], variables: Variables) -> _Arm:
    scope, before = current_scope().nested(), variables.read()
    with speculate(scope, variables) as trial:
        try:
            block()
        except Raised as raised:
            hash(raised.failure)
            failed, culprit = ops.constant(True, dtypes.bool_), ops.integer(0)
            ops.check.emit(failed, culprit, failure=raised.failure)
            return _Arm(scope, None, {})
        after = variables.read()
        changed = {name: after[name] for name in variables.live if after[name] is not before[name]}
        require_unshared(changed)
        for name, x in changed.items():
            if is_mutable_container(x) and id(x) not in trial.created and effects.are_refused():
                raise CannotRoll(f"{shown(name)} becomes a second name for a `{type(x).__name__}`")
        return _Arm(scope, after, {buffer: buffer.contents for buffer in trial.written})


def _arm_region(
    arm: _Arm,
    variables: Variables,
    leaves: Sequence[tuple[CarriedType, Any]],
    buffers: Sequence[Buffer],
) -> Region:
    """Close the region of `arm`, with the merged `leaves` and then `buffers` as its results."""
    with speculate(arm.scope, variables) as trial:
        for buffer, contents in arm.contents.items():
            trial.written[buffer], buffer.contents = buffer.contents, contents
        values = [carried.value_of(leaf) for carried, leaf in leaves]
        return arm.scope.finish([*values, *(buffer.read() for buffer in buffers)])


def branch(
    condition: Value,
    blocks: tuple[Callable[[], Any], Callable[[], Any]],
    variables: Variables,
    *,
    may_be_unbound: bool = False,
) -> None:
    """Emit `if condition: blocks[0]() else: blocks[1]()`, or raise `CannotRoll` and do nothing."""
    arms = [_traced_arm(block, variables) for block in blocks]
    if all(arm.values is None for arm in arms):
        raise CannotRoll("both of its branches raise")
    merged: dict[str, tuple[list[Any], trees.Structure]] = {}
    places: list[tuple[list[Any], int, CarriedType, Sequence[Any]]] = []
    for name in variables.live:
        a, b = (UNBOUND if arm.values is None else arm.values[name] for arm in arms)
        is_unbound = any(arm.values is not None and arm.values[name] is UNBOUND for arm in arms)
        if a is b:
            merged[name] = [a], None
            continue
        if is_unbound and not (may_be_unbound or name.startswith("_ad_")):
            raise CannotRoll(f"{shown(name)} is set in only one branch")
        before = variables.read()[name]
        if (
            before is not UNBOUND
            and any(x is UNBOUND for x in (a, b))
            and any(x is before for x in (a, b))
        ):
            merged[name] = [before], None
            continue
        left, right, structure = aligned(name, a, b)
        merged[name] = (
            [y if x is UNBOUND else x for x, y in zip(left, right, strict=True)],
            structure,
        )
        for i, pair in enumerate(zip(left, right, strict=True)):
            bound = [x for x in pair if x is not UNBOUND]
            is_static = len(bound) == 1 and not hasattr(bound[0], "dtype")
            if not is_same(*pair) and not is_static:
                carried = CarriedType.of(name, bound[0]).joined(
                    name, CarriedType.of(name, bound[-1])
                )
                places.append((merged[name][0], i, carried, pair))
    buffers = list(dict.fromkeys(buffer for arm in arms for buffer in arm.contents))
    regions = [
        _arm_region(
            arm, variables, [(carried, pair[side]) for _, _, carried, pair in places], buffers
        )
        for side, arm in enumerate(arms)
    ]
    results = ops.case.emit(ops.cast(condition, dtypes.int32), regions=(regions[1], regions[0]))
    for (leaves, i, carried, _), value in zip(places, results, strict=False):
        leaves[i] = carried.holding(value)
    for buffer, value in zip(buffers, results[len(places) :], strict=True):
        buffer.write(value)
    note_aliases([leaves[i] for leaves, i, _, _ in places], [pair for *_, pair in places])
    variables.write({name: trees.unflatten(s, leaves) for name, (leaves, s) in merged.items()})
