"""Calls in trusted code whose arguments show a read that no observed line names."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

from tracer.base import trees
from tracer.control import objects, reflection
from tracer.guards.ambient import Ambient
from tracer.guards.footprint import Footprint
from tracer.guards.paths import Root

Variables = list[Any]
"""The values of a call's parameters."""


def _all_fields(footprint: Footprint, ambient: Ambient, variables: Variables) -> None:
    if hasattr(cls := type(variables[0]), "__dataclass_fields__"):
        footprint.open(cls)


def _attribute(footprint: Footprint, ambient: Ambient, variables: Variables) -> None:
    """The name follows its owner."""
    if issubclass(type(name := variables[1]), str):
        footprint.use(Root.ATTRIBUTE, str.__str__(name))


def _named_logger(footprint: Footprint, ambient: Ambient, variables: Variables) -> None:
    name, loggers = variables[0], logging.root.manager.loggerDict
    get = functools.partial(loggers.get, name, logging.root)
    reads = footprint.reads
    footprint.follow(reads.read(reads.root, (logging, name), lambda _: get(), "a logger"))


def _level(method: str, footprint: Footprint, ambient: Ambient, variables: Variables) -> None:
    logger, *arguments = variables
    get = functools.partial(getattr(logger, method), *arguments)
    ambient.depend_on(get, f"getLogger({logger.name!r}).{method}{tuple(arguments)}", get())


_FUNCTIONS: dict[Any, Callable[[Footprint, Ambient, Variables], None]] = {
    **dict.fromkeys((trees.opened, dataclasses.fields, dataclasses.replace), _all_fields),
    **dict.fromkeys((reflection.look_up, objects.set_attribute), _attribute),
    logging.getLogger: _named_logger,
    logging.Logger.isEnabledFor: functools.partial(_level, "isEnabledFor"),
    logging.Logger.getEffectiveLevel: functools.partial(_level, "getEffectiveLevel"),
}
TELLTALES = {id(function.__code__): rule for function, rule in _FUNCTIONS.items()}
"""By the identity of the code."""
