"""Comprehensions and simple generators, turned inside out so that their loops can be compiled.

Such a generator has a push form, which calls a function with each item in place of yielding it.
A consumer that takes all of a generator that has not started runs that form instead.
"""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections import deque
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, GeneratorType
from typing import Any, NamedTuple, cast

import numpy as np

from tracer import ops
from tracer.arrays import lengths
from tracer.arrays.base import ArrayLike
from tracer.arrays.bounded import extents_of, is_bounded
from tracer.arrays.conversion import as_array, holds_traced
from tracer.arrays.extents import Extent, Run
from tracer.arrays.merged import either
from tracer.arrays.stacking import packed, samples
from tracer.base.errors import MergeError
from tracer.base.places import Cell
from tracer.control import host, sequences
from tracer.control.overloads import operation
from tracer.control.stores import consumed, note_created
from tracer.control.syntax.sources import Form, as_written, rewritten
from tracer.frontend import dispatch
from tracer.frontend.wrappers import original
from tracer.recording.journal import UnstableState
from tracer.recording.trace import active_scope, active_trial, assign, current_scope, raise_if

Function = Callable[..., Any]

_FEW = 8
"""Fewer items than this are cheaper to take one by one."""


class Producer(NamedTuple):
    plain: Function
    """Makes the generator as it was written."""
    push: Function
    """Calls its argument with each item, until that returns True."""
    roots: tuple[Any, ...]

    def is_host_code(self) -> bool:
        return host.is_host_code(*self.roots)


class Fresh:
    """A generator that was made in the header of a loop, so that nothing else can resume it."""

    def __init__(self, generator: Iterator[Any]) -> None:
        self.generator = generator

    def __iter__(self) -> Iterator[Any]:
        return consumed(self.generator)


