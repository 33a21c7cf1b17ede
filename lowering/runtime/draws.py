"""Random draws under `compile`: each call makes them again, and passes them to the program.

While the function is traced, each generator that it can reach makes way for one that records its
draws. A draw that goes around those shows in the generator's state.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import random
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.arrays.base import PythonKind
from tracer.arrays.conversion import python_kind_of
from tracer.arrays.layout import order_of
from tracer.arrays.traced import Traced, stand_in_for
from tracer.base import dtypes, trees
from tracer.base.dtypes import NDArray
from tracer.base.places import Place
from tracer.base.source import treatment_of
from tracer.control.draws import NOT_DRAWS, SEEDING, Recorded
from tracer.ir import Value
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import active_scope, active_trial, current_scope

_NUMPYS, _PYTHONS = np.random.normal.__self__, random.random.__self__  # type: ignore[attr-defined]
_UNBOUND_METHODS = {
    id(np.random.seed): "seed",
    id(np.random.ranf): "random_sample",
    id(np.random.sample): "random_sample",
}
"""The functions of `np.random` that are not methods of its generator."""


class _Kind(NamedTuple):
    state: Callable[[Any], Any]
    restore: Callable[[Any, Any], None]
    twin: Callable[[Any, Any], Any] | None = None
    """An instance of a subclass, which passes the type tests of compiled code."""


def _set_state(bits: Any, state: Any) -> None:
    bits.state = state


_KINDS: dict[type, _Kind] = {
    np.random.BitGenerator: _Kind(lambda bits: bits.state, _set_state),
    np.random.SeedSequence: _Kind(lambda seeds: seeds.n_children_spawned, lambda seeds, _: None),
    np.random.Generator: _Kind(
        lambda rng: rng.bit_generator.state,
        lambda rng, state: _set_state(rng.bit_generator, state),
        lambda cls, rng: cls(rng.bit_generator),
    ),
    np.random.RandomState: _Kind(
        lambda rng: rng.get_state(legacy=False),
        np.random.RandomState.set_state,
        lambda cls, rng: cls(rng._bit_generator),
    ),
    random.Random: _Kind(
        random.Random.getstate, random.Random.setstate, lambda cls, _: cls.__new__(cls)
    ),
}


def _kind_of(x: object) -> _Kind | None:
    return next((kind for cls, kind in _KINDS.items() if issubclass(type(x), cls)), None)


def _are_equal(a: Any, b: Any) -> bool:
    if type(a) is dict:
        return all(_are_equal(a[key], b.get(key)) for key in a)
    return bool(np.array_equal(a, b) if type(a) is np.ndarray else a == b)


class Draw(NamedTuple):
    generator: Any
    make: Callable[[], list[NDArray]]
    is_input: bool
    """Whether the program takes the results. If not, the call only moves the generator on."""


def repeat(draws: Iterable[Draw]) -> list[NDArray]:
    """Make the draws again, and return the program's inputs."""
    made = [(draw.is_input, draw.make()) for draw in draws]
    return [array for is_input, arrays in made if is_input for array in arrays]


class _RecordedMethod(Recorded):
    def __init__(self, recorder: DrawRecorder, generator: Any, name: str) -> None:
        self.__wrapped__: Any = getattr(generator, name)
        functools.update_wrapper(self, self.__wrapped__, updated=())
        self._recorder, self._generator, self._name = recorder, generator, name

    def active_recorder(self) -> DrawRecorder | None:
        return self._recorder if self._recorder.is_recording() else None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (self.active_recorder() and treatment_of(sys._getframe(1).f_globals).is_intercepted):
            return self.__wrapped__(*args, **kwargs)
        if active_trial():
            raise CannotRoll(f"it calls `{self._name}`")
        return self._recorder.record(self._generator, self._name, args, kwargs)


def generators_in(found: Iterable[tuple[Place | None, Any]]) -> dict[int, Any]:
    owners = (_as_method(x)[0] for _, x in found)
    return {id(x): x for x in owners if _kind_of(x)}


