"""Random draws: with traced parameters, and inside compiled loops.

A loop reads its draws from tables. Those are filled on the host once the loop has been traced,
in Python's order, so the stream and the generator's final state are Python's own.
"""

from __future__ import annotations

import copy
import functools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tracer import ops
from tracer.arrays.base import ArrayLike
from tracer.arrays.conversion import as_value
from tracer.arrays.stacking import is_numeric
from tracer.arrays.traced import Traced, stand_in_for
from tracer.base import dtypes, trees
from tracer.base.dtypes import NDArray
from tracer.control import tables
from tracer.control.state import CarriedType
from tracer.ir import Tensor, Value
from tracer.recording.journal import CannotRoll, Construct
from tracer.recording.trace import active_trial, current_scope, is_policed, raise_if

Function = Callable[..., Any]

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
NOT_DRAWS = frozenset({"shuffle", "spawn", "get_state", "getstate", "getrandbits"})
"""These change an argument, or give what is no array."""
SEEDING = frozenset({"seed", "set_state", "setstate"})
_SIZE_POSITIONS = {
    **dict.fromkeys(("random", "random_sample", "standard_normal", "standard_exponential"), 0),
    "exponential": 1,
    "normal": 2,
    "uniform": 2,
    "lognormal": 2,
}
"""NumPy's methods for which one large draw is the same as many small ones."""


class Recorder(Protocol):
    """Under `compile`, it makes the draws again in each call."""

    def record(self, generator: Any, name: str, args: Any, kwargs: Any) -> Any: ...

    def record_tables(
        self, generator: Any, make: Callable[[], list[NDArray]], parameters: Sequence[Value]
    ) -> None: ...


class Recorded:
    """A generator, or one of its methods, whose draws are run-time values."""

    __slots__ = ()