def fresh(make: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function in the header of a loop."""
    made, unshared = make(*args, **kwargs), object()
    if (trial := active_trial()) and id(made) in trial.created:
        note_created(unshared)
    is_fresh = type(made) is GeneratorType and sys.getrefcount(made) == sys.getrefcount(unshared)
    return Fresh(made) if is_fresh else made


def on_host(iterable: Any) -> Any:
    """For host code to run over."""
    producer = take(iterable.generator) if type(iterable) is Fresh else None
    return producer.plain() if producer else sequences.on_host(iterable)


def _register(generator: Any, producer: Producer) -> Any:
    current_scope().trace.producers[generator] = producer
    return note_created(generator)


def take(generator: Any) -> Producer | None:
    """What to run in place of `generator`, which is then closed."""
    if type(generator) is not GeneratorType or (scope := active_scope()) is None:
        return None
    producer: Producer | None = scope.trace.producers.pop(generator, None)
    if producer is None or inspect.getgeneratorstate(generator) != inspect.GEN_CREATED:
        return None
    consumed(generator).close()
    return producer


def generator(plain: FunctionType, lazy: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a generator function, of which `lazy` is the rewritten form."""
    made = lazy(*args, **kwargs)
    if (push := rewritten(plain := as_written(plain), Form.PUSH)) is None:
        return note_created(made)
    producer = Producer(
        functools.partial(plain, *args, **kwargs),
        lambda consume: push(consume, *args, **kwargs),
        (plain, args, kwargs),
    )
    return _register(made, producer)


def _pushed_into_list(push: Function) -> list[Any]:
    items: list[Any] = note_created([])
    push(items.append)
    return items


def _run_on_host(plain: Function, iterable: Any) -> Any:
    return host.run(plain, sequences.on_host(iterable), is_long=sequences.is_long(iterable))


def comprehension(plain: FunctionType, syntax: bytes, cls: str, iterable: Any) -> Any:
    """`plain(iterable)`, where `plain` is a comprehension as it was written."""
    if active_scope() is None:
        return plain(sequences.called(iterable))
    push: Any = rewritten(plain, Form.PUSH, syntax)
    if cls == "generator":
        made = rewritten(plain, Form.WHOLE, syntax)(sequences.Later(iterable))  # type: ignore[misc]
        whole = lambda: plain(sequences.on_host(iterable))  # noqa: E731
        return _register(made, Producer(whole, lambda f: push(f, iterable), (plain, iterable)))
    if sequences.is_long(iterable) and host.is_host_code(plain, iterable):
        return _run_on_host(plain, iterable)
    items = _pushed_into_list(lambda consume: push(consume, iterable))
    return items if cls == "list" else note_created({"dict": dict, "set": set}[cls](items))


def _sum(items: Any, /, start: Any = 0) -> Any:
    if (whole := _whole(items)) is not None:
        total = operation("add", start, _like(items, np.sum(whole, axis=0)))()
        return _unless_empty(extents_of(whole)[0], total, start) if is_bounded(whole) else total
    if type(items) not in (list, tuple) or all(map(np.isscalar, items)):
        return sum(consumed(items), start)
    return functools.reduce(lambda a, b: operation("add", a, b)(), items, start)


def _unless_empty(terms: Extent, total: Any, start: Any) -> Any:
    """The sum of no terms is `start` itself, which may have another class or shape."""
    if lengths.interval(terms.length).low > 0:
        return total
    trace, is_empty = current_scope().trace, ops.equal(lengths.as_ir(terms.length), 0)
    if np.isscalar(total):
        return either(total, is_empty, start, total)
    if isinstance(start, np.ndarray) and as_array(start).type == as_array(total).type:
        return total
    cause = "the `sum` of an array with no rows is its start, which has another shape or dtype"
    way_out = "Write `a.sum(axis=0)`."
    if trace.trials and trace.trials[-1].has_fixed_count and isinstance(terms, Run):
        raise UnstableState(cause, way_out)  # often only the first trip's slice is empty
    if not trace.trials and trace.can_compute(is_empty):
        return start if trace.compute(is_empty, "the shape of a `sum`", may_warn=False) else total
    raise_if(is_empty, MergeError, f"{cause}. {way_out}")
    return total


def _folded(producer: Producer, name: str, unit: int, /, start: Any = None) -> Any:
    """With no list of the terms, whose number may then depend on traced values."""
    total = Cell(note_created(CellType(unit if start is None else start)), "sum")
    producer.push(lambda term: assign(total, operation(name, total.get(), term)()))
    return total.get()


_FOLDS: dict[Any, tuple[str, int]] = {sum: ("add", 0), math.prod: ("mul", 1)}


def _extreme(builtin: Function, otherwise: Function, *args: Any, **kwargs: Any) -> Any:
    whole = _whole(args[0]) if len(args) == 1 and not kwargs else None
    if whole is None or whole.ndim > 1 or whole.dtype.kind != "f":
        return otherwise(*args, **kwargs)
    keys = whole if builtin is max else -whole
    # Python's own keeps the first item against a NaN, and also if that is one.
    best = np.argmax(np.where(np.isnan(keys), -np.inf, keys))
    return _like(args[0], whole[np.where(np.isnan(whole[0]), 0, best)[()]])


def _whole(items: Any) -> Any:
    """A long sequence of traced numbers or arrays, as one array that adds up in the same way."""
    whole = packed(items) if current_scope().trace.has_rows else items
    if not isinstance(whole, ArrayLike) or whole.is_known:
        return None
    if is_bounded(whole):
        whole = whole.astype(np.int64) if whole.dtype == bool else whole
    elif whole.shape[:1] < (_FEW,):
        return None
    is_nested = not isinstance(items, ArrayLike) and not isinstance(
        items[-1], (ArrayLike, np.ndarray, float, int)
    )
    return (
        whole if (whole.dtype.kind in "fc" or whole.dtype == np.int64) and not is_nested else None
    )


def _like(items: Any, result: Any) -> Any:
    """A Python number, if all the items are."""
    kinds = [items] if isinstance(items, ArrayLike) else samples(items)
    return result if any(isinstance(x, (np.generic, np.ndarray)) for x in kinds) else result.item()


_CONSUMERS = frozenset(map(id, (list, tuple, sum, max, min, sorted, deque, math.fsum, math.prod)))
_CONSUMERS |= {id(np.fromiter)}


def _is_extend(function: Any) -> bool:
    is_method = getattr(function, "__name__", "") == "extend" and type(function) is type(len)
    return is_method and type(function.__self__) in (list, deque)


def _consume(function: Function, otherwise: Function, /, *args: Any, **kwargs: Any) -> Any:
    is_partial = function is np.fromiter and (args[2:] or "count" in kwargs)
    if args and not is_partial and (producer := take(args[0])):
        if producer.is_host_code():
            return host.run(_on_host, function, producer.plain, args[1:], kwargs, producer.roots)
        if function in _FOLDS:
            return _folded(producer, *_FOLDS[function], *args[1:], **kwargs)
        if _is_extend(function):  # whose generator may read the items that it has added
            append = cast(Any, function).__self__.append
            return producer.push(lambda x: current_scope().trace.rewrite(append)(x))
        args = (_pushed_into_list(producer.push), *args[1:])
        if function is np.fromiter:
            return (
                otherwise(*args, **kwargs) if not holds_traced(args[0]) else _array(*args, **kwargs)
            )
    if function is sum:
        return _sum(*args, **kwargs)
    if function is max or function is min:
        return _extreme(function, otherwise, *args, **kwargs)
    return otherwise(*args, **kwargs)


def _array(items: list[Any], dtype: Any) -> Any:
    return dispatch.call(np.array, (items, dtype), {})


def _on_host(function: Function, make: Function, args: Any, kwargs: Any, roots: Any) -> Any:
    """`roots` only shows what the generator can reach."""
    return function(make(), *args, **kwargs)


def consuming(function: Any, otherwise: Function) -> Function:
    """What to call for a function that takes all the items of its first argument."""
    if id(original(function)) in _CONSUMERS or _is_extend(function):
        return functools.partial(_consume, original(function), otherwise)
    return otherwise
