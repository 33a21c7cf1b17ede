"""Catch the calls that never reach NumPy's dispatch: `np.zeros(n)`, `np.sum([x, y])`, `math.sin`.

While a trace is active, the modules concerned get a subclass whose attributes are properties.
A property returns a wrapper only to traced code in the tracing thread; all other code gets the
original object. Names imported with `from ... import` are replaced in the user's modules for the
same duration, by wrappers that pass all other callers through. So are those in libraries' modules,
and the methods of their classes, but only in a trace that may enter a library.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import sys
import threading
from collections.abc import Iterator, MutableMapping, Sequence
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tracer.arrays.base import PythonKind
from tracer.arrays.takeover import take_over_former
from tracer.arrays.traced import scalar
from tracer.base import bytecode
from tracer.base.errors import refusals_kept
from tracer.base.places import Place
from tracer.base.reach import reachable
from tracer.base.source import treatment_of
from tracer.base.transformed import Transformed
from tracer.frontend import dispatch
from tracer.frontend.builtin_functions import traced_form
from tracer.frontend.labelled.hooks import ADDITIONS, HOOKS
from tracer.frontend.libraries import misfits_explained
from tracer.frontend.loading import LOADED, load_rules
from tracer.frontend.module_patches import (
    COVERAGE,
    ModuleIndex,
    imported_names,
    intercepting_class,
    replacement,
    replacement_within,
)
from tracer.frontend.redirection import redirect_builtins, restore_builtins
from tracer.frontend.registry import Function
from tracer.frontend.wrappers import Wrapper, intercepted, method_wrappers, original, wrappers
from tracer.ir import outside_builders
from tracer.recording.trace import active_scope, current_scope, is_rewriting, prepared

_MODULES = (np, np.linalg, np.fft, np.lib.stride_tricks, math)
_IMPORTER: Any = importlib._bootstrap
_find_and_load = _IMPORTER._find_and_load


class _Patches:
    """The patches that are in force. The last trace to end undoes them all."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.functions: list[tuple[int, object]] = []
        """Those that are being traced, each with its thread."""
        self._modules = ModuleIndex()
        self._redirected: set[int] = set()
        self._undo: list[tuple[Any, ...]] = []
        """The undo log: each entry is a function, then its arguments."""

    def apply(self, functions: list[tuple[int, object]]) -> None:
        load_rules()
        with self.lock:
            if type(np) is ModuleType:
                self.apply_to_modules()
            seen: set[int] = set()
            for _, function in functions:
                self.apply_to_function(function, seen)

    def apply_to_modules(self) -> None:
        self._modules.refresh()
        self._set_all(*_replaced_attributes(len(wrappers()), len(LOADED), len(HOOKS)))
        for owner, name, method in ADDITIONS:
            self._undo.append((delattr, owner, name))
            setattr(owner, name, method)
        for namespace, names in self._modules.users:
            self._swap_names_and_builtins(namespace, names)
        main = vars(sys.modules["__main__"])
        if treatment_of(main).is_intercepted:
            self._swap_names_and_builtins(main, imported_names(main))

    def apply_to_libraries(self) -> None:
        with self.lock:
            if COVERAGE.libraries or not self._undo:
                return
            self._set_all([COVERAGE], ["libraries"], [True])
            for namespace, names in self._modules.libraries:
                self._swap_names(namespace, names)
            for wrapper in method_wrappers():
                with contextlib.suppress(TypeError):  # a compiled class may be immutable
                    setattr(wrapper.cls, wrapper.name, wrapper)
                    restore = [delattr] if wrapper.is_inherited else [setattr, wrapper.member]
                    self._undo.append((restore[0], wrapper.cls, wrapper.name, *restore[1:]))

    def apply_to_function(self, function: object, seen: set[int]) -> None:
        """Patch the names that no module holds: closure cells, and globals of `exec` or `runpy`."""
        if isinstance(function, functools.partial):
            function = function.func
        if type(function) is MethodType:
            function = function.__func__
        while isinstance(function, Transformed):
            function = function.__wrapped__
        if type(function) is not FunctionType or id(function) in seen:
            return
        seen.add(id(function))
        namespace = function.__globals__
        is_intercepted_here = treatment_of(namespace).is_intercepted
        if is_intercepted_here and id(namespace) not in seen:
            seen.add(id(namespace))
            self._swap_names_and_builtins(namespace, imported_names(namespace))
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # an empty cell
                if is_intercepted_here and (wrapper := replacement(cell.cell_contents)):
                    self._undo.append((_restore_cell, cell, wrapper))
                    cell.cell_contents = wrapper
                self.apply_to_function(cell.cell_contents, seen)

    def apply_to_objects(self, function: object) -> None:
        """Patch what the user's classes, containers and default arguments hold."""
        with self.lock:
            for place, x in list(reachable(function, enters_libraries=False)):
                patch = replacement_within(x)
                if patch and place is not None and not (replacement(x) and _is_in_a_module(place)):
                    self._undo.append((_restore_place, place, patch, x))
                    place.set(patch)

    def _set_all(self, owners: Sequence[Any], names: Sequence[str], values: Sequence[Any]) -> None:
        self._undo.append((_set_each, owners, names, list(map(getattr, owners, names))))
        _set_each(owners, names, values)

    def _swap_names_and_builtins(self, namespace: dict[str, Any], names: list[str]) -> None:
        if id(namespace) not in self._redirected:
            self._redirected.add(id(namespace))
            self._undo.append((restore_builtins, namespace))
            redirect_builtins(namespace)
        if names:
            self._swap_names(namespace, names)

    def _swap_names(self, namespace: dict[str, Any], names: list[str]) -> None:
        swaps: dict[str, Any] = {n: w for n in names if (w := replacement(namespace.get(n)))}
        if swaps:
            self._undo.append((_restore_names, namespace, swaps))
            namespace.update(swaps)

    def undo(self) -> None:
        self._redirected.clear()
        while self._undo:
            restore, *arguments = self._undo.pop()
            restore(*arguments)


