"""Catch the calls that never reach NumPy's dispatch: `np.zeros(n)`, `np.sum([x, y])`, `math.sin`.

While a trace is active, the modules concerned get a subclass whose attributes are properties.
A property returns a wrapper only to user code in the tracing thread. Libraries and other threads
get the original object. Names imported with `from ... import` are replaced in the user's modules
for the same duration, by wrappers that pass all other callers through.
"""

from __future__ import annotations

import contextlib
import functools
import math
import sys
import threading
from collections.abc import Iterator, MutableMapping
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tracer.arrays.base import PythonKind
from tracer.arrays.takeover import take_over_former
from tracer.arrays.traced import scalar
from tracer.base import bytecode
from tracer.base.errors import refusals_kept
from tracer.base.source import calling_frame, treatment_of
from tracer.base.transformed import Transformed
from tracer.frontend import dispatch
from tracer.frontend.builtin_functions import traced_form
from tracer.frontend.loading import LOADED, load_rules
from tracer.frontend.redirection import redirect_builtins, restore_builtins
from tracer.frontend.registry import IMPLEMENTATIONS, Function
from tracer.recording.trace import active_scope, current_scope, prepared

_MODULES = (np, np.linalg, np.fft, math)

# These take no arrays that we could trace, but the user may fill what they return.
_CREATORS: set[Function] = {
    *(np.zeros, np.ones, np.empty, np.ndarray, np.eye, np.identity, np.tri, np.indices),
    *(np.fromfunction, np.fromiter, np.fft.fftfreq, np.fft.rfftfreq),
    *(np.bartlett, np.blackman, np.hamming, np.hanning, np.kaiser),
}
_INDEXERS: set[Any] = {np.r_, np.c_, np.mgrid, np.ogrid}


def _is_tracing(frame: FrameType) -> bool:
    return active_scope() is not None and treatment_of(frame.f_globals).is_intercepted


