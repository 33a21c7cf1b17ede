"""Which calls of compiled code a trial may make. It runs once, where Python may run often or not
at all, so whatever cannot be proved harmless ends the trial before it happens."""

from __future__ import annotations

import cmath
import copy
import dataclasses
import functools
import inspect
import itertools
import math
import operator
import typing
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tracer.arrays.base import ArrayLike, Flat
from tracer.base.source import is_ours, treatment_of
from tracer.base.transformed import Transformed
from tracer.control.stores import (
    IMMUTABLE,
    consumed,
    is_local,
    new_key,
    note_created,
    require_own_equality,
)
from tracer.frontend import dispatch, native
from tracer.frontend.labelled.hooks import only_reads
from tracer.frontend.registry import HARMLESS
from tracer.frontend.wrappers import MethodWrapper, is_intercepted, original
from tracer.recording.journal import CannotRoll

Function = Callable[..., Any]


def _ids(*functions: Any) -> frozenset[int]:
    return frozenset(map(id, functions))


_ONLY_LOOK = _ids(callable, getattr, hasattr, isinstance, issubclass, len, type)
_MAKE_CONTAINERS = _ids(
    deque, dict, list, set, sorted, copy.copy, copy.deepcopy, dataclasses.replace
)
_PURE = _ONLY_LOOK | _MAKE_CONTAINERS
_PURE |= _ids(
    abs, all, any, bool, complex, divmod, enumerate, filter, float, frozenset, id, int, iter
)
_PURE |= _ids(map, max, min, next, pow, range, reversed, round, slice, sum, tuple, zip)
_PURE |= _ids(functools.partial, functools.reduce, itertools.chain, itertools.product)
_PURE |= _ids(itertools.combinations, itertools.pairwise, itertools.islice, itertools.repeat)
_PURE |= _ids(operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul)
_PURE |= _ids(operator.lt, operator.le, operator.gt, operator.ge, operator.neg, operator.pow)
_PURE |= _ids(np.dtype, np.errstate, np.finfo, np.iinfo, np.isscalar, np.issubdtype, np.ix_)
_PURE |= _ids(ascii, format, repr, str, itertools.count, np.ndenumerate, math.prod)
_PURE |= _ids(np.ndindex, np.diag_indices, np.tril_indices, np.triu_indices, np.broadcast_shapes)
_PURE |= _ids(operator.index, typing.cast, np.ma.isMaskedArray)
_READING_METHODS: dict[type, Collection[str]] = {
    **dict.fromkeys(
        (dict, defaultdict, OrderedDict), frozenset({"get", "items", "keys", "values"})
    ),
    **dict.fromkeys((list, deque), frozenset({"count", "index"})),
    np.ndarray: {
        *("all", "any", "astype", "conj", "dot", "flatten", "item", "max", "mean", "min"),
        *("ravel", "reshape", "squeeze", "std", "sum", "swapaxes", "tolist", "transpose"),
    },
}
_COMPARING_METHODS = {"add", "count", "discard", "get", "index", "pop", "remove", "setdefault"}
_WRITE_TO_FILES = {"dump", "tofile"}


def _is_record(cls: Any) -> bool:
    """A named tuple, or an exception. Python code in its constructor is watched."""
    return isinstance(cls, type) and (issubclass(cls, BaseException) or hasattr(cls, "_fields"))


def is_always_pure(function: Any) -> bool:
    return id(function) in _PURE


def _is_declared_harmless(function: Any) -> bool:
    candidates = function, inspect.getattr_static(type(function), "__call__", None)
    plain = (x.__func__ if type(x) is MethodType else x for x in candidates)
    return any(id(x.__wrapped__ if type(x) is MethodWrapper else x) in HARMLESS for x in plain)


def _is_a_namespace_test(function: Any) -> bool:
    """As `is_numpy_namespace` is, behind a cache that hides its Python."""
    module, name = (str(getattr(function, x, "")) for x in ("__module__", "__name__"))
    return "array_api_compat" in module and name.startswith(("is_", "_is"))