class DrawRecorder:
    SWAPPING = threading.RLock()
    """One trace at a time puts its twins in their places."""

    def __init__(self, found: Sequence[tuple[Place | None, Any]]) -> None:
        self.draws: list[Draw] = []
        self.inputs: dict[Value, NDArray] = {}
        """The parameter for each draw that the program takes, with the number that was drawn."""
        self.are_all_recorded = True
        self.is_state_read = False
        """Whether a generator has been copied, so that its state shows in the trace."""
        self.generators = {id(x): x for x in (_NUMPYS, _PYTHONS)} | generators_in(found)
        self._thread = threading.get_ident()
        self._seeded: set[int] = set()
        self._swaps: list[tuple[Place, Any]] = []
        self.originals: dict[int, Any] = {}
        """By the identity of each twin."""
        twins: dict[int, Any] = {}
        for place, x in found:
            owner, name = _as_method(x)
            if place is not None and type(owner) in _KINDS and _KINDS[type(owner)].twin:
                if id(x) not in twins:
                    twins[id(x)] = _RecordedMethod(self, owner, name) if name else self._twin(owner)
                self._swaps.append((place, twins[id(x)]))
                self.originals[id(twins[id(x)])] = x
        self._initial = self._expected = self._states()

    @property
    def has_twins(self) -> bool:
        return bool(self._swaps)

    def has_swapped(self, x: object) -> bool:
        return any(x is original for original in self.originals.values())

    def _states(self) -> list[Any]:
        return [kind.state(x) for x in self.generators.values() if (kind := _kind_of(x))]

    def _note_other_draws(self) -> None:
        self.are_all_recorded &= all(map(_are_equal, self._states(), self._expected))

    def rewind(self) -> None:
        for x, state in zip(self.generators.values(), self._initial, strict=True):
            if (kind := _kind_of(x)) and not _are_equal(kind.state(x), state):
                kind.restore(x, state)

    @contextlib.contextmanager
    def recording(self, search: Callable[[], Iterable[tuple[Place | None, Any]]]) -> Iterator[None]:
        """`search` finds the places to which the function may have copied a twin."""
        for place, twin in self._swaps:
            place.set(twin)
        try:
            yield
        finally:
            for holder, x in [*self._swaps, *search()] if self._swaps else ():
                if holder is not None and id(x) in self.originals and holder.get() is x:
                    holder.set(self.originals[id(x)])
            self._note_other_draws()
            self._thread = 0

    def _twin(self, generator: Any) -> Any:
        def attribute(_: Any, name: str) -> Any:
            found = getattr(generator, name)
            self.are_all_recorded &= not name.endswith("bit_generator")  # whose state may be set
            self.is_state_read |= name.startswith(
                ("__reduce", "__getstate", "__deepcopy", "__copy")
            )
            is_method = callable(found) and not name.startswith("_")
            return _RecordedMethod(self, generator, name) if is_method else found

        cls, make = type(generator), _KINDS[type(generator)].twin
        assert make is not None
        return make(type(cls.__name__, (cls, Recorded), {"__getattribute__": attribute}), generator)

    def is_recording(self) -> bool:
        return threading.get_ident() == self._thread and active_scope() is not None

    def record_tables(
        self, generator: Any, make: Callable[[], list[NDArray]], parameters: Sequence[Value]
    ) -> None:
        self._note_other_draws()
        arrays = dict(zip(parameters, make(), strict=True))
        self._expected = self._states()
        is_input = id(generator) not in self._seeded
        self.draws.append(Draw(generator, make, is_input))
        self.inputs |= arrays if is_input else {}
        for parameter, array in arrays.items():
            current_scope().trace.inputs.bind(parameter, array, is_host_constant=not is_input)

    def record(self, generator: Any, name: str, args: Any, kwargs: Any) -> Any:
        method = getattr(generator, name)
        is_choice = isinstance(generator, random.Random) and name == "choice"  # of any type
        if name in NOT_DRAWS or "out" in kwargs or is_choice:
            self.are_all_recorded = False
            return method(*args, **kwargs)
        self._note_other_draws()
        args, kwargs = trees.map_leaves(_snapshot, (args, kwargs))
        result = method(*args, **kwargs)
        self._expected = self._states()
        if name in SEEDING and any(x is not None for x in (*args, *kwargs.values())):
            self._seeded.add(id(generator))
        is_input = result is not None and id(generator) not in self._seeded
        self.draws.append(Draw(generator, lambda: [np.asarray(method(*args, **kwargs))], is_input))
        if not is_input:
            return result
        array = np.asarray(result)
        if array.dtype not in dtypes.KINDS or type(result) in (list, tuple):
            self.are_all_recorded = False
            return result
        python_kind = python_kind_of(result) or PythonKind.NUMBER
        parameter = current_scope().trace.inputs.add(array)
        self.inputs[parameter] = array
        return stand_in_for(parameter, python_kind, order_of(array))


def _as_method(x: Any) -> tuple[Any, str | None]:
    """The generator that `x` is, or whose method it is, and that method's name."""
    if id(x) in _UNBOUND_METHODS:
        return _NUMPYS, _UNBOUND_METHODS[id(x)]
    is_method = type(x).__name__ in ("method", "builtin_function_or_method")
    return (x.__self__, x.__name__) if is_method and _kind_of(x.__self__) else (x, None)


def _snapshot(x: Any) -> Any:
    return np.array(x) if isinstance(x, Traced) and x.is_known else copy.copy(x)
