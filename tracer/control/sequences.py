"""What a `for` loop can run over without being unrolled."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from tracer import ops
from tracer.arrays import lengths
from tracer.arrays.base import ArrayLike, PythonKind
from tracer.arrays.bounded import Bounded
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import Traced, scalar
from tracer.base import dtypes
from tracer.control import host, list_reads, lists, messages
from tracer.control.stores import consumed
from tracer.ir import Value
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import current_scope

_MOST_INDICES = 2**22
_ON_INTS = operator.floordiv, operator.mod
_OF_A_DICT = (dict, *map(type, ({}.items(), {}.keys(), {}.values())))
_SIZED = (range, list, tuple, set, str, *_OF_A_DICT)


class Indexed(NamedTuple):
    length: int | Value
    bound: int | None
    at: Callable[[Any], Any]
    """The item at a position, which is an `int` or an IR value."""
    is_list: bool = False
    """Whether its items have to be stacked first."""
    after_trip: Sequence[Callable[[], None]] = ()
    """Each raises if a traced trip has changed what the loop runs over."""
    bars: Sequence[Any] = ()
    can_resume: bool = True
    """Whether a new iterator can take over after some trips."""


class Lazy:
    """A deferred call of one of the `WRAPPERS` in the header of a loop."""

    def __init__(self, function: Callable[..., Iterable[Any]], *args: Any, **kwargs: Any) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs

    def __iter__(self) -> Iterator[Any]:
        return iter(self.call())

    def call(self) -> Iterable[Any]:
        return self.function(*map(called, self.args), **self.kwargs)


def called(iterable: Any) -> Any:
    return iterable.call() if type(iterable) is Lazy else consumed(iterable)


def on_host(iterable: Any) -> Any:
    """For host code to run over."""
    if type(iterable) is Lazy:
        return iterable.function(*map(on_host, iterable.args), **iterable.kwargs)
    return host.real(iterable)


class Later:
    """For a generator that may never run, since its push form does."""

    def __init__(self, iterable: Any) -> None:
        self._iterable = consumed(iterable)

    def __iter__(self) -> Iterator[Any]:
        x = self._iterable
        is_iterable = getattr(type(x), "__iter__", None) or hasattr(type(x), "__getitem__")
        return itertools.chain.from_iterable([x]) if is_iterable else iter(x)


def deferring(function: Any, *args: Any, **kwargs: Any) -> Lazy:
    if function is itertools.product:  # which reads its arguments at once
        args = tuple(map(_as_it_is_now, args))
    elif function is itertools.combinations and args:
        args = _as_it_is_now(args[0]), *args[1:]
    return Lazy(function, *args, **kwargs)


def _as_it_is_now(iterable: Any) -> Any:
    if type(iterable) is range or (type(iterable) is Lazy and iterable.function is range):
        return iterable
    is_vector = isinstance(iterable, np.ndarray) and iterable.ndim == 1
    return iterable.copy() if is_vector else tuple(called(iterable))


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


def _together(parts: Sequence[Indexed], length: int, at: Callable[[Any], Any]) -> Indexed:
    checks, bars = (
        [x for part in parts for x in getattr(part, name)] for name in ("after_trip", "bars")
    )
    is_list, can_resume = any(x.is_list for x in parts), all(x.can_resume for x in parts)
    return Indexed(length, length, at, is_list, checks, bars, can_resume)


def _of_fixed_length(iterables: Sequence[Any]) -> list[Indexed]:
    """Empty unless all are."""
    parts = [part for part in map(indexed, iterables) if part and isinstance(part.length, int)]
    return parts if len(parts) == len(iterables) else []


def _zip(*iterables: Any, strict: bool = False) -> Indexed | None:
    parts = [part for part in map(indexed, iterables) if part and part.bound is not None]
    if not parts or len(parts) < len(iterables):
        return None
    if strict and not all(lengths.are_equal(part.length, parts[0].length) for part in parts):
        return None
    bound = min(part.bound or 0 for part in parts)
    whole = _together(parts, bound, lambda i: tuple(part.at(i) for part in parts))
    return whole._replace(length=functools.reduce(lengths.lesser, (x.length for x in parts)))


def _product(*iterables: Any, repeat: int = 1) -> Indexed | None:
    parts = _of_fixed_length(iterables) * repeat
    sizes = [part.bound or 0 for part in parts]

    def at(i: Any) -> tuple[Any, ...]:
        divide, remainder = (ops.divide, ops.remainder) if isinstance(i, Value) else _ON_INTS
        digits = (remainder(divide(i, math.prod(sizes[k + 1 :])), n) for k, n in enumerate(sizes))
        return tuple(part.at(digit) for part, digit in zip(parts, digits, strict=True))

    return _together(parts, math.prod(sizes), at) if parts else None


def _ndindex(*shape: Any) -> Indexed | None:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    is_fixed = all(isinstance(n, (int, np.integer)) and not isinstance(n, ArrayLike) for n in sizes)
    return _product(*map(range, sizes)) if is_fixed and min(sizes, default=0) > 0 else None


def _ndenumerate(array: Any) -> Indexed | None:
    indices = _ndindex(array.shape) if isinstance(array, np.ndarray) and indexed(array) else None

    def at(i: Any) -> Any:
        assert indices is not None
        index = indices.at(i)
        return index, (as_array(array) if isinstance(i, Value) else array)[index]

    return indices and indices._replace(at=at)


def _pairwise(iterable: Any) -> Indexed | None:
    """Python keeps the item that it has read, and so misses a store of the trip before."""
    if not (parts := _of_fixed_length([iterable])):
        return None
    (inner,), seen = parts, list[Any]()

    def at(i: Any) -> Any:
        seen[:] = _contents(iterable)
        return inner.at(i), inner.at(i + 1)

    def require_unchanged() -> None:
        if not _are_same(seen, _contents(iterable)):
            raise CannotRoll("it changes what it runs over in pairs", "Use indices.")

    whole = _together(parts, max((inner.bound or 0) - 1, 0), at)
    return whole._replace(after_trip=[*whole.after_trip, require_unchanged], can_resume=False)


def _contents(iterable: Any) -> list[Any]:
    """Objects that are all the same for as long as it is not changed."""
    if type(iterable) is Lazy:
        return [x for argument in iterable.args for x in _contents(argument)]
    if isinstance(iterable, Traced):
        return [iterable.buffer.contents]
    return [type(iterable), *(iterable if type(iterable) is list else ())]


def _are_same(a: Collection[Any], b: Collection[Any]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _combinations(iterable: Any, r: Any) -> Indexed | None:
    if not (parts := _of_fixed_length([iterable])) or type(r) is not int:
        return None
    (inner,), size = parts, parts[0].bound or 0
    if not 0 < math.comb(size, r) * r <= _MOST_INDICES:
        return None
    chosen = np.array(list(itertools.combinations(range(size), r)))

    def at(i: Any) -> Any:
        if not isinstance(i, Value):
            return tuple(map(inner.at, chosen[i].tolist()))
        row = ops.item_of(as_value(chosen), i)
        picks = [ops.item_of(row, ops.integer(k)) for k in range(r)]
        for pick in picks:
            current_scope().trace.ranges.assume(pick, 0, size - 1)
        return tuple(map(inner.at, picks))

    return _together(parts, len(chosen), at)


def _count(start: Any = 0, step: Any = 1) -> Indexed | None:
    if type(start) is not int or type(step) is not int:
        return None
    return Indexed(ops.integer(ops.UNLIMITED), None, lambda i: _number(start + step * i))


def _list(items: Any) -> Indexed:
    length = len(items)

    def at(i: Any) -> Any:
        is_traced = isinstance(i, Value) and type(items) not in lists.GUARDED
        return list_reads.item_at(items, _number(i)) if is_traced else items[_number(i)]

    def require_same_length() -> None:
        if type(now := lists.length(items)) is not int or now != length:
            raise CannotRoll("it appends to the list that it runs over")

    return Indexed(length, length, at, True, [require_same_length])


def _dictionary(view: Any) -> Indexed:
    """Or one of its views."""
    values = getattr(view, "mapping", view).values()
    before = list(values)

    def require_same_values() -> None:
        if not _are_same(values, before):
            raise CannotRoll("it changes the dictionary that it runs over")

    return _list(list(view))._replace(after_trip=[require_same_values])


def _is_series(x: Any) -> bool:
    return type(x) is getattr(sys.modules.get("pandas"), "Series", None)


def _series(series: Any) -> Indexed:
    before = series.copy()

    def require_same_values() -> None:
        if not series.equals(before):
            raise CannotRoll("it changes the series that it runs over")

    return _list(list(series))._replace(after_trip=[require_same_values])


def _reversed(sequence: Any) -> Indexed | None:
    is_reversible = not isinstance(sequence, Lazy) or sequence.function is range
    is_reversible = is_reversible and not (
        messages.is_progress_bar(sequence) or _is_series(sequence)
    )
    inner = indexed(sequence) if is_reversible else None
    return inner and inner._replace(at=lambda i: inner.at(inner.length - 1 - i))


WRAPPERS: dict[Any, Callable[..., Indexed | None]] = {
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    itertools.product: _product,
    itertools.pairwise: _pairwise,
    itertools.combinations: _combinations,
    itertools.count: _count,
    np.ndindex: _ndindex,
    np.ndenumerate: _ndenumerate,
}


def indexed(iterable: Any) -> Indexed | None:
    if isinstance(iterable, Lazy):
        return WRAPPERS[iterable.function](*iterable.args, **iterable.kwargs)
    if type(iterable) is range:
        return _range(iterable.start, iterable.stop, iterable.step)
    if type(iterable) in (list, tuple):
        return _list(iterable)
    if type(iterable) in _OF_A_DICT:
        return _dictionary(iterable)
    if _is_series(iterable):
        return _series(iterable)
    if messages.is_progress_bar(iterable) and (
        inner := indexed(getattr(iterable, "iterable", None))
    ):
        return inner._replace(bars=[*inner.bars, iterable])
    is_array = isinstance(iterable, ArrayLike) or type(iterable) is np.ndarray
    if not is_array or not iterable.ndim or iterable.dtype not in dtypes.KINDS:
        return None

    def at(i: Any) -> Any:
        return as_array(iterable)[_number(i)] if isinstance(i, Value) else iterable[i]

    if isinstance(iterable, Bounded):
        length = iterable.extents[0].length
        return Indexed(length, lengths.interval(length).high, at)
    return Indexed(len(iterable), len(iterable), at)


def settle_lengths(iterable: Any) -> bool:
    """Settle the bounded arrays that it runs over; False if there are none."""
    if type(iterable) is Lazy:
        return any(list(map(settle_lengths, iterable.args)))
    if isinstance(iterable, Bounded):
        return iterable.settled() is iterable
    return False


def is_finite(iterable: Any) -> bool:
    if isinstance(iterable, Lazy):
        sizes = (range, np.ndindex)
        return iterable.function in sizes or (
            iterable.function is not itertools.count
            and all(is_finite(x) or type(x) is int for x in iterable.args)
        )
    return isinstance(iterable, (Sized, np.ndarray))


def is_long(iterable: Any) -> bool:
    """Or of a length that is not known."""
    if type(iterable) is Lazy:
        if iterable.function is range and all(type(x) is int for x in iterable.args):
            return is_long(range(*iterable.args))
        return iterable.function not in (zip, enumerate, reversed) or is_long(iterable.args[0])
    is_sized = type(iterable) in _SIZED or (isinstance(iterable, np.ndarray) and iterable.ndim)
    return not is_sized or len(iterable) > host.PATIENCE
