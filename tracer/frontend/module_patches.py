"""What interception changes in a module: its class, and the names that it has imported."""

from __future__ import annotations

import functools
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tracer.base import bytecode
from tracer.base.source import BUSIEST_PACKAGES, is_installed, treatment_of
from tracer.frontend.loading import LOADED
from tracer.frontend.registry import PROXIES
from tracer.frontend.wrappers import Wrapper, wrappers
from tracer.recording.trace import active_scope

COVERAGE = SimpleNamespace(libraries=False)
"""Whether the patches in force reach into libraries that have compiled code."""


def _is_class_or_ufunc(x: object) -> bool:
    """Whether `x` is a class or a ufunc. A wrapper would fail as a dtype or in a type test."""
    return isinstance(x, (type, np.ufunc))


def _intercepting_property(module: ModuleType, name: str, wrapper: Wrapper) -> property:
    """It slows our own code too, so the busiest imports `ndarray` and the like by name."""
    namespace, original = vars(module), wrapper.__wrapped__
    only_when_called = _is_class_or_ufunc(original)

    def get(_: ModuleType) -> Any:
        present = namespace[name]
        if present is not original or active_scope() is None:
            return present
        frame = sys._getframe(1)
        if frame.f_globals.get("__package__") in BUSIEST_PACKAGES:
            return original
        treatment = treatment_of(frame.f_globals)
        is_library = treatment.is_entered_on_demand and COVERAGE.libraries
        is_library = is_library or treatment.takes_stand_ins
        if not (treatment.is_intercepted or is_library):
            return original
        site = bytecode.site_of(frame)
        if site.attribute != name:
            return original
        may_be_kept = (
            only_when_called or site.line_tests_identity or (is_library and callable(original))
        )
        return wrapper if site.begins_call or not may_be_kept else original

    return property(get, lambda _, value: namespace.__setitem__(name, value))


@functools.lru_cache(maxsize=128)
def intercepting_class(module: ModuleType, wrapper_count: int) -> type:
    def missing(_: ModuleType, name: str) -> Any:
        if "__getattr__" in vars(module):
            return vars(module)["__getattr__"](name)
        raise AttributeError(f"module '{module.__name__}' has no attribute '{name}'")

    properties = {
        name: _intercepting_property(module, name, wrappers()[id(member)])
        for name, member in vars(module).items()
        if id(member) in wrappers()
    }
    # Defining `__getattr__` keeps CPython from bypassing the properties to read the module's dict.
    return type("module", (type(module),), {**properties, "__getattr__": missing})


def replacement(value: object) -> Wrapper | None:
    return None if _is_class_or_ufunc(value) else wrappers().get(id(value))


def replacement_within(value: Any) -> Any:
    """As `replacement`, also of a static method or a partial function that holds the function."""
    if type(value) is staticmethod:
        return (wrapper := replacement(value.__func__)) and staticmethod(wrapper)
    if type(value) is functools.partial:
        wrapper = replacement(value.func)
        return wrapper and functools.partial(wrapper, *value.args, **value.keywords)
    proxy = PROXIES[type(value)](value) if type(value) in PROXIES else None
    return replacement(value) if proxy is None else proxy


def imported_names(namespace: dict[str, Any]) -> list[str]:
    known = wrappers()
    found = [name for name, value in list(namespace.items()) if id(value) in known]
    return [name for name in found if replacement(namespace.get(name))]


_Names = list[tuple[dict[str, Any], list[str]]]
"""Modules' namespaces, each with the names in it that have a wrapper."""


class ModuleIndex:
    """The modules that may need patches, searched again only when something has been imported."""

    def __init__(self) -> None:
        self._imports: tuple[int, object] = 0, None
        self._namespaces: list[dict[str, Any]] = []

    def refresh(self) -> None:
        # The count alone would miss an import that follows the removal of a module. No bytecode
        # runs between `reversed` and `next`, and so no other thread can import.
        (latest,) = map(next, map(reversed, [sys.modules.values()]))
        if self._imports != (len(sys.modules), latest):
            modules = list(sys.modules.values())
            self._imports = len(modules), modules[-1]
            # `__main__` keeps changing in a notebook, so each trace searches it again.
            self._namespaces = [
                names
                for names in (vars(module) for module in modules if type(module) is ModuleType)
                if "__builtins__" in names and names.get("__name__") != "__main__"
            ]
            vars(self).pop("users", None), vars(self).pop("libraries", None)

    @functools.cached_property
    def users(self) -> _Names:
        return [(n, imported_names(n)) for n in self._namespaces if self._is_users(n)]

    @functools.cached_property
    def libraries(self) -> _Names:
        found = [(n, imported_names(n)) for n in self._namespaces if self._is_librarys(n)]
        return [pair for pair in found if pair[1]]

    @staticmethod
    def _is_users(namespace: dict[str, Any]) -> bool:
        if not treatment_of(namespace).is_intercepted:
            return False
        return not is_installed(namespace) or any(x is np for x in list(namespace.values()))

    def _is_librarys(self, namespace: dict[str, Any]) -> bool:
        treatment = treatment_of(namespace)
        is_traced = treatment.is_intercepted or treatment.is_entered_on_demand
        # NumPy's own compiled code reads its modules' names.
        has_properties = any(vars(module) is namespace for module in LOADED)
        name = str(namespace.get("__name__"))
        is_numpys = name.partition(".")[0] == "numpy" and "polynomial" not in name
        return is_traced and not (has_properties or is_numpys or self._is_users(namespace))
