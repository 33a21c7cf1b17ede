"""Follow through NumPy's functions which floats may be integers, and refuse to store a fraction."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.bounded import filled
from tracer.arrays.conversion import as_array
from tracer.arrays.integrality import all_of, is_in_doubt, is_integral, may_be_integral
from tracer.arrays.traced import Traced
from tracer.base import trees
from tracer.base.errors import MergeError
from tracer.frontend.recipes import Route
from tracer.frontend.registry import Function
from tracer.ir import Value
from tracer.recording.trace import current_scope, raise_if

_KEEP_INTEGERS: set[Function] = {
    *(np.array, np.asarray, np.asanyarray, np.full, np.zeros_like, np.ones_like, np.empty_like),
    *(np.copy, np.ndarray.copy, np.ndarray.flatten, np.ravel, np.reshape, operator.getitem),
    *(np.atleast_1d, np.atleast_2d, np.stack, np.hstack, np.vstack, np.column_stack, np.block),
    *(np.concatenate, np.append, np.tile, np.repeat, np.roll, np.take, np.sort, np.diag),
    *(np.where, np.clip, np.sum, np.prod, np.max, np.min, np.cumsum, np.diff, np.dot, np.outer),
}
"""Besides ufuncs, which say so themselves."""

_FRACTION = (
    "a fraction is stored into an array that is of integers on this path, as it was made from a "
    "number whose type depends on a traced value. Give that one type, as with `0.0` for `0`."
)


def call(
    function: Function, args: Any, kwargs: dict[str, Any], targets: list[Any], route: Route
) -> Any:
    """A call with an operand that `is_in_doubt`. It writes into `targets`."""
    with current_scope().trace.within(follows_integers=False):
        result = route(function, args, kwargs)
        for target in filter(is_in_doubt, args[:1] if function is operator.setitem else targets):
            _refuse_fractions(args[2] if function is operator.setitem else target, target)
    if issubclass(type(result), Traced) and result.dtype.kind == "f":
        _note(result, function, trees.flatten((args, kwargs))[0])
    return result


def _refuse_fractions(stored: Any, target: Traced) -> None:
    array = as_array(stored)
    if array.dtype.kind == "f" and not (array.is_known and (array.known() % 1 == 0).all()):
        value = filled(array, 0)
        has_fraction = ops.any_true(~ops.equal(ops.floor(value), value))
        raise_if(is_integral(target) & has_fraction, MergeError, _FRACTION)


def _note(result: Traced, function: Function, leaves: list[Any]) -> None:
    doubtful, buffer = list(filter(is_in_doubt, leaves)), result.buffer
    if any(buffer is x.buffer for x in doubtful):
        if any(map(_names_floats, leaves)):  # NumPy would copy integers, so nothing is truncated
            buffer.is_integral_if = None
    elif doubtful and _keeps_integers(function) and all(map(_allows_integers, leaves)):
        if not isinstance(buffer.contents, Value):  # NumPy would store into it unseen
            buffer.contents = buffer.read()
        buffer.is_integral_if = all_of(map(is_integral, doubtful))


def _keeps_integers(function: Function) -> bool:
    if type(function) is np.ufunc:
        return f"{'q' * function.nin}->q" in function.types
    return function in _KEEP_INTEGERS


def _names_floats(leaf: Any) -> bool:
    try:
        return isinstance(leaf, (type, np.dtype, str)) and np.dtype(leaf).kind == "f"
    except TypeError:
        return False


def _allows_integers(leaf: Any) -> bool:
    is_option = leaf is None or leaf is ... or isinstance(leaf, (str, slice))
    return not _names_floats(leaf) if is_option else may_be_integral(leaf)
