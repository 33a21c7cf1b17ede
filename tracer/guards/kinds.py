"""What a guard has to know of each kind of object: its identity, or the parts that it holds."""

from __future__ import annotations

import array
import collections
import enum
import functools
import gc
import inspect
import operator
import random
import sys
import threading
import types
import weakref
from collections.abc import Iterator
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from tracer.arrays.base import ArrayLike
from tracer.arrays.conversion import is_jax_array
from tracer.base import trees
from tracer.base.places import UNBOUND
from tracer.base.reach import CACHE
from tracer.base.transformed import Transformed
from tracer.guards import trust
from tracer.guards.guard import Getter, attributes


class Constant:
    """An object of ours that never changes, so that its identity is all that counts."""


class Kind(enum.Enum):
    LIBRARY = "a library's function, class or constant"
    CONSTANT = "another object that never changes"
    MODULE = "a module"
    CLASS = "a class whose methods we observe"
    FUNCTION = "a Python function"
    TUPLE = "a plain tuple"
    DICT = "a plain dictionary"
    ARRAY = "an ndarray"
    PICKLED = "a library's object with compiled state"
    GENERATOR = "a random generator, or one of its methods"
    OBJECT = "anything else whose parts and attributes we can read"
    UNKNOWN = "compiled code or state that we cannot see into"


def _items(cls: Any) -> Getter:
    """By the method of `cls`, since a subclass's own is the user's code."""
    return lambda x: tuple(cls.__iter__(x))


def _cached(cache: Any) -> tuple[Any, ...]:
    """Its function, keys and results. A bounded cache lists those beside its table of links."""
    return tuple([x for x in gc.get_referents(cache) if not _is_of_links(x)])


def _is_of_links(x: Any) -> bool:
    return type(x) is dict and any(type(y).__name__ == "_lru_list_elem" for y in x.values())


_DICT_PARTS = _items(dict), lambda x: tuple(dict.values(x))
PARTS: dict[type, tuple[Getter, ...]] = {
    **{cls: (_items(cls),) for cls in (tuple, list, set, frozenset)},
    **{type(view(dict[int, int]())): (tuple,) for view in (dict.keys, dict.values, dict.items)},
    dict: _DICT_PARTS,
    collections.OrderedDict: (_items(collections.OrderedDict), *_DICT_PARTS),
    collections.defaultdict: (*_DICT_PARTS, *attributes("default_factory")),
    collections.deque: (_items(collections.deque), *attributes("maxlen")),
    types.MappingProxyType: (lambda x: tuple(gc.get_referents(x)),),
    int: (int.__int__,),
    float: (float.__float__,),
    str: (str.__str__,),
    bytearray: (bytes,),
    array.array: (bytes, *attributes("typecode")),
    np.void: (np.void.tobytes, *attributes("dtype")),
    slice: attributes("start", "stop", "step"),
    functools.partial: attributes("func", "args", "keywords"),
    types.MethodType: attributes("__self__", "__func__"),
    types.BuiltinMethodType: attributes("__self__", "__name__"),
    types.MethodWrapperType: attributes("__self__", "__name__"),
    trees.Definition: (trees.Definition.node_data,),
    **dict.fromkeys((staticmethod, classmethod), attributes("__func__")),
    property: attributes("fget", "fset", "fdel"),
    **dict.fromkeys(
        (operator.attrgetter, operator.itemgetter, operator.methodcaller),
        (lambda x: x.__reduce__(),),
    ),
    weakref.ref: (weakref.ref.__call__,),
    CACHE: (_cached,),
    np.ufunc: (lambda x: tuple(filter(callable, gc.get_referents(x))),),  # of `frompyfunc`
    Transformed: attributes("__wrapped__", "_transform", "_options"),
    **dict.fromkeys((types.SimpleNamespace, threading.local, np.ndarray), ()),
}
"""All the state of these classes, apart from attributes. A part may be a new tuple."""

_EXACTLY = {
    tuple: Kind.TUPLE,
    dict: Kind.DICT,
    **dict.fromkeys((Generator, RandomState, random.Random), Kind.GENERATOR),
}
_UNBOUND_METHODS = types.WrapperDescriptorType, types.MethodDescriptorType
_UNBOUND_METHODS += (types.ClassMethodDescriptorType, types.GetSetDescriptorType)  # type: ignore[assignment]
_IMMUTABLE_CLASSES = frozenset(
    {
        *("Device", "Exported", "NotImplementedType", "PjitFunction", "PRNGKeyArray", "SuperLU"),
        *("_abc_data", "_tuplegetter", "lock", "RLock"),
    }
)
_IMMUTABLE_PACKAGES = frozenset({"datetime", "re", "struct", "types", "typing"})
_WITH_CACHES = frozenset({"pandas", "xarray"})
"""Their attributes change as they are used, and their pickles do not."""


def base_with_parts(cls: type) -> type | None:
    return next((base for base in cls.__mro__ if base in PARTS), None)


def _has_hidden_state(cls: type) -> bool:
    known = (base_with_parts(cls) or object).__mro__
    compiled = (x for x in cls.__mro__ if x not in known and not trust.is_written_in_python(x))
    return any(x.__basicsize__ > known[0].__basicsize__ for x in compiled)


def package_of_class(cls: type) -> str:
    return trust.package_of(type.__getattribute__(cls, "__module__"))


def _vetted(module: object, name: object) -> Kind:
    return Kind.LIBRARY if trust.is_pure(module, name) else Kind.UNKNOWN


