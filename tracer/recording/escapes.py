"""Make sure that `float(x)` never drops a derivative unnoticed.

`float(x)` has to return a real float, and Python's arithmetic on that is invisible to us: the
value has escaped. Anything computed from it can re-enter the trace only as a new constant. So an
escape is harmless unless the differentiated result depends on a float constant created after it.
The escaped float itself is recognised by identity, and stands for the value that it came from.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from types import FrameType, ModuleType
from typing import NamedTuple

import numpy as np

from tracer import ops
from tracer.base import bytecode, dtypes
from tracer.base.dtypes import NDArray
from tracer.base.errors import TracingError
from tracer.base.source import Source, user_frame, user_line
from tracer.ir import Value


class Escape(NamedTuple):
    number: complex
    value: Value
    source: Source


def _lost(escape: Escape) -> TracingError:
    return TracingError.at_line(
        "a traced value became a plain number here (by `float()`, a store into an ndarray from "
        "outside the function, or compiled code), and the result may depend on that number, "
        "whose derivative is lost.",
        "Keep the value as it is or use `.item()`, make the array with `np.zeros` or `np.array` "
        "inside the function, or wrap the value in `ad.stop_gradient`.",
        escape.source,
    )


def _holders(frame: FrameType) -> Iterator[Collection[object]]:
    """The frame's variables, and the items and attributes of each."""
    for variables in (frame.f_globals, frame.f_locals):
        yield tuple(variables.values())
        for x in list(variables.values()):
            if type(x) in (list, tuple):
                yield x
            elif type(x) is dict:
                if all(type(key) in (str, int) for key in x):  # else it may be a memo
                    yield x.values()
            elif type(x) is not ModuleType:
                yield getattr(x, "__dict__", {}).values()


def _independent_floats(frames: list[FrameType], number: complex) -> Iterator[float]:
    """The floats that the frames hold as `number` escapes, but for those that a memo may hold.

    One that is kept beside an equal of `number` may be a result for it from an earlier call.
    """
    may_look_up = any(bytecode.compares(frame.f_code) for frame in frames)
    for holder in (holder for frame in frames for holder in _holders(frame)):
        floats = [x for x in holder if type(x) is float]
        if not (may_look_up and type(holder) is not list and number in floats):
            yield from floats


def _arrays_stored_into(frame: FrameType) -> Iterator[NDArray]:
    """The ndarrays that the frame's code may store into by name: `k[0] = ...`, `self.k[:] = ...`"""
    names = bytecode.names_stored_into(frame.f_code)
    variables = {**frame.f_globals, **frame.f_locals} if names else {}
    for x in (variables[name] for name in names & variables.keys()):
        inner = x.values() if type(x) is dict else getattr(x, "__dict__", {}).values()
        yield from (array for array in (x, *inner) if type(array) is np.ndarray)


