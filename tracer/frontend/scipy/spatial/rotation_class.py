"""The stand-in for a `Rotation`, whose own state is a real ndarray in compiled code."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from tracer.arrays.conversion import as_array
from tracer.base import trees
from tracer.frontend.registry import (
    METHODS,
    STAND_INS_FOR,
    Array,
    F,
    Implementation,
    Raw,
    Returns,
    implements_method,
)
from tracer.recording.trace import active_scope


class TracedRotation(Rotation):  # type: ignore[misc]
    """Loops and branches carry it as a container. After the trace it defers to a real one."""

    __module__ = "autodiff"  # the search for stand-ins does not open the tracer's own objects

    def __init__(self, quat: Array) -> None:
        self.quat = quat

    @property
    def single(self) -> bool:
        return not self.shape

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.quat.shape[:-1])

    def __len__(self) -> int:
        if self.single:
            raise TypeError("Single rotation has no len().")
        return len(self.quat)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    def __rmul__(self, other: Any) -> Any:
        """Python asks a subclass first, so a real rotation never sees this one."""
        if not isinstance(other, Rotation):
            return NotImplemented
        return TracedRotation(other.as_quat()) * self

    def __reduce__(self) -> tuple[Any, ...]:
        return _build, (None, [self.quat])

    def __repr__(self) -> str:
        return f"Rotation.from_quat({self.quat!r})"

    def __getattr__(self, name: str) -> Any:
        """SciPy's private fields, for the methods that it keeps."""
        if name == "quat" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(_real(self), name)


def _build(_: Any, children: list[Any]) -> TracedRotation:
    return TracedRotation(*children)


trees.register_class(TracedRotation, lambda rotation: (_build, None, [rotation.quat]))
STAND_INS_FOR[Rotation] = lambda rotation: TracedRotation(rotation.as_quat())


def _real(x: Any) -> Any:
    return Rotation(np.array(x.quat), normalize=False) if type(x) is TracedRotation else x


def quat_of(rotation: Rotation) -> Array:
    if type(rotation) is TracedRotation:
        return as_array(rotation.quat)
    if hasattr(rotation, "_quat"):  # SciPy's own Python may have put a stand-in there
        return as_array(rotation._quat[0] if rotation._single else rotation._quat)
    return as_array(rotation.as_quat())


def _install(name: str) -> None:
    def method(*args: Any, **kwargs: Any) -> Any:
        if active_scope() and (implementation := METHODS.get((Rotation, name))):
            return implementation(args, kwargs)
        self, *others = map(_real, args)
        result = getattr(self, name)(*others, **kwargs)
        if name == "__setitem__":
            args[0].quat = self.as_quat()
        return result

    setattr(TracedRotation, name, method)


def method(name: str) -> Callable[[F], F]:
    """Implements a method for the stand-in, and for a real rotation with traced arguments."""
    _install(name)
    return implements_method(Rotation, name)


def constructor(name: str) -> Callable[[F], F]:
    """Implements a static method, which older versions of SciPy have as a class method."""
    if not isinstance(inspect.getattr_static(Rotation, name), classmethod):
        return implements_method(Rotation, name)

    def register(function: F) -> F:
        implementation = Implementation(function, Returns.EXACT, False)

        @implements_method(Rotation, name)
        def with_class(cls: Raw, *args: Raw, **kwargs: Raw) -> Any:
            return implementation(args, kwargs)

        return function

    return register


for _name in ("as_davenport", "reduce"):
    _install(_name)
