"""NumPy's functions and ndarray's own methods, for instances of a subclass."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

import numpy as np

from tracer.arrays.base import ArrayLike, Frontend
from tracer.arrays.subclasses import (
    AS_PLAIN,
    Subclassed,
    bare,
    callable_form,
    is_instance,
    own_members,
    viewed_as,
)
from tracer.base.errors import TracingTypeError
from tracer.frontend.registry import Function, name_of, static
from tracer.frontend.subclass_results import Probing, without_subclasses
from tracer.recording.trace import active_trial

_REFLECTIONS = {
    np.add: "radd",
    np.subtract: "rsub",
    np.multiply: "rmul",
    np.true_divide: "rtruediv",
    np.floor_divide: "rfloordiv",
    np.remainder: "rmod",
    np.power: "rpow",
    np.matmul: "rmatmul",
    np.bitwise_and: "rand",
    np.bitwise_or: "ror",
    np.bitwise_xor: "rxor",
    np.divmod: "rdivmod",
    np.left_shift: "rlshift",
    np.right_shift: "rrshift",
    np.equal: "eq",
    np.not_equal: "ne",
    np.less: "gt",
    np.less_equal: "ge",
    np.greater: "lt",
    np.greater_equal: "le",
}
_GIVE_NO_INSTANCE = """
    __array__ __array_namespace__ __bool__ __complex__ __contains__ __float__ __format__ __index__
    __int__ __len__ __repr__ __str__ fill item partition put setflags sort tobytes
    tolist
"""
_PLAIN_ATTRIBUTES = "device dtype flags flat itemsize nbytes ndim shape size strides"
_VIEWS = "T mT imag real"


def _viewed_class(args: Any, kwargs: dict[str, Any]) -> type | None:
    given = (x for x in (*args, *kwargs.values()) if isinstance(x, type) and x is not np.ndarray)
    return next((x for x in given if issubclass(x, np.ndarray)), None)


def _applied(on_plain: Function, model: Function, name: str, args: Any, kwargs: Any) -> Any:
    if model is np.ndarray.view and (cls := _viewed_class(args[1:], kwargs)):
        dtype = [x for x in (*args[1:], *kwargs.values()) if x is not cls]
        return viewed_as(without_subclasses(args[0]).view(*dtype), cls, args[0])
    result = on_plain(*without_subclasses(args), **without_subclasses(kwargs))
    if result is NotImplemented:
        return result
    return Probing(model, args, kwargs, f"`{name}`").wrapped(result)


def call(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a call that has such an instance among its operands."""

    def on_plain(*args: Any, **kwargs: Any) -> Any:
        return Frontend.call(function, args, kwargs)

    if function in (operator.getitem, operator.setitem) and not is_instance(args[0]):
        return on_plain(*without_subclasses(args))  # an index or a value leaves no trace
    return _applied(on_plain, function, name_of(function), args, kwargs)


def _plain_method(name: str) -> Function:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = without_subclasses((args, kwargs))
        return getattr(bare(self), name)(*args, **kwargs)

    return method


