"""Host code, which touches no traced value, runs as it was written and at Python's own speed.

The test is a search of what the code can reach by the names in it. If that misses a traced value,
the value is still traced, as in a function that has no source.
"""

from __future__ import annotations

import contextlib
import gc
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from tracer.arrays.base import ArrayLike, PythonKind
from tracer.arrays.traced import Traced
from tracer.base.bytecode import RUNTIME
from tracer.base.places import Attribute, Cell, Item, Place, attributes_of
from tracer.base.reach import ATOMS, contents_of, names_in
from tracer.base.source import treatment_of
from tracer.base.transformed import Transformed
from tracer.control import messages
from tracer.control.deferred import Deferred
from tracer.control.draws import Recorded
from tracer.control.syntax.sources import as_written
from tracer.frontend.foreign_arrays import has_traced_values
from tracer.frontend.interception import suspended
from tracer.recording.trace import active_scope, current_scope

PATIENCE = 48
"""After so many trips and calls with no traced op, it pays to look whether more can come."""
_SAMPLE = 8
"""Of a long container, only so many items at each end are searched."""
_LONGEST = 2**14
"""Up to this length, so is one item of each class."""
_SEE_ALL_ATTRIBUTES = frozenset({"getattr", "vars", "__dict__", "asdict", "astuple", "replace"})

_Found = Iterator[tuple[Place | None, Any]]


def _one_of_each_class(items: Collection[Any]) -> Iterable[Any]:
    return (
        dict(zip(map(type, items), items, strict=True)).values() if len(items) <= _LONGEST else ()
    )


def _some_contents(holder: Any) -> _Found:
    cls = type(holder)
    if cls in (list, tuple, deque) and len(holder) > 2 * _SAMPLE:
        ends = (holder[i] for i in range(-_SAMPLE, _SAMPLE))
        return ((None, x) for x in (*ends, *_one_of_each_class(holder)))
    if cls in (dict, defaultdict) and len(holder) > 8 * _SAMPLE:
        keys = (*itertools.islice(holder, _SAMPLE), *itertools.islice(reversed(holder), _SAMPLE))
        others = ((None, x) for x in _one_of_each_class(holder.values()))
        return itertools.chain(((Item(holder, key), holder[key]) for key in keys), others)
    if isinstance(holder, Iterator) and cls.__module__ in ("builtins", "itertools"):
        return ((None, x) for x in gc.get_referents(holder) if not isinstance(x, ModuleType))
    if str(cls.__module__).startswith("tracer.control"):  # a deferred `range`, say
        return ((None, x) for x in attributes_of(holder).values())
    return contents_of(holder)


def _reached(roots: tuple[Any, ...], names: set[str]) -> _Found:
    """An attribute counts once some function names it. Those names are added to `names`."""
    pending: deque[tuple[Place | None, Any]] = deque((None, x) for x in roots)
    unnamed: dict[str, list[tuple[Place | None, Any]]] = defaultdict(list)
    expanded: dict[int, Any] = {}
    while pending:
        place, x = pending.popleft()
        yield place, x
        if id(x) in expanded or type(x) is np.ndarray or isinstance(x, ArrayLike):
            continue
        expanded[id(x)] = x
        if type(x) is FunctionType and treatment_of(x.__globals__).is_blamed:
            names.update(names_in(x.__code__))
            for name in list(unnamed) if names & _SEE_ALL_ATTRIBUTES else names & unnamed.keys():
                pending += unnamed.pop(name)
        sees_all = not names.isdisjoint(_SEE_ALL_ATTRIBUTES)
        for inner, y in _some_contents(x):
            if type(y) in ATOMS or (type(inner) is Cell and inner.key == RUNTIME):
                continue
            is_named = type(inner) is not Attribute or sees_all or inner.key in names
            is_named = is_named or inner.key.startswith("__")  # type: ignore[union-attr]
            (pending if is_named else unnamed[inner.key]).append((inner, y))  # type: ignore[union-attr]


def _is_traced(x: Any) -> bool:
    """Or gives traced values."""
    if isinstance(x, ArrayLike):
        return not x.is_known
    if has_traced_values(x):
        return True
    is_api = type(x) is FunctionType and str(x.__module__).startswith(("autodiff", "lowering"))
    return is_api or issubclass(type(x), (Transformed, Recorded, Deferred))


def is_host_code(*roots: Any) -> bool:
    """`roots` are a function as it was written, and what it is given."""
    trace, names = current_scope().trace, set[str]()
    if trace.trials or any(_is_traced(x) for _, x in _reached(roots, names)):
        return False
    # A compiled function has to see its messages, to repeat them.
    return trace.has_all_values or names.isdisjoint(messages.NAMES)


def real(x: Any) -> Any:
    """An ndarray for a stand-in that has only wrapped one; anything else as it is."""
    if not (isinstance(x, Traced) and x.is_known and x.python_kind is PythonKind.ARRAY):
        return x
    buffer = x.buffer
    if buffer.has_possible_aliases or buffer.may_be_captured or buffer.is_borrowed:
        return x
    return buffer.lend(x.known(), can_recall=True)


@contextlib.contextmanager
def _as_in_plain_python(roots: tuple[Any, ...]) -> Iterator[None]:
    plain: dict[int, Any] = {}
    ours: dict[int, Any] = {}
    swapped = []
    for place, x in list(_reached(roots, set())):
        if id(x) not in plain:
            plain[id(x)] = as_written(x) if type(x) is FunctionType else real(x)
        if place is not None and plain[id(x)] is not x:
            ours[id(plain[id(x)])] = x
            place.set(plain[id(x)])
            swapped.append((place, plain[id(x)]))
    try:
        with suspended():
            yield
    finally:
        for place, x in [*swapped, *_reached(roots, set())] if swapped else ():
            if place is not None and id(x) in ours and place.get() is x:
                place.set(ours[id(x)])


def run(plain: Callable[..., Any], *args: Any, is_long: bool = True) -> Any:
    """Call host code. If it `is_long`, it pays to take away all that we have put in its way."""
    if (scope := active_scope()) is None:
        return plain(*args)
    scope.trace.flush_output()
    with _as_in_plain_python((plain, *args)) if is_long else contextlib.nullcontext():
        return plain(*args)