class Escapes:
    """Tracks where derivatives flow in a trace, and the numbers that have left it."""

    def __init__(self) -> None:
        self.bindings: dict[Value, Value] = {}
        """What each parameter of a nested scope stands for: a value, or one item of a batch."""
        self.derivatives_open = 0
        """How many differentiating transforms enclose the running code."""
        self._escapes: dict[int, Escape] = {}
        self._suspects: dict[Value, Escape] = {}
        self._variables: set[Value] = set()
        self._varied: set[Value] = set()
        self._not_varied: set[Value] = set()
        self._older_floats: dict[int, float] = {}
        self._is_stored_at_once = False
        """Whether NumPy itself may have asked for a number, to store it into an ndarray."""
        self._store_targets: dict[int, NDArray] = {}
        self._placeholder: Escape | None = None

    def __len__(self) -> int:
        return len(self._escapes)

    def add_variables(self, values: Collection[Value]) -> None:
        """Note that a derivative is being taken with respect to `values`."""
        self._variables.update(values)
        self._varied.update(values)

    def drop_variables(self, values: Iterable[Value]) -> None:
        self._variables.difference_update(values)
        self._varied = set(self._variables)

    @contextlib.contextmanager
    def differentiating(self, values: Collection[Value]) -> Iterator[None]:
        """Treat `values` as variables while a transform traces its function of them."""
        self.add_variables(values)
        self.derivatives_open += 1
        try:
            yield
        finally:
            self.derivatives_open -= 1
            self.drop_variables(values)

    def carries_derivative(self, value: Value) -> bool:
        seen: set[Value] = set()
        for source in self._sources([value], seen, skip=self._not_varied.__contains__):
            if source in self._varied:
                self._varied.add(value)
                return True
        self._not_varied |= seen
        return False

    def derivative_bypasses(self, values: Iterable[Value], gates: Collection[Value]) -> bool:
        """Whether a derivative reaches `values` by a path that avoids all of `gates`."""
        sources = self._sources(values, set(), skip=gates.__contains__)
        return any(source in self._variables for source in sources)

    def record(self, number: complex, value: Value) -> None:
        frames = bytecode.traced_frames()
        site = bytecode.site_of(frames[0]) if frames else None
        if site and site.is_formatting:
            return
        if not self._escapes:
            self._older_floats = {id(x): x for x in _independent_floats(frames, number)}
        self._is_stored_at_once |= not site or site.callee != {"float"} or site.line_stores_item
        self._escapes[id(number)] = Escape(number, value, user_line())
        for frame in frames:
            self._store_targets.update((id(x), x) for x in _arrays_stored_into(frame))

    def note_store(self, array: NDArray) -> None:
        if self._escapes:
            self._store_targets[id(array)] = array

    def may_be_stored_in(self, array: NDArray) -> bool:
        """Whether `array` may have got a number from an escape, though its bits are as before."""
        if not self._escapes or not dtypes.is_inexact(dtypes.native(array.dtype)):
            return False
        numbers = np.array([escape.number for escape in self._escapes.values()])
        return (
            self._is_stored_at_once
            or any(np.may_share_memory(array, x) for x in self._store_targets.values())
            or bool(np.isin(array, numbers[numbers != 0]).any())  # a zero is too common to tell
        )

    def predates(self, number: object) -> bool:
        """Whether `number` existed before the first escape, and so was not computed from one."""
        frame = user_frame()
        literals = frame.f_code.co_consts if frame else ()
        return id(number) in self._older_floats or any(number is x for x in literals)

    def record_placeholder(self, number: complex, value: Value) -> None:
        """Like `record`, for a dummy number, which the user's function must return unchanged."""
        self.settle(None)
        self.record(number, value)
        self._placeholder = self._escapes[id(number)]

    def settle(self, result: object) -> Value | None:
        """Check that a pending placeholder is the function's `result`, and return its value."""
        placeholder, self._placeholder = self._placeholder, None
        if placeholder and result is not placeholder.number:
            raise _lost(placeholder)
        return placeholder.value if placeholder else None

    def clear(self) -> None:
        self._store_targets.clear()

    def origin(self, number: object) -> Value | None:
        """The value that `number` was converted from, if it is that very object."""
        escape = self._escapes.get(id(number))
        return escape.value if escape else None

    def watch(self, constant: Value) -> Value:
        """Note a new constant from the host, which may be computed from the latest escape."""
        if self._escapes and dtypes.is_inexact(constant.dtype):
            self._suspects[constant] = next(reversed(self._escapes.values()))
        return constant

    def require_none_reach(self, results: Iterable[Value]) -> None:
        if not self._suspects:
            return
        for source in self._sources(results, set(), into_regions=True):
            if source in self._suspects:
                raise _lost(self._suspects[source])

    def _sources(
        self,
        values: Iterable[Value],
        seen: set[Value],
        *,
        skip: Callable[[Value], bool] = lambda _: False,
        into_regions: bool = False,
    ) -> Iterator[Value]:
        """`values`, and every value from which a derivative can flow to them."""
        pending = list(values)
        while pending:
            value = pending.pop()
            if value in seen or skip(value) or not dtypes.is_inexact(value.dtype):
                continue
            seen.add(value)
            yield value
            node = value.producer
            if value in self.bindings:
                pending.append(self.bindings[value])
            elif node is not None and node.op is not ops.stop_gradient:
                pending += node.inputs
                if into_regions:
                    pending += (result for region in node.regions for result in region.results)
