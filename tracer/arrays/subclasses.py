"""Stand-ins for instances of a subclass of ndarray that is written in Python.

Each holds a plain stand-in and the instance's attributes. Its class has the subclass's own methods
in front of `Subclassed`, which takes the place of ndarray. Our implementations see only the plain
stand-in, so they never call an overridden operator.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from types import FunctionType, MemberDescriptorType
from typing import Any, ClassVar

import numpy as np

from tracer.arrays.base import is_open_subclass
from tracer.arrays.labels import VALUES_OF
from tracer.base import bytecode, dtypes, reach, trees
from tracer.base.errors import TracingTypeError
from tracer.base.places import Attribute, attributes_of
from tracer.base.source import user_frame
from tracer.recording.trace import active_scope, active_trial, prepared

ARRAY = "_ad_array"
AS_PLAIN = "Convert it with `np.asarray`, or keep the array in an attribute of a plain class."

_OF_THE_CLASS_ALONE = {"__dict__", "__weakref__", "__slots__", "__module__", "__init_subclass__"}


class Subclassed:
    """`tracer.frontend.subclass_calls` gives this the methods of ndarray."""

    __slots__ = ("__dict__", "__weakref__", ARRAY)
    __array_priority__ = 0.0

    _ad_class: ClassVar[type]
    _ad_array: Any

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._ad_class


class _OfClass:
    """An attribute that is read from the real class, which may change it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: Any) -> Any:
        return getattr(owner._ad_class, self._name)


def own_members(cls: type) -> dict[str, Any]:
    """What `cls` has that it does not inherit from ndarray."""
    members = {name: (base, x) for base in reversed(cls.__mro__) for name, x in vars(base).items()}
    return {name: x for name, (base, x) in members.items() if base not in (np.ndarray, object)}


def _member(name: str, x: Any) -> Any:
    is_bound = hasattr(type(x), "__get__") and type(x) not in (classmethod, staticmethod)
    return x if is_bound or (x is None and name.startswith("__")) else _OfClass(name)


_CLASSES = weakref.WeakValueDictionary[tuple[int, ...], type]()
ALIVE = weakref.WeakValueDictionary[int, Subclassed]()


def _stand_in_class(cls: type) -> type:
    members = own_members(cls)
    key = (id(cls), *(id(x) for x in members.values() if type(x) in (FunctionType, property)))
    if (found := _CLASSES.get(key)) is None:
        namespace = {
            name: _member(name, x)
            for name, x in members.items()
            if name not in {*_OF_THE_CLASS_ALONE, "__new__"} and type(x) is not MemberDescriptorType
        }
        found = _CLASSES[key] = type(cls.__name__, (Subclassed,), namespace | {"_ad_class": cls})
        VALUES_OF[found] = bare
        trees.register_class(found, _parts)
    return found


def _holding(array: Any, cls: type, attributes: dict[str, Any]) -> Any:
    new: Any = object.__new__(_stand_in_class(cls))
    for name, x in ({ARRAY: array} | attributes).items():
        object.__setattr__(new, name, x)
    ALIVE[id(new)] = new
    return new


def is_instance(x: Any) -> bool:
    """Whether `x` is of such a subclass, or stands for one that is."""
    cls = type(x)
    return issubclass(cls, Subclassed) or (is_open_subclass(cls) and bare(x).dtype in dtypes.KINDS)


def bare(x: Any) -> Any:
    """The plain array in an instance."""
    is_real = issubclass(type(x), np.ndarray)
    return np.ndarray.view(x, np.ndarray) if is_real else object.__getattribute__(x, ARRAY)


def stand_in_for_instance(x: Any) -> Any:
    return x if isinstance(x, Subclassed) else _holding(bare(x), type(x), attributes_of(x))


def for_trial(x: Any) -> Any:
    """What to read in place of `x`. For a real instance, NumPy would run its hooks unseen."""
    is_real = issubclass(type(x), np.ndarray) and is_instance(x)
    return stand_in_for_instance(x) if is_real and active_trial() else x


def viewed_as(array: Any, cls: type, source: Any) -> Any:
    """The plain `array` as an instance of `cls`, which NumPy has made from `source`."""
    if not is_open_subclass(cls):
        raise TracingTypeError.at_line(
            f"a traced array cannot become a `{cls.__name__}`, which has compiled code or takes "
            "over NumPy's functions.",
            AS_PLAIN,
        )
    members, frame = own_members(cls), user_frame()
    is_new = not isinstance(source, cls) and "__init__" in members
    if is_new and not (frame and bytecode.is_rewritten(frame.f_code)):
        cause = f"Python would skip `{cls.__name__}.__init__` for a traced array."
        raise TracingTypeError.at_line(cause, "Do that work in `__new__`.")
    new = _holding(array, cls, {})
    if trial := active_trial():
        trial.created[id(new)] = new
    if "__array_finalize__" in members:
        callable_form(new.__array_finalize__)(source)
    return new


def callable_form(method: Callable[..., Any]) -> Any:
    """With device arrays in it, an instance is also used outside any trace."""
    return prepared(method) if active_scope() else method


def _parts(x: Subclassed) -> tuple[Any, Any, list[Any]]:
    return _built, (x.__class__, tuple(vars(x))), [bare(x), *vars(x).values()]


def _built(label: tuple[type, tuple[str, ...]], children: list[Any]) -> Any:
    (cls, names), (array, *others) = label, children
    attributes = dict(zip(names, others, strict=True))
    if active_scope() or type(array) is not np.ndarray:
        return _holding(array, cls, attributes)
    return _real(array, cls, attributes)


def _real(array: Any, cls: Any, attributes: dict[str, Any]) -> Any:
    new = array.view(cls)
    getattr(new, "__dict__", {}).clear()  # of what `__array_finalize__` has just set
    for name, x in attributes.items():
        object.__setattr__(new, name, x)
    return new


def made_real(x: Subclassed) -> Any:
    """The instance itself, if its array has become real."""
    return _real(bare(x), x.__class__, vars(x)) if type(bare(x)) is np.ndarray else x


def _contents(x: Subclassed) -> Iterator[tuple[Attribute | None, Any]]:
    yield from ((Attribute(x, name), value) for name, value in attributes_of(x).items())
    yield None, x.__class__


reach.register_holder(Subclassed, _contents)