def _is_pure(function: Any) -> bool:
    if is_always_pure(function) or _is_record(function) or is_intercepted(function):
        return True
    if only_reads(function) or _is_a_namespace_test(function):
        return True
    if isinstance(function, np.ufunc):
        return not all("O" in types for types in function.types)  # else it calls a function
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if owner is None or name in _WRITE_TO_FILES:
        return False
    is_copy = name == "copy" and type(owner) in _READING_METHODS
    is_reading = is_copy or name in _READING_METHODS.get(type(owner), ())
    is_reading = is_reading or isinstance(owner, IMMUTABLE)
    return is_reading or owner is math or owner is cmath or is_local(owner)


def _is_ours(function: Any) -> bool:
    """Those have no effects, and check the user code that they call."""
    plain = function.__func__ if type(function) is MethodType else function
    return isinstance(plain, Transformed) or is_ours(getattr(plain, "__globals__", {}))


def shows_nothing(function: Any) -> bool:
    """Whether a call can neither write output, nor tell whether some has been written."""
    owner = getattr(function, "__self__", None)
    if owner is not None and type(owner) is not ModuleType:
        return isinstance(owner, (*IMMUTABLE, ArrayLike, np.ndarray, list, dict, set, deque))
    return _is_pure(function) or _is_ours(function)


def is_harmless(function: Any) -> bool:
    return _is_pure(function) or _is_ours(function) or _is_declared_harmless(function)


def require_pure(function: Any) -> None:
    if not is_harmless(function):
        raise CannotRoll(f"it calls `{getattr(function, '__name__', type(function).__name__)}`")


def _require_harmless(arguments: list[Any], are_called: bool, may_compare: bool) -> None:
    """No older iterator, however deep, and for NumPy no function that it could call."""
    seen: set[int] = set()
    while arguments:
        x = consumed(arguments.pop())
        if may_compare:
            require_own_equality(x)
        if type(x) in (tuple, list, dict) and id(x) not in seen:
            seen.add(id(x))
            arguments += x.values() if type(x) is dict else x
        elif are_called and callable(x) and not isinstance(x, type):
            require_pure_or_watched(x)


def require_pure_or_watched(function: Any) -> None:
    """For a function that compiled code may call. The watcher sees the user's own."""
    plain = function.__func__ if type(function) is MethodType else function
    if not (type(plain) is FunctionType and treatment_of(plain.__globals__).is_policed):
        require_pure(function)


def screened(function: Function, implementation: Function) -> Function:
    """`implementation`, which does what `function` does, for a call in a trial."""
    if function is super or _is_ours(function):
        return implementation
    if id(function) in _ONLY_LOOK:
        return implementation
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    is_numpys = is_intercepted(function) or isinstance(function, np.ufunc)
    makes_iterator = isinstance(function, type) or function is iter

    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = [*args, *kwargs.values()]
        if type(owner) is dict and name == "setdefault" and not is_local(owner):
            require_own_equality(*args[:1])
            if args and args[0] not in owner:
                raise new_key()
        else:
            require_pure(function)
        may_compare = function is id or function is set or name in _COMPARING_METHODS
        _require_harmless(list(arguments), is_numpys, may_compare)
        if is_numpys and native.is_ufunc_at(function) and args:
            _require_stand_in(args[0])  # `ufunc.at` writes even into a read-only array
        # Dispatch hands NumPy only read-only views of older arrays, whichever of them is `out`.
        if is_numpys:
            return dispatch.call(original(function), args, kwargs)
        if type(owner) is np.ndarray and any(isinstance(x, np.ndarray) for x in arguments):
            return dispatch.call(getattr(np.ndarray, name), (owner, *args), kwargs)
        result = implementation(*args, **kwargs)
        is_container = id(function) in _MAKE_CONTAINERS or name in ("copy", "tolist")
        is_new = is_container or (makes_iterator and isinstance(result, Iterator))
        return note_created(result) if is_new else result

    return call


def _require_stand_in(x: Any) -> None:
    if not isinstance(x, (ArrayLike, Flat)):
        raise CannotRoll("it changes a `ndarray` from outside")