class _Wrapper:
    def __init__(self, original: Function) -> None:
        self.__wrapped__ = original

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _is_tracing(calling_frame()):
            return dispatch.call(self.__wrapped__, args, kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        indexer: Any = self.__wrapped__
        return (
            dispatch.call(indexer.__getitem__, (key,), {}) if indexer in _INDEXERS else indexer[key]
        )

    @property
    def _numba_type_(self) -> Any:
        """Numba asks this of a global that it meets while it compiles a function."""
        return sys.modules["numba"].typeof(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.__wrapped__, name)
        is_ufunc_method = callable(attribute) and attribute in IMPLEMENTATIONS
        return _Wrapper(attribute) if is_ufunc_method else attribute

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ == (other.__wrapped__ if isinstance(other, _Wrapper) else other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Wrapper, (self.__wrapped__,)


def _is_class_or_ufunc(x: object) -> bool:
    """Whether `x` is a class or a ufunc. A wrapper would fail as a dtype or in a type test."""
    return isinstance(x, (type, np.ufunc))


def _intercepting_property(module: ModuleType, name: str, wrapper: _Wrapper) -> property:
    namespace, original = vars(module), wrapper.__wrapped__
    only_when_called = _is_class_or_ufunc(original)

    def get(_: ModuleType) -> Any:
        present = namespace[name]
        if present is not original or not _is_tracing(frame := sys._getframe(1)):
            return present
        site = bytecode.site_of(frame)
        if site.attribute != name:
            return original
        is_safe = site.begins_call or not (only_when_called or site.line_tests_identity)
        return wrapper if is_safe else original

    return property(get, lambda _, value: namespace.__setitem__(name, value))


_WRAPPERS: dict[int, _Wrapper] = {}


@functools.lru_cache(maxsize=1)
def _with_wrappers_for(count: int) -> dict[int, _Wrapper]:
    for function in (*IMPLEMENTATIONS, *_CREATORS, *_INDEXERS):
        _WRAPPERS.setdefault(id(function), _Wrapper(function))
    _intercepting_class.cache_clear()
    return _WRAPPERS


def _wrappers() -> dict[int, _Wrapper]:
    return _with_wrappers_for(len(IMPLEMENTATIONS))


@functools.cache
def _intercepting_class(module: ModuleType) -> type:
    def missing(_: ModuleType, name: str) -> Any:
        raise AttributeError(f"module '{module.__name__}' has no attribute '{name}'")

    properties = {
        name: _intercepting_property(module, name, _wrappers()[id(member)])
        for name, member in vars(module).items()
        if id(member) in _wrappers()
    }
    # Defining `__getattr__` keeps CPython from bypassing the properties to read the module's dict.
    return type("module", (type(module),), {**properties, "__getattr__": missing})


def _replacement(value: object) -> _Wrapper | None:
    return None if _is_class_or_ufunc(value) else _wrappers().get(id(value))


def _imported_names(namespace: dict[str, Any]) -> list[str]:
    wrappers = _wrappers()
    found = [name for name, value in list(namespace.items()) if id(value) in wrappers]
    return [name for name in found if _replacement(namespace.get(name))]


def _is_not_math(function: Function) -> bool:
    return getattr(function, "__self__", None) is not math


class _UserModules:
    """The user's numerical modules, searched again only when something has been imported."""

    def __init__(self) -> None:
        self._module_count = 0
        self._found: list[tuple[dict[str, Any], list[str]]] = []

    def with_imported_names(self) -> list[tuple[dict[str, Any], list[str]]]:
        if self._module_count != len(sys.modules):
            modules = list(sys.modules.values())
            self._module_count = len(modules)
            namespaces = [vars(module) for module in modules if type(module) is ModuleType]
            numerical = [
                n for n in namespaces if treatment_of(n).is_intercepted and self._is_numerical(n)
            ]
            self._found = [(namespace, _imported_names(namespace)) for namespace in numerical]
        return self._found

    @staticmethod
    def _is_numerical(namespace: dict[str, Any]) -> bool:
        if namespace.get("__name__") == "__main__":
            return False  # it keeps changing in a notebook, so each trace searches it again
        if "__builtins__" not in namespace:
            return False  # no Python code has run in it
        if "-packages" not in (namespace.get("__file__") or ""):
            return True
        values = list(namespace.values())
        known = [x for x in values if id(x) in _wrappers()]
        return any(x is np for x in values) or any(_is_not_math(x) for x in known)


class _Patches:
    """The patches that are in force. The last trace to end undoes them all."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.functions: list[tuple[int, object]] = []
        """Those that are being traced, each with its thread."""
        self._user_modules = _UserModules()
        self._redirected: set[int] = set()
        self._undo: list[tuple[Any, ...]] = []
        """The undo log: each entry is a function, then its arguments."""

    def apply(self, functions: list[tuple[int, object]]) -> None:
        with self.lock:
            if type(np) is ModuleType:
                self.apply_to_modules()
            seen: set[int] = set()
            for _, function in functions:
                self.apply_to_function(function, seen)

    def apply_to_modules(self) -> None:
        load_rules()
        _wrappers()
        for module in (*_MODULES, *LOADED):
            self._undo.append((setattr, module, "__class__", type(module)))
            module.__class__ = _intercepting_class(module)
        for namespace, names in self._user_modules.with_imported_names():
            self._swap_names(namespace, names)
        main = vars(sys.modules["__main__"])
        if treatment_of(main).is_intercepted:
            self._swap_names(main, _imported_names(main))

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
            self._swap_names(namespace, _imported_names(namespace))
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # an empty cell
                if is_intercepted_here and (wrapper := _replacement(cell.cell_contents)):
                    self._undo.append((_restore_cell, cell, wrapper))
                    cell.cell_contents = wrapper
                self.apply_to_function(cell.cell_contents, seen)

    def _swap_names(self, namespace: dict[str, Any], names: list[str]) -> None:
        swaps: dict[str, Any] = {n: w for n in names if (w := _replacement(namespace.get(n)))}
        if id(namespace) not in self._redirected:
            self._redirected.add(id(namespace))
            self._undo.append((restore_builtins, namespace))
            redirect_builtins(namespace)
        if swaps:
            self._undo.append((_restore_names, namespace, swaps))
            namespace.update(swaps)

    def undo(self) -> None:
        self._redirected.clear()
        while self._undo:
            restore, *arguments = self._undo.pop()
            restore(*arguments)


def _restore_cell(cell: Any, wrapper: _Wrapper) -> None:
    with contextlib.suppress(ValueError):
        if cell.cell_contents is wrapper:
            cell.cell_contents = wrapper.__wrapped__


def _restore_names(namespace: MutableMapping[str, Any], swaps: dict[str, Any]) -> None:
    for name, swapped in swaps.items():
        if namespace.get(name) is swapped:  # unless the user has rebound the name
            namespace[name] = original(swapped)


_PATCHES = _Patches()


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
        if {thread for thread, _ in _PATCHES.functions} == {threading.get_ident()}:
            _PATCHES.undo()
    try:
        yield
    finally:
        _PATCHES.apply(_PATCHES.functions)


def is_intercepted(function: object) -> bool:
    return isinstance(function, _Wrapper)


def original(x: Any) -> Any:
    return x.__wrapped__ if type(x) is _Wrapper else x


def intercepted(function: Function) -> Function:
    """The wrapper for `function`, if it has one."""
    return _wrappers().get(id(function), function)


def _is_rewritten(frame: FrameType) -> bool:
    return bytecode.is_rewritten(frame.f_code)


def run_traced(function: Function, *args: Any, **kwargs: Any) -> Any:
    """Run the user's `function` on traced arguments."""
    with intercepting(function), refusals_kept():
        wrapper = intercepted(function)
        if isinstance(wrapper, _Wrapper):  # `gradient(math.sin, x)` has no user code to intercept
            return dispatch.call(wrapper.__wrapped__, args, kwargs)
        trace = current_scope().trace
        if is_outermost := trace.taken_over is None:
            take_over_former(trace, function, *args, *kwargs.values())
        result = bytecode.call_user_function(prepared(traced_form(function)), *args, **kwargs)
        if is_outermost:  # an argument that stayed alive would set off a search for its holders
            trace.roots = (function,)
        if trace.output.pending and not all(map(_is_rewritten, bytecode.traced_frames()[:1])):
            trace.flush_output()  # since the caller's own `print` would not wait
        value = trace.escapes.settle(result)
        return result if value is None else scalar(value, PythonKind.NUMBER)
