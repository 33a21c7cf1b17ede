"""What the user's function sees in place of a `Series` or a `DataFrame` with traced values."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tracer.arrays.base import ArrayLike
from tracer.arrays.conversion import as_array
from tracer.arrays.traced import Traced
from tracer.base import dtypes
from tracer.base.dtypes import DType, NDArray
from tracer.frontend import dispatch
from tracer.frontend.foreign_arrays import refusal
from tracer.frontend.labelled.hooks import LabelledStandIn
from tracer.frontend.registry import Array, F, Function
from tracer.recording.trace import active_scope, active_trial, current_scope

REAL = (pd.Series, pd.DataFrame)
COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_DUMMY = 0.7
"""No narrower dtype holds this, so pandas cannot find that it needs no promotion."""
_OF_THE_SKETCH = {
    *("axes", "columns", "dtype", "dtypes", "empty", "index", "keys", "name", "ndim", "shape"),
    *("size", "_typ"),
}
_set_class = vars(object)["__class__"].__set__

RULES: dict[str, Function] = {}
"""Methods, by name. Each takes a real object or a stand-in first."""
PROPERTIES: dict[str, Function] = {}


def rule(*names: str) -> Callable[[F], F]:
    """An argument that the function does not take is refused."""

    def register(function: F) -> F:
        for name in names:
            RULES[name] = functools.partial(_checked, name, function)
        return function

    return register


_signature = functools.cache(inspect.signature)


def _checked(name: str, function: Function, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not is_labelled(x):
        raise refusal(f"`{name}` of a `{type(x).__name__}`")
    try:
        _signature(function).bind(x, *args, **kwargs)
    except TypeError:
        raise refusal(f"this use of `{x.__class__.__name__}.{name}`") from None
    return function(x, *args, **kwargs)


class Labelled(LabelledStandIn):
    __pandas_priority__ = 20_000
    __array_priority__ = 2000.0
    __hash__: ClassVar[None] = None  # type: ignore[assignment]

    _sketch: Any
    _array: Array
    """The traced values: a vector, or those columns of a frame for which `_is_traced` holds."""
    _is_traced: NDArray | None
    """None if there are no constant columns."""
    _is_shared: bool
    """Whether another object would see a change to the elements."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._sketch)

    def __getattr__(self, name: str) -> Any:
        sketch = self._sketch
        if name in _OF_THE_SKETCH:
            return getattr(sketch, name)
        if not hasattr(type(sketch), name) and name != "_mgr":
            if not name.startswith("_") and name in sketch.axes[-1]:
                return self[name]
            raise AttributeError(f"'{type(sketch).__name__}' object has no attribute '{name}'")
        if name in PROPERTIES:
            return PROPERTIES[name](self)
        if name in RULES:
            return MethodType(_method(name), self)
        what = "this call of pandas" if name[0] == "_" else f"`{type(sketch).__name__}.{name}`"
        become(self, constant(self, what))
        return getattr(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        RULES["__setattr__"](self, name, value)

    def __getitem__(self, key: Any) -> Any:
        return RULES["__getitem__"](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        RULES["__setitem__"](self, key, value)

    def __delitem__(self, key: Any) -> None:
        RULES["__delitem__"](self, key)

    def __len__(self) -> int:
        return len(self._sketch)

    def __contains__(self, label: Any) -> bool:
        return label in self._sketch

    def __bool__(self) -> bool:
        return bool(self._sketch)  # for pandas' own error

    def __iter__(self) -> Iterator[Any]:
        return iter(self._sketch) if self.ndim > 1 else (x.item() for x in self._array)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return constant(self, "pickling").__reduce_ex__(protocol)

    def __finalize__(self, source: Any, *args: Any, **kwargs: Any) -> Any:
        """pandas calls this on what it has just made, to pass on the name."""
        sketched_method("__finalize__", self, source, *args, **kwargs)
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        what = f"a conversion of a `{self.__class__.__name__}` by code that is not traced"
        return np.array(constant(self, what), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return dispatch.call(function, inputs, kwargs)

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch.call(function, args, kwargs)

    def __repr__(self) -> str:
        trace = current_scope().trace if active_scope() else None
        if trace is None or not (trace.trials or trace.can_compute(self._array.read())):
            return f"Traced<{self.__class__.__name__} {self._array.type}>"
        values = trace.compute(self._array.read(), "a string", may_warn=False)
        return repr(labelled(self._sketch, values, self._is_traced))


@functools.cache
def _method(name: str) -> Function:
    return lambda x, /, *args, **kwargs: RULES[name](x, *args, **kwargs)


def is_labelled(x: Any) -> bool:
    return type(x) is Labelled or type(x) in REAL


def become(x: Any, other: Any) -> None:
    """Change `x` in place, from real to traced or back if need be."""
    state = dict(vars(other))
    _set_class(x, type(other))
    vars(x).clear()
    vars(x).update(state)


def dummies(shape: tuple[int, ...], dtype: DType) -> NDArray:
    return np.full(shape, _DUMMY if dtypes.is_inexact(dtype) else 1, dtype)


def _real(like: Any, values: NDArray, is_traced: NDArray | None = None) -> Any:
    if like.ndim == 1:
        return pd.Series(values, like.index, name=like.name, copy=False)
    if is_traced is None:
        return pd.DataFrame(values, like.index, like.columns, copy=False)
    frame = like.copy()
    for j, column in zip(np.flatnonzero(is_traced), values.T, strict=True):
        frame.isetitem(int(j), column)
    return frame


def labelled(like: Any, values: Array, is_traced: NDArray | None = None) -> Any:
    """`values` with the labels of the real object `like`, and with its constant columns."""
    if not isinstance(values, Traced) or values.is_known:
        return _real(like, np.array(values), is_traced)
    new = object.__new__(Labelled)
    blank = dummies(values.shape, values.dtype)
    if values.dtype.kind == "f":  # the gaps that constant data has left, as a guess for `dropna`
        gaps = pd.isna(like).to_numpy(bool)
        blank[gaps if is_traced is None else gaps[:, is_traced]] = np.nan
    sketch = _real(like, blank, is_traced)
    vars(new).update(_sketch=sketch, _array=values, _is_traced=is_traced, _is_shared=False)
    if trial := active_trial():
        trial.created[id(new)] = new
    return new


def _dtypes_of(x: Any) -> set[DType]:
    found = set(x.dtypes) if x.ndim > 1 else {x.dtype}
    for dtype in found:
        if not (isinstance(dtype, np.dtype) and dtype in dtypes.KINDS):
            raise refusal(f"a `{x.__class__.__name__}` with the dtype {dtype}")
    return found or {dtypes.float64}


def dtype_of(sketch: Any) -> DType:
    """That of a result."""
    if not is_labelled(sketch):
        return dtypes.supported(np.asarray(sketch).dtype)
    dtype, *others = _dtypes_of(sketch)
    if others:
        raise refusal("a `DataFrame` whose computed columns differ in dtype")
    return dtype


def as_sketched(sketch: Any, values: Array) -> Any:
    """`values` in the form of what pandas has given for the sketches of the operands."""
    values = as_array(values).astype(dtype_of(sketch))
    if is_labelled(sketch):
        whole = values if values.shape == sketch.shape else np.broadcast_to(values, sketch.shape)
        return labelled(sketch, whole)
    if isinstance(sketch, np.ndarray):
        return values
    return values[()] if isinstance(sketch, np.generic) else values.item()


def values_of(x: Any) -> Array:
    """Of a real object or a stand-in. Nothing may write into them."""
    if not is_labelled(x):
        return x
    dtype = np.result_type(*_dtypes_of(x))
    if type(x) is not Labelled:
        return x.to_numpy(dtype)
    if x._is_traced is None:
        return x._array
    values = as_array(x._sketch.to_numpy(dtype)).copy()
    values[:, x._is_traced] = x._array
    return values


def mapped(function: Function, x: Any) -> Any:
    """`x` with `function` of each stand-in in it."""
    if type(x) in (list, tuple):
        return type(x)([mapped(function, item) for item in x])
    if type(x) is dict:
        return {key: mapped(function, item) for key, item in x.items()}
    if type(x) is slice:
        return slice(*mapped(function, (x.start, x.stop, x.step)))
    if isinstance(x, Traced) and x.is_known:
        return x.given(x.known())
    return function(x) if isinstance(x, (ArrayLike, Labelled)) else x


def _sketch_of(x: Any) -> Any:
    return x._sketch if type(x) is Labelled else x.python_kind.given_to(dummies(x.shape, x.dtype))


def sketched(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """What `function` gives for dummies in place of all traced values."""
    with np.errstate(all="ignore"):
        return function(*mapped(_sketch_of, args), **mapped(_sketch_of, kwargs))


def sketched_method(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return sketched(getattr(x.__class__, name), x, *args, **kwargs)


def constant(x: Any, what: str) -> Any:
    """`x` with its traced values computed, for a use that has no rule."""

    def computed(item: Any) -> Any:
        array = as_array(item._array if type(item) is Labelled else item)
        can_compute = active_trial() or current_scope().trace.can_compute(array.read_or_refuse())
        if array.carries_derivative or not can_compute:
            raise refusal(what)
        values = np.array(array.concrete(what))
        if type(item) is Labelled:
            return labelled(item._sketch, values, item._is_traced)
        return item.python_kind.given_to(values)

    return mapped(computed, x)