class _Source(NamedTuple):
    generator: Any
    recorder: Recorder | None

    def draw(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if active_trial():
            return _from_table(self, name, args, kwargs)
        if self.recorder:
            return self.recorder.record(self.generator, name, args, kwargs)
        return getattr(self.generator, name)(*args, **kwargs)


def _require_not_negative(scale: Any, name: str) -> None:
    raise_if(as_value(np.less(scale, 0)), ValueError, f"{name} < 0")


def _standard(source: _Source, name: str, size: Any, *parameters: Any) -> Any:
    shape = np.broadcast_shapes(*map(np.shape, parameters))
    noise = source.draw(name, (shape or None) if size is None else size)
    if np.broadcast_shapes(shape, np.shape(noise)) != np.shape(noise):
        raise ValueError(f"shape mismatch: parameters of shape {shape} do not fit the size {size}")
    return noise


def _float(x: Any) -> Any:
    """As NumPy takes a parameter. A draw of no size is then a Python float."""
    array = np.asarray(x, float) if not isinstance(x, ArrayLike) else x.astype(float)
    return array if array.ndim else array.item()


def _normal(source: _Source, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    _require_not_negative(scale, "scale")
    return _float(loc) + _float(scale) * _standard(source, "standard_normal", size, loc, scale)


def _lognormal(source: _Source, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return _float(np.exp(_normal(source, mean, sigma, size)))


def _uniform(source: _Source, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    width = _float(high) - _float(low)
    if type(source.generator) is np.random.Generator:
        _require_not_negative(width, "high - low")
    return _float(low) + width * _standard(source, "random", size, low, high)


def _exponential(source: _Source, scale: Any = 1.0, size: Any = None) -> Any:
    _require_not_negative(scale, "scale")
    return _float(scale) * _standard(source, "standard_exponential", size, scale)


_NUMPYS = {f.__name__[1:]: f for f in (_normal, _lognormal, _uniform, _exponential)}
_PYTHONS: dict[str, Function] = {
    "gauss": lambda source, mu=0.0, sigma=1.0: mu + source.draw("gauss", 0.0, 1.0) * sigma,
    "normalvariate": lambda s, mu=0.0, sigma=1.0: mu + s.draw("normalvariate", 0.0, 1.0) * sigma,
    "lognormvariate": lambda s, mu, sigma: _float(np.exp(_PYTHONS["normalvariate"](s, mu, sigma))),
    "uniform": lambda source, a, b: a + (b - a) * source.draw("random"),
    "expovariate": lambda source, lambd=1.0: source.draw("expovariate", 1.0) / lambd,
}
"""Each distribution as a function of its parameters and of a draw that has none."""


class _Call(NamedTuple):
    generator: Any
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    type: Tensor

    def many(self, count: int) -> NDArray:
        method, at = getattr(self.generator, self.name), _SIZE_POSITIONS.get(self.name)
        if at is None or type(self.generator) is random.Random or self.args[at + 1 :]:
            return np.array([method(*self.args, **self.kwargs) for _ in range(count)])
        size = {"size": (count, *self.type.shape)}
        return method(*self.args[:at], **self.kwargs | size)  # type: ignore[no-any-return]


def _drawn(calls: Sequence[_Call], order: NDArray, capacities: Sequence[int]) -> list[NDArray]:
    """`order` says which of the calls each draw is."""
    pairs = zip(calls, capacities, strict=True)
    arrays = [np.zeros((count, *call.type.shape), call.type.dtype) for call, count in pairs]
    if len(calls) == 1:
        if len(order):
            arrays[0][: len(order)] = calls[0].many(len(order))
        return arrays
    methods = [functools.partial(getattr(c.generator, c.name), *c.args, **c.kwargs) for c in calls]
    counts = [0] * len(calls)
    for i in order.tolist():
        arrays[i][counts[i]] = methods[i]()
        counts[i] += 1
    return arrays


def _uncountable() -> CannotRoll:
    way_out = "Draw in every trip, whether it is used or not, or draw an array before the loop."
    return CannotRoll("how many random numbers it draws depends on a traced value", way_out)


class _Draws(tables.Table):
    """Of one call, however often that is made. The rows are a parameter of the trace."""

    def __init__(self, construct: Construct, call: _Call, kind: CarriedType) -> None:
        super().__init__(construct)
        self.call, self._kind = call, kind
        self.capacity = min(tables.most_runs_within(construct), 2**24)
        self.allocate()

    @property
    def row_bytes(self) -> int:
        return self.call.type.size * self.call.type.dtype.itemsize

    def allocate(self) -> None:
        shape, dtype = self.call.type
        self.parameter = Value(Tensor((self.capacity, *shape), dtype), None, current_scope().trace)

    def next_draw(self) -> Traced:
        value = ops.item_of(self.parameter, tables.position(self.next_row()))
        return stand_in_for(value, self._kind.python_kind, self._kind.order)

    def settle(self, final: Mapping[Any, Any]) -> None:
        count = self.final_length(final, "the number of random draws")
        if count is None:
            raise _uncountable()
        self.fit(count)


class _Stream(tables.Table):
    """The order in which a construct draws from one generator."""

    def __init__(self, construct: Construct, source: _Source) -> None:
        super().__init__(construct)
        self._source = source
        self.members: list[_Draws] = []
        self._order = np.zeros(0, int)
        self.capacity = min(2 * tables.most_runs_within(construct), 2**16)
        self.reallocate()

    def allocate(self) -> None:
        self.set_column("call", ops.full((self.capacity,), 0, dtypes.int32))

    def note(self, draws: _Draws) -> None:
        self.members += [] if draws in self.members else [draws]
        number = ops.constant(self.members.index(draws), dtypes.int32)
        self.write_into("call", self.next_row(), number)

    def settle(self, final: Mapping[Any, Any]) -> None:
        count = self.final_length(final, "the number of random draws")
        order: Any = None if count is None else np.zeros(count, int)
        if count and self.members[1:]:
            self.fit(count)
            order = current_scope().trace.find_now(
                final[self.columns["call"]], "the order of random draws"
            )
        if order is None:
            raise _uncountable()
        self._order = order[:count]

    def commit(self) -> None:
        trace, (generator, recorder) = current_scope().trace, self._source
        calls, capacities = zip(*((x.call, x.capacity) for x in self.members), strict=True)
        make = functools.partial(_drawn, calls, self._order, capacities)
        parameters = [x.parameter for x in self.members]
        trace.parameters += parameters
        if recorder:
            return recorder.record_tables(generator, make, parameters)
        for parameter, array in zip(parameters, make(), strict=True):
            trace.inputs.bind(parameter, array, is_host_constant=True)
        return None


def _plain(x: Any) -> Any:
    if isinstance(x, ArrayLike):
        return np.array(x.concrete("a parameter of a random draw"))[()]
    return x.copy() if isinstance(x, np.ndarray) else x


def _key(x: Any) -> tuple[Any, ...]:
    return (x.shape, x.dtype, x.tobytes()) if isinstance(x, np.ndarray) else (type(x), x)


def _from_table(source: _Source, name: str, args: Any, kwargs: Any) -> Any:
    generator, outermost = source.generator, current_scope().trace.constructs[0]
    leaves, structure = trees.flatten((args, kwargs))
    leaves = list(map(_plain, leaves))
    args, kwargs = trees.unflatten(structure, leaves)
    is_choice = type(generator) is random.Random and name == "choice"  # of any type
    if name in NOT_DRAWS | SEEDING or "out" in kwargs or is_choice:
        raise CannotRoll(f"it calls `{name}`")

    def new_table() -> _Draws:
        sample = getattr(copy.deepcopy(generator), name)(*args, **kwargs)
        if not is_numeric(sample):
            raise CannotRoll(f"it calls `{name}`")
        kind = CarriedType.of(sample)
        return _Draws(outermost, _Call(generator, name, args, kwargs, kind.type), kind)

    key = id(generator), name, structure, *map(_key, leaves)
    draws = tables.table_of(outermost, key, new_table)
    bits = getattr(generator, "_bit_generator", generator)  # which two generators may share
    tables.table_of(outermost, ("draws", id(bits)), lambda: _Stream(outermost, source)).note(draws)
    return draws.next_draw()


def is_only_on_host(construct: Construct, value: Value) -> bool:
    """Whether `value` is a table of draws that plain Python would make just as well."""
    streams = (x for x in construct.tables.values() if isinstance(x, _Stream))
    return any(x.parameter is value for s in streams if not s._source.recorder for x in s.members)


def _draw(source: _Source, name: str, otherwise: Function, /, *args: Any, **kwargs: Any) -> Any:
    formula = (_PYTHONS if type(source.generator) is random.Random else _NUMPYS).get(name)
    leaves = trees.flatten((args, kwargs))[0] if formula else ()
    if formula and any(isinstance(x, ArrayLike) and not x.is_known for x in leaves):
        return formula(source, *args, **kwargs)
    if source.recorder or active_trial():
        return source.draw(name, *args, **kwargs)
    return otherwise(*args, **kwargs)


def drawing(function: Any, otherwise: Function) -> Function:
    """What to call for a method of a generator."""
    recorder = function.active_recorder() if issubclass(type(function), Recorded) else None
    method = function.__wrapped__ if recorder else function
    generator = getattr(method, "__self__", None)
    if type(generator) not in _GENERATORS or (active_trial() and not is_policed()):
        return otherwise
    return functools.partial(_draw, _Source(generator, recorder), method.__name__, otherwise)
