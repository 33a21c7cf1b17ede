"""All that rewritten code calls."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracer.base.source import user_line
from tracer.control import branching, producers, sequences
from tracer.control.calls import callee
from tracer.control.captured import adopt_if_unshared
from tracer.control.conditionals import (
    both,
    choose,
    choose_among,
    either,
    if_else,
    is_in,
    negation,
    none_of,
    switch,
    truth,
)
from tracer.control.contexts import Trying, managed, note_handler
from tracer.control.deferred import field, joined
from tracer.control.identity import IsFalse, IsTrue, identical
from tracer.control.loops import carry_on, for_loop, while_loop
from tracer.control.objects import indexed, reading, storing
from tracer.control.overloads import operation
from tracer.control.producers import comprehension, fresh
from tracer.control.sequences import called
from tracer.control.state import Variables
from tracer.control.stores import (
    consumed,
    note_created,
    note_new_cells,
    note_outer_writes,
    refuse_effect,
    require_local,
)
from tracer.recording.trace import active_trial

__all__ = [
    "IsFalse",
    "IsTrue",
    "Trying",
    "adopt_if_unshared",
    "both",
    "called",
    "callee",
    "carry_on",
    "choose",
    "choose_among",
    "comprehension",
    "consumed",
    "either",
    "field",
    "for_loop",
    "fresh",
    "identical",
    "if_else",
    "indexed",
    "is_in",
    "joined",
    "managed",
    "negation",
    "none_of",
    "note_created",
    "note_handler",
    "note_new_cells",
    "note_outer_writes",
    "operation",
    "reading",
    "refuse_effect",
    "require_local",
    "storing",
    "switch",
    "truth",
    "while_loop",
]

variables = Variables.of


def sequence(function: Any) -> Any:
    """Like `callee`, in the header of a `for` loop."""
    if any(function is wrapper for wrapper in sequences.WRAPPERS):
        return functools.partial(sequences.deferring, function)
    call = callee(function)
    return lambda *args, **kwargs: producers.fresh(call, *map(_as_written, args), **kwargs)


def _as_written(argument: Any) -> Any:
    if type(argument) is producers.Fresh:
        return argument.generator
    return argument.call() if type(argument) is sequences.Lazy else argument


def failed_assertion(*message: Any) -> AssertionError:
    """The user's own variables may hide the name of the class."""
    return AssertionError(*message)


def without_our_names(names: Any) -> Any:
    """What `locals()` or `dir()` gave, as it would be in the function as it was written."""
    own = [name for name in names if not name.startswith("_ad_")]
    return own if type(names) is list else {name: names[name] for name in own}


def raised(make: Callable[[], Any]) -> Any:
    """The exception for `raise make()`. In a trial, unwind to the enclosing branch instead."""
    if trial := active_trial():
        trial.is_raising = True
        error = make()
        raise branching.Raised(error() if isinstance(error, type) else error, user_line())
    return make()