@functools.lru_cache(maxsize=1)
def _replaced_attributes(wrapper_count: int, *other_counts: int) -> list[tuple[Any, ...]]:
    """Their owners, names and values in a trace. The counts show when rules have been added."""
    rows = [
        *((x, "__class__", intercepting_class(x, wrapper_count)) for x in (*_MODULES, *LOADED)),
        *((hook.owner, hook.name, hook) for hook in HOOKS),
        (_IMPORTER, "_find_and_load", _import_plainly),
    ]
    return list(zip(*rows, strict=True))


def _set_each(owners: Sequence[Any], names: Sequence[str], values: Sequence[Any]) -> None:
    """With no Python for each, since libraries have hundreds."""
    list(map(setattr, owners, names, values))


def _is_in_a_module(place: Place) -> bool:
    return type(place.owner) is dict and "__name__" in place.owner and "__spec__" in place.owner


def _restore_place(place: Place, patch: Any, before: Any) -> None:
    if place.get() is patch:
        place.set(before)


def _restore_cell(cell: Any, wrapper: Wrapper) -> None:
    with contextlib.suppress(ValueError):
        if cell.cell_contents is wrapper:
            cell.cell_contents = wrapper.__wrapped__


def _restore_names(namespace: MutableMapping[str, Any], swaps: dict[str, Any]) -> None:
    for name, swapped in swaps.items():
        if namespace.get(name) is swapped:  # unless the user has rebound the name
            namespace[name] = original(swapped)


_PATCHES = _Patches()
intercept_libraries = _PATCHES.apply_to_libraries
"""Call this before a library's Python gets a traced value."""


@contextlib.contextmanager
def intercepting(function: object) -> Iterator[None]:
    """Intercept while `function` is being traced."""
    entry = threading.get_ident(), function
    with _PATCHES.lock:
        _PATCHES.functions.append(entry)
    try:
        _PATCHES.apply([entry])
        yield
    finally:
        with _PATCHES.lock:
            _PATCHES.functions = [x for x in _PATCHES.functions if x is not entry]
            if not _PATCHES.functions:
                _PATCHES.undo()


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Let code that uses no traced value run at full speed, unless another thread is tracing."""
    with _PATCHES.lock:
        covered_libraries = COVERAGE.libraries
        if {thread for thread, _ in _PATCHES.functions} == {threading.get_ident()}:
            _PATCHES.undo()
    try:
        yield
    finally:
        _PATCHES.apply(_PATCHES.functions)
        if covered_libraries:
            intercept_libraries()


def _import_plainly(name: str, *args: Any) -> Any:
    """A module that is imported during a trace must keep no stand-in, and needs its patches."""
    if active_scope() is None or name in sys.modules:
        return _find_and_load(name, *args)
    with outside_builders(), suspended():
        return _find_and_load(name, *args)


def _is_rewritten(frame: FrameType) -> bool:
    return bytecode.is_rewritten(frame.f_code)


def intercept_for_plain_code(function: object) -> None:
    """Rewritten code shows us each call. For any other, all that it may call needs a patch."""
    intercept_libraries()
    _PATCHES.apply_to_objects(function)


def run_traced(function: Function, *args: Any, **kwargs: Any) -> Any:
    """Run the user's `function` on traced arguments."""
    with intercepting(function), refusals_kept(), misfits_explained():
        wrapper = intercepted(function)
        if isinstance(wrapper, Wrapper):  # `gradient(math.sin, x)` has no user code to intercept
            return dispatch.call(wrapper.__wrapped__, args, kwargs)
        trace = current_scope().trace
        if is_outermost := trace.taken_over is None:
            take_over_former(trace, function, *args, *kwargs.values())
        if not is_rewriting():
            intercept_for_plain_code(function)
        result = bytecode.call_user_function(prepared(traced_form(function)), *args, **kwargs)
        if is_outermost:  # an argument that stayed alive would set off a search for its holders
            trace.roots = (function,)
        if trace.output.pending and not all(map(_is_rewritten, bytecode.traced_frames()[:1])):
            trace.flush_output()  # since the caller's own `print` would not wait
        value = trace.escapes.settle(result)
        return result if value is None else scalar(value, PythonKind.NUMBER)
