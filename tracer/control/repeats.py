"""A table has a copy in each row, so it matters whether Python would list one object twice.

A construct that may do so with a container is left to Python. With an array, its rows cannot be
written into.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tracer.arrays.buffer import Buffer
from tracer.base.places import UNBOUND
from tracer.recording.journal import CannotRoll, Trial
from tracer.recording.trace import Scope, current_scope


def _is_listed(x: Any, trials: Iterable[Trial]) -> bool:
    return any(
        x in t.listed.buffers if isinstance(x, Buffer) else id(x) in t.listed.containers
        for t in trials
    )


def _is_given(x: Any, trial: Trial) -> bool:
    return any(x is other for other in (*trial.carried, *trial.carried_buffers))


def _is_made_in(x: Any, trials: Sequence[Trial], scope: Scope) -> bool:
    """For certain, and not only on one side of a branch."""
    if isinstance(x, Buffer):
        related = x.possible_aliases()
        return not any(trials[0].predates(b) or _is_given(b, trials[0]) for b in related)
    has_partner = any(list(outer.aliases.partners_of(x)) for outer in scope.outwards())
    return any(id(x) in trial.created for trial in trials) and not has_partner


def _note_repeat(x: Any) -> None:
    if not isinstance(x, Buffer):
        raise CannotRoll("it may put one object into lists twice", "Put in a copy each time.")
    for construct in current_scope().trace.constructs:
        construct.lists_an_array_twice = True


def note_listed(x: Any) -> None:
    """`x` is a mutable container or an array's buffer, and is put into a table now."""
    scope = current_scope()
    trials = scope.trace.trials
    loops = [i for i, trial in enumerate(trials) if trial.is_loop]
    trip = trials[loops[-1] :] if loops else []
    is_once_a_trip = not trip or _is_given(x, trip[0]) or _is_made_in(x, trip, scope)
    if _is_listed(x, trials) or not is_once_a_trip:
        _note_repeat(x)
    if isinstance(x, Buffer):
        trials[-1].listed.add_buffer(x)
    else:
        trials[-1].listed.add_container(x)


def check_carried(given: Sequence[Any], final: Sequence[Any], trial: Trial, scope: Scope) -> None:
    """What a trip lists of its state must be new from the trip before, and not listed by that."""
    for x, successor in zip(given, final, strict=True):
        if x is not UNBOUND and x is not None and _is_listed(x, [trial]):
            is_alone = sum(other is successor for other in final) == 1
            is_new = successor is not None and _is_made_in(successor, [trial], scope)
            if _is_listed(successor, [trial]) or not (is_alone and is_new):
                _note_repeat(x)
