"""Which calls go to a rule, and which to SciPy as they are."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from tracer.arrays.base import ArrayLike
from tracer.arrays.traced import Traced, adopted
from tracer.base.dtypes import NDArray
from tracer.base.reach import ATOMS
from tracer.frontend.foreign_arrays import has_traced_values
from tracer.frontend.registry import F, Function, Raw, implements_always
from tracer.frontend.scipy.sparse.storage import holds_stand_in, is_traced
from tracer.frontend.scipy.sparse.vectors import is_unknown, of_this_trace
from tracer.ir import outside_builders
from tracer.recording.inputs import owner_of
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import Scope, active_scope, active_trial, current_scope

METHODS: dict[str, Function] = {}
"""By name. Each takes a matrix first, which is constant if another argument is traced."""
CHANGING: set[str] = set()
"""The methods that change their matrix."""


def method(*names: str, changes: bool = False) -> Callable[[F], F]:
    """The rule takes the method's name, and then its arguments."""

    def register(rule: F) -> F:
        METHODS.update(dict.fromkeys(names, rule))
        CHANGING.update(names if changes else ())
        return rule

    return register


def _leaves(x: Any) -> Iterator[Any]:
    if type(x) is slice:
        x = x.start, x.stop, x.step
    elif type(x) is np.ndarray and x.dtype == object:
        x = list(x.flat)
    if type(x) not in (list, tuple):
        yield x
    elif not ATOMS.issuperset(map(type, x)):
        for item in x:
            yield from _leaves(item)


def any_traced(*arguments: Any) -> bool:
    return any(
        is_traced(x) if sparse.issparse(x) else is_unknown(x) or has_traced_values(x)
        for x in _leaves(arguments)
    )


def _lent(x: Any) -> Any:
    """With ndarrays for stand-ins. A matrix may keep one, and must not miss a traced store."""
    if type(x) in (list, tuple) and not ATOMS.issuperset(map(type, x)):
        return type(x)(map(_lent, x))
    if isinstance(x, Traced):
        return x.given(x.__array__())
    if sparse.issparse(x) and holds_stand_in(x):
        (plain := object.__new__(type(x))).__dict__.update(vars(x), data=_lent(vars(x)["data"]))
        return plain
    return x


def require_own(matrix: Any) -> None:
    """Call this before a change that no journal records."""
    if (trial := active_trial()) and id(matrix) not in trial.created:
        raise CannotRoll(
            f"it changes a `{type(matrix).__name__}` from outside",
            "Build the matrix from arrays, as `(values, (rows, columns))`.",
        )


def _births() -> dict[int, tuple[weakref.ref[NDArray], Scope]]:
    return {}


def scope_that_made(data: NDArray) -> Scope | None:
    """If it is open, and made a matrix with this very memory."""
    memory = owner_of(data)
    reference, scope = of_this_trace(_births).get(id(memory), (None, None))
    return scope if reference and reference() is memory and scope and scope.is_open else None


def note_new(result: Any, arguments: Any) -> None:
    """A trial or a batch may change a matrix that it has made, unless that shares its values."""
    if not sparse.issparse(result) or any(x is result for x in arguments):
        return
    if type(data := vars(result).get("data")) is np.ndarray:
        given = (vars(x).get("data") if sparse.issparse(x) else x for x in _leaves(arguments))
        if any(type(x) is np.ndarray and np.may_share_memory(x, data) for x in given):
            return
        of_this_trace(_births)[id(owner_of(data))] = weakref.ref(owner_of(data)), current_scope()
    if trial := active_trial():
        trial.created[id(result)] = result


def in_scipy(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call on constants."""
    plain_args, plain_kwargs = _lent(args), {name: _lent(x) for name, x in kwargs.items()}
    with outside_builders():
        result = function(*plain_args, **plain_kwargs)
    for plain, given in zip(plain_args, args, strict=True):
        if result is plain:
            return given
    may_adopt = type(result) is np.ndarray and result.base is None and not kwargs
    return adopted(result) if may_adopt and any(isinstance(x, ArrayLike) for x in args) else result


def call_method(name: str, original: Function, matrix: Any, /, *args: Any, **kwargs: Any) -> Any:
    if active_scope() is None:
        return original(matrix, *args, **kwargs)
    is_changed = name in CHANGING
    if any_traced(matrix, args, *kwargs.values()) or (is_changed and holds_stand_in(matrix)):
        result = METHODS[name](name, matrix, *args, **kwargs)
    else:
        if is_changed:
            require_own(matrix)
        result = in_scipy(original, (matrix, *args), kwargs)
    note_new(result, (matrix, *args, *kwargs.values()))
    return result


def function(*functions: Function, on_host: bool = False) -> Callable[[F], F]:
    """The rule takes SciPy's function, and then its arguments."""

    def register(rule: F) -> F:
        for original in functions:
            implements_always(original, on_host=on_host)(_routed(original, rule))
        return rule

    return register


def _routed(original: Function, rule: Function) -> Function:
    def call(*args: Raw, **kwargs: Raw) -> Any:
        if any_traced(args, *kwargs.values()):
            result = rule(original, *args, **kwargs)
        else:
            result = in_scipy(original, args, kwargs)
        note_new(result, (*args, *kwargs.values()))
        return result

    return call


def on_sketches(name: str, matrix: Any, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy's own method, on real arguments."""
    with outside_builders(), np.errstate(all="ignore"):
        return getattr(matrix, name)(*args, **kwargs)
