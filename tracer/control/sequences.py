"""What a `for` loop can run over without being unrolled."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tracer import ops
from tracer.arrays.base import ArrayLike, PythonKind
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import scalar
from tracer.base import dtypes
from tracer.control.stores import consumed
from tracer.ir import Value
from tracer.recording.trace import current_scope


class Indexed(NamedTuple):
    length: int | Value
    bound: int | None
    at: Callable[[Any], Any]
    """The item at a position, which is an `int` or an IR value."""


class Lazy:
    """A deferred call of `range`, `enumerate`, `zip` or `reversed` in the header of a loop."""

    def __init__(self, function: Callable[..., Iterable[Any]], *args: Any, **kwargs: Any) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs

    def __iter__(self) -> Iterator[Any]:
        return iter(self.call())

    def call(self) -> Iterable[Any]:
        args = [x.call() if isinstance(x, Lazy) else consumed(x) for x in self.args]
        return self.function(*args, **self.kwargs)


def _number(position: int | Value) -> Any:
    return scalar(position, PythonKind.NUMBER) if isinstance(position, Value) else position


def _range(*args: Any) -> Indexed | None:
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    if not any(isinstance(x, ArrayLike) for x in args):
        numbers = range(*args)
        return Indexed(
            len(numbers), len(numbers), lambda i: _number(numbers.start + numbers.step * i)
        )
    if isinstance(step, ArrayLike) or not step or len(args) > 3:
        return None
    if any(as_array(x).ndim or as_array(x).dtype.kind not in "iu" for x in (start, stop)):
        return None
    first = as_value(start, dtypes.int64)
    end = as_value(stop, dtypes.int64)
    step = operator.index(step)
    distance = end - first if step > 0 else first - end
    ranges = current_scope().trace.ranges
    (first_low, first_high), (end_low, end_high) = ranges.of(first), ranges.of(end)
    span = (first_low, end_high - 1) if step > 0 else (end_low + 1, first_high)

    def at(i: Value) -> Any:
        position = first + step * i
        if ranges.is_tight(first) and ranges.is_tight(end):
            ranges.assume(position, *span)
        return _number(position)

    length = ops.maximum((distance + (abs(step) - 1)) / abs(step), 0)
    most_trips = max(-(-ranges.of(distance).high // abs(step)), 0)
    return Indexed(length, most_trips if ranges.is_tight(distance) else None, at)


def _enumerate(iterable: Any, start: Any = 0) -> Indexed | None:
    inner = indexed(iterable)
    return inner and inner._replace(at=lambda i: (start + _number(i), inner.at(i)))


def _zip(*iterables: Any, strict: bool = False) -> Indexed | None:
    parts = [part for part in map(indexed, iterables) if part and isinstance(part.length, int)]
    lengths = {part.bound or 0 for part in parts}
    if not parts or len(parts) < len(iterables) or (strict and len(lengths) > 1):
        return None
    return Indexed(min(lengths), min(lengths), lambda i: tuple(part.at(i) for part in parts))


def _reversed(sequence: Any) -> Indexed | None:
    is_reversible = not isinstance(sequence, Lazy) or sequence.function is range
    inner = indexed(sequence) if is_reversible else None
    return inner and inner._replace(at=lambda i: inner.at(inner.length - 1 - i))


WRAPPERS: dict[Any, Callable[..., Indexed | None]] = {
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
}


def indexed(iterable: Any) -> Indexed | None:
    if isinstance(iterable, Lazy):
        return WRAPPERS[iterable.function](*iterable.args, **iterable.kwargs)
    if type(iterable) is range:
        return _range(iterable.start, iterable.stop, iterable.step)
    is_array = isinstance(iterable, ArrayLike) or type(iterable) is np.ndarray
    if not is_array or not iterable.ndim or iterable.dtype not in dtypes.KINDS:
        return None

    def at(i: Any) -> Any:
        return as_array(iterable)[_number(i)] if isinstance(i, Value) else iterable[i]

    return Indexed(len(iterable), len(iterable), at)
