"""Run a call in NumPy itself, on real ndarrays, and wrap the arrays that it returns."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.arrays.base import ArrayLike, Flat, PythonKind
from tracer.arrays.conversion import as_value
from tracer.arrays.traced import Traced, adopted
from tracer.base.dtypes import NDArray
from tracer.frontend.registry import Function
from tracer.recording.inputs import owner_of
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import active_trial

FILLERS: set[Function] = {np.zeros, np.ones, np.full, np.zeros_like, np.ones_like, np.full_like}
BLANKS: dict[Function, Function] = {np.empty: np.zeros, np.empty_like: np.zeros_like}
"""Replacements that fill with zeros, so that uninitialised memory never enters a program."""


def like(container: tuple[Any, ...] | list[Any], items: list[Any]) -> Any:
    """`items` in a list, tuple or named tuple of the same type as `container`."""
    return getattr(container, "_make", type(container))(items)


def is_ufunc_at(function: Function) -> bool:
    return getattr(function, "__name__", "") == "at"


def call(
    function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], purpose: str = ""
) -> Any:
    if is_ufunc_at(function) and active_trial():  # it writes even into a read-only array
        raise CannotRoll("it changes an array with the `at` of a ufunc", "Use a plain store.")
    exchange = _Exchange(purpose)
    plain_args = exchange.unwrap(args)
    plain_kwargs = {name: exchange.unwrap(x) for name, x in kwargs.items()}
    if function is np.empty_like and "prototype" in plain_kwargs:
        plain_args = (plain_kwargs.pop("prototype"), *plain_args)
    function = BLANKS.get(function, function)
    result = exchange.wrap(function(*plain_args, **plain_kwargs))
    exchange.pass_on_writes()
    if function in FILLERS and isinstance(result, Traced):
        result.buffer.was_filled = True
    return result


class _Exchange:
    """The ndarrays passed to one NumPy call, each with the original argument that it stands for."""

    def __init__(self, purpose: str) -> None:
        self._purpose, self._trial = purpose, active_trial()
        self._given: list[tuple[NDArray, Any]] = []
        self._before: list[tuple[NDArray, Traced, bytes]] = []

    def unwrap(self, x: Any) -> Any:
        if type(x) in (tuple, list) or (isinstance(x, tuple) and hasattr(x, "_make")):
            return like(x, [self.unwrap(item) for item in x])
        if isinstance(x, Flat):
            return self.unwrap(x.base).flat
        if not isinstance(x, ArrayLike):
            if isinstance(x, np.ndarray):
                self._given.append((_read_only(x) if self._trial else x, x))
                return self._given[-1][0]
            return x
        traced = x.as_traced()
        array = traced.known() if traced.is_known else np.array(traced.concrete(self._purpose))
        if traced.python_kind is not PythonKind.ARRAY:
            return traced.python_kind.given_to(array)
        if self._trial and (traced.buffer.owner is None or self._trial.predates(traced.buffer)):
            array = _read_only(array)
        if not traced.is_known or traced.buffer.has_possible_aliases:
            self._before.append((array, traced, array.tobytes()))
        self._given.append((array, x))
        return array

    def wrap(self, result: Any) -> Any:
        if isinstance(result, (tuple, list)):
            return like(result, [self.wrap(item) for item in result])
        if type(result) is not np.ndarray:
            return result
        for array, original in self._given:
            if result is array:
                return original
        for array, original in self._given:
            if np.may_share_memory(result, array):
                if not isinstance(original, ArrayLike):
                    return result
                if original.is_known:
                    return original.as_traced().buffer.lend(result)
                result.flags.writeable = False  # it is a view of a copy
                return result
        return adopted(result) if _owns_its_memory(result) else result

    def pass_on_writes(self) -> None:
        for array, traced, before in self._before:
            if array.tobytes() != before:
                traced.write(as_value(array))


def _read_only(array: NDArray) -> NDArray:
    """A read-only view, since a trial cannot roll back what NumPy writes."""
    view = array.view()
    view.flags.writeable = False
    return view


def _owns_its_memory(array: NDArray) -> bool:
    """False for a view of a buffer that some other object exports."""
    return owner_of(array).base is None