def _of_class(cls: type) -> Kind:
    package = package_of_class(cls)
    if cls is threading.local:
        return Kind.LIBRARY
    is_observed = trust.is_written_in_python(cls) and package not in trust.LIBRARIES
    return Kind.CLASS if is_observed else _vetted(package, cls.__name__)


def _is_public(f: FunctionType) -> bool:
    """Whether its name leads to it in a library. A decorator may have copied another's name."""
    x: Any = (
        sys.modules.get(f.__module__) if trust.package_of(f.__module__) in trust.LIBRARIES else None
    )
    for name in f.__qualname__.split("."):
        x = getattr(x, "__dict__", {}).get(name)
    return x is f or getattr(x, "__wrapped__", None) is f


def _of_function(f: FunctionType) -> Kind:
    if trust.is_library(f.__globals__) and (not f.__closure__ or _is_public(f)):
        return _vetted(f.__globals__["__name__"], f.__name__)
    return Kind.FUNCTION


def _of_compiled(x: Any, cls: type) -> Kind:
    """For an instance of a class with state of its own in C."""
    package = package_of_class(cls)
    if issubclass(cls, _UNBOUND_METHODS) and not trust.is_written_in_python(x.__objclass__):
        return _vetted(package_of_class(x.__objclass__), None)
    if issubclass(cls, (types.GetSetDescriptorType, MemberDescriptorType)):
        return Kind.CONSTANT
    if package in _IMMUTABLE_PACKAGES:
        return Kind.CONSTANT
    if issubclass(cls, np.dtype) or cls.__name__ == "fortran":
        return Kind.LIBRARY
    is_function = package in trust.NUMERICAL or package.startswith(("_cython", "builtins"))
    if is_function and callable(x) and (name := getattr(x, "__name__", None)):
        return _vetted(getattr(x, "__module__", None), name)
    return Kind.PICKLED if package in trust.NUMERICAL else Kind.UNKNOWN


def kind_of(x: Any) -> Kind:
    cls = type(x)
    if cls in _EXACTLY:
        return _EXACTLY[cls]
    if _is_a_draw(x):
        return Kind.GENERATOR
    if issubclass(cls, type):
        return _of_class(x)
    if issubclass(cls, ModuleType):
        return Kind.MODULE
    if cls is FunctionType:
        return _of_function(x)
    if cls is types.BuiltinFunctionType and isinstance(x.__self__, (ModuleType, type, type(None))):
        owner = x.__self__
        return _vetted(
            package_of_class(owner) if isinstance(owner, type) else x.__module__, x.__name__
        )
    if cls is types.BuiltinMethodType and x.__name__ in trust.IMPURE_ATTRIBUTES["builtins"]:
        return Kind.UNKNOWN
    if cls is np.ufunc and not all("O" in signature for signature in x.types):
        return Kind.LIBRARY
    if issubclass(cls, Constant) or _is_immutable(cls) or is_jax_array(x):
        return Kind.CONSTANT
    if issubclass(cls, ArrayLike) and cls not in PARTS:
        return Kind.UNKNOWN
    if package_of_class(cls) in _WITH_CACHES and not callable(x):
        return Kind.PICKLED
    if _has_hidden_state(cls):
        return _of_compiled(x, cls)
    return Kind.ARRAY if issubclass(cls, np.ndarray) else Kind.OBJECT


def _is_immutable(cls: type) -> bool:
    is_known = package_of_class(cls) in (
        *trust.NUMERICAL,
        "abc",
        "builtins",
        "collections",
        "thread",
    )
    return is_known and cls.__name__ in _IMMUTABLE_CLASSES


def _is_a_draw(x: Any) -> bool:
    if type(x) in (types.MethodType, types.BuiltinMethodType):
        return _EXACTLY.get(type(x.__self__)) is Kind.GENERATOR
    return any(x is f for f in (np.random.seed, np.random.ranf, np.random.sample))


def shows_all_attributes(cls: type) -> bool:
    """Whether code that we do not observe may read any attribute of an instance."""
    if trust.is_written_in_python(base_with_parts(cls) or object):
        return False  # its parts say all
    is_librarys = any(package_of_class(base) in trust.NUMERICAL for base in cls.__mro__)
    return is_librarys or issubclass(cls, types.SimpleNamespace) or trees.is_registered(cls)


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def table_getter(cls: type) -> Getter | None:
    """What gives the dictionary of an instance, without running the user's code."""
    base: Any = next(base for base in cls.__mro__ if not trust.is_written_in_python(base))
    has_table = cls.__dictoffset__ or issubclass(cls, threading.local)
    return functools.partial(_table, base.__getattribute__) if has_table else None


def _table(getattribute: Any, x: object) -> Any:
    return getattribute(x, "__dict__")


def slots(cls: type) -> Iterator[str]:
    for base in filter(trust.is_written_in_python, cls.__mro__):
        for name, member in vars(base).items() if "__slots__" in vars(base) else ():
            if type(member) is MemberDescriptorType and inspect.getattr_static(cls, name) is member:
                yield name


def slot(name: str, x: object) -> Any:
    try:
        return object.__getattribute__(x, name)
    except AttributeError:
        return UNBOUND


def cell(position: int, f: FunctionType) -> Any:
    try:
        return f.__closure__[position].cell_contents  # type: ignore[index]
    except ValueError:
        return UNBOUND


def module(name: str, _: object) -> Any:
    return sys.modules.get(name, UNBOUND)