def _method(name: str) -> Function:
    def on_plain(array: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    model = getattr(np.ndarray, name)
    return lambda *args, **kwargs: _applied(on_plain, model, name, args, kwargs)


def _setter(name: str) -> Function:
    return lambda self, value: setattr(bare(self), name, without_subclasses(value))


def _view(name: str) -> property:
    get, model = operator.attrgetter(name), getattr(np.ndarray, name).__get__
    return property(lambda self: _applied(get, model, name, (self,), {}), _setter(name))


def _unsupported(name: str) -> property:
    def get(self: Any) -> Any:
        cause = f"`{name}` is not supported on a traced `{self.__class__.__name__}`."
        raise TracingTypeError.at_line(cause, AS_PLAIN)

    return property(get)


def _array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """Python's operators prefer a subclass's reflected method, but do not see that we are one."""
    reflection = f"__{_REFLECTIONS.get(ufunc)}__"
    if type(inputs[0]) is np.ndarray and reflection in own_members(self.__class__):
        cause = f"an ndarray meets a traced `{self.__class__.__name__}` that has `{reflection}`."
        raise TracingTypeError.at_line(cause, f"Call `{reflection}` itself, or use `np.asarray`.")
    return Frontend.call(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)


def _array_wrap(self: Any, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
    if array.__class__ is self.__class__:
        return array
    return viewed_as(without_subclasses(array)[...], self.__class__, self)


def _items(self: Any) -> Iterator[Any]:
    iter(bare(self))  # for NumPy's own error
    return (callable_form(self.__getitem__)(i) for i in range(len(bare(self))))


def _members() -> dict[str, Any]:
    methods = {n for n, x in vars(ArrayLike).items() if callable(x) and n in vars(np.ndarray)}
    public = (name for name in vars(np.ndarray) if not name.startswith("_"))
    return {
        **{name: _unsupported(name) for name in (*public, "__reduce_ex__")},
        **{name: _method(name) for name in methods},
        **{name: _plain_method(name) for name in _GIVE_NO_INSTANCE.split()},
        **{name: _view(name) for name in _VIEWS.split()},
        **{
            name: property(lambda self, name=name: getattr(bare(self), name), _setter(name))  # type: ignore[misc]
            for name in _PLAIN_ATTRIBUTES.split()
        },
        "__array_finalize__": lambda self, source: None,
        "__array_function__": lambda self, f, types, args, kwargs: Frontend.call(f, args, kwargs),
        "__array_ufunc__": _array_ufunc,
        "__array_wrap__": _array_wrap,
        "__deepcopy__": lambda self, memo: copy.copy(self),
        "__hash__": None,
        "__iter__": _items,
    }


for _name, _member in _members().items():
    setattr(Subclassed, _name, _member)


class Inherited:
    """`super()` of a stand-in, for which the methods of the real ndarray would not do."""

    def __init__(self, parent: super) -> None:
        self.parent = parent

    def __getattribute__(self, name: str) -> Any:
        parent = object.__getattribute__(self, "parent")
        instance, order = parent.__self__, parent.__self_class__.__mro__
        later = order[order.index(parent.__thisclass__) + 1 :]
        if next((base for base in later if name in vars(base)), None) is not np.ndarray:
            return getattr(parent, name)
        return getattr(Subclassed, name).__get__(instance)


def _allocated(
    cls: Any, shape: Any, dtype: Any = float, buffer: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """`np.ndarray.__new__`."""
    array, shape = without_subclasses(buffer), static(shape, "a shape")
    if not isinstance(array, ArrayLike) or (array.is_known and not active_trial()):
        memory = np.asarray(array) if isinstance(array, ArrayLike) else array
        return np.ndarray.__new__(cls, shape, dtype, memory, *args, **kwargs)
    size = math.prod(np.atleast_1d(shape).tolist())
    is_whole = (array.dtype, array.size) == (np.dtype(dtype), size) and not (args or kwargs)
    if not (is_whole and array.as_traced().flags.forc):
        cause = "a traced buffer must be contiguous, and have the new array's dtype and size."
        raise TracingTypeError.at_line(cause, "Use `np.asarray(x).view(cls)`.")
    view = array.ravel("K").reshape(shape)
    return view if cls is np.ndarray else viewed_as(view, cls, None)


def _unbound(method: Any, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(instance, Subclassed):
        return MethodType(getattr(Subclassed, method.__name__), instance)(*args, **kwargs)
    is_plain = isinstance(instance, ArrayLike)
    bound = getattr(instance, method.__name__) if is_plain else method.__get__(instance)
    return bound(*args, **kwargs)


def _as_array(x: Any, dtype: Any = None, /, *, copy: bool | None = None) -> Any:
    return Frontend.call(np.array, (x, dtype), {"copy": copy})


def for_stand_ins(function: Any) -> Callable[..., Any] | None:
    """What to call for `np.ndarray.sum` and the like, which take only real ndarrays."""
    if function is np.ndarray.__new__:
        return _allocated
    if type(function) is MethodType and getattr(function, "__name__", "") == "__array__":
        is_ours = isinstance(function.__self__, ArrayLike)
        return functools.partial(_as_array, function.__self__) if is_ours else None
    is_unbound = not hasattr(function, "__self__") and hasattr(type(function), "__objclass__")
    is_ndarrays = is_unbound and function.__objclass__ is np.ndarray
    return functools.partial(_unbound, function) if is_ndarrays else None
