"""A stand-in for `np.matrix`, which the `*_matrix` classes give for sums and dense results."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from tracer.arrays.base import PYTHON_NUMBERS, ArrayLike
from tracer.arrays.labels import VALUES_OF
from tracer.base import trees
from tracer.base.places import Attribute
from tracer.base.reach import register_holder
from tracer.frontend import dispatch
from tracer.frontend.foreign_arrays import LIBRARIES, Library
from tracer.frontend.registry import Array, Function, unsupported
from tracer.frontend.scipy.sparse.vectors import dense, is_unknown
from tracer.ir import outside_builders

_ELEMENTWISE = ("add", "sub", "truediv", "floordiv", "mod", "matmul", "and", "or", "xor")
_OTHER_OPERATORS = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "getitem")
_OF_THE_ARRAY = frozenset({"dtype", "itemsize", "nbytes", "ndim", "shape", "size", "flat"})
_PROPERTIES: dict[str, Function] = {
    "A": lambda x: x,
    "A1": lambda x: x.ravel(),
    "H": lambda x: Matrix(x.conj().T),
    "I": lambda x: Matrix(np.linalg.inv(x) if x.shape[0] == x.shape[1] else np.linalg.pinv(x)),
    "T": lambda x: Matrix(x.T),
    "imag": lambda x: Matrix(x.imag),
    "real": lambda x: Matrix(x.real),
}
_AS_BARE = frozenset[Function]({np.array, np.asarray, np.ascontiguousarray, np.asfortranarray})


class Matrix:
    __array_ufunc__ = None
    """So that `array * matrix` is left to us. Ufuncs are intercepted by name."""
    __hash__: ClassVar[None] = None  # type: ignore[assignment]

    def __init__(self, array: Array) -> None:
        self._array = array
        LIBRARIES[Matrix] = _MATRICES  # no sooner, since every call then looks for one

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.matrix

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_ARRAY:
            return getattr(self._array, name)
        if name.removeprefix("get") in _PROPERTIES:
            found = _PROPERTIES[name.removeprefix("get")](self._array)
            return found if name in _PROPERTIES else lambda: found
        if name.startswith("_") or not hasattr(np.matrix, name):
            raise AttributeError(f"'matrix' object has no attribute '{name}'")
        if not callable(getattr(np.matrix, name)):
            raise unsupported(f"`matrix.{name}`", "Convert it with `np.asarray`.")
        return lambda *args, **kwargs: _as_numpy_would(
            lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs), (self, *args), kwargs
        )

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
        return _call(function, args, kwargs)

    def __setitem__(self, key: Any, value: Any) -> None:
        key, value = _mapped(_bare, (key, value))
        is_one = np.ndim(value) == 2 and 1 in np.shape(value) and np.ndim(self._array[key]) == 1
        self._array[key] = value.reshape(-1) if is_one else value

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Any]:
        return (Matrix(self._array[i : i + 1]) for i in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._array)

    def __float__(self) -> float:
        return float(self._array)

    def __repr__(self) -> str:
        return f"matrix({self._array})"

    def __mul__(self, other: Any) -> Any:
        return NotImplemented if sparse.issparse(other) else _product(self, other)

    def __rmul__(self, other: Any) -> Any:
        return _product(other, self)

    def __pow__(self, exponent: Any) -> Any:
        return Matrix(np.linalg.matrix_power(self._array, exponent))


def like(sketch: Any, values: Array) -> Any:
    """`values` in the form of the scalar, the array or the `np.matrix` that is `sketch`."""
    if type(sketch) in PYTHON_NUMBERS:
        return like(np.asarray(sketch), values).item()
    values = values if values.dtype == sketch.dtype else values.astype(sketch.dtype)
    values = values if values.shape == sketch.shape else values.reshape(sketch.shape)
    if type(sketch) is np.matrix:
        return _around(None, [values])
    return values if type(sketch) is np.ndarray else values[()]


def _product(a: Any, b: Any) -> Any:
    a, b = dense(a), dense(b)
    return Matrix(np.atleast_2d(a) @ np.atleast_2d(b) if a.ndim and b.ndim else a * b)


def _mapped(function: Function, x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)([_mapped(function, item) for item in x])
    if type(x) is dict:
        return {name: _mapped(function, item) for name, item in x.items()}
    return function(x)


def _bare(x: Any) -> Any:
    return x._array if type(x) is Matrix else np.asarray(x) if type(x) is np.matrix else x


def _dummy(x: Any) -> Any:
    if not isinstance(array := _bare(x), ArrayLike):
        return array.view(np.matrix) if type(x) in (Matrix, np.matrix) else x
    if array.is_known:
        dummy = np.array(dense(array))
    else:  # of full rank, and valid as an index or a mask
        dummy = np.random.default_rng(0).random(array.shape).astype(array.dtype)
    return dummy.view(np.matrix) if type(x) is Matrix else array.python_kind.given_to(dummy)


def _as_numpy_would(
    function: Function, args: Any, kwargs: Any, ours: Function | None = None
) -> Any:
    """The result for bare arrays, as a matrix where NumPy gives one."""

    def wrapped(result: Any, sketch: Any) -> Any:
        if type(sketch) is tuple:
            return tuple(map(wrapped, result, sketch))
        if type(sketch) is not np.matrix:
            return result
        is_selection = type(args[-1]) is not int and sketch.size != result.size
        return _around(None, [result.reshape((1, -1) if is_selection else sketch.shape)])

    dummies, options = _mapped(_dummy, (args, kwargs))
    with outside_builders(), np.errstate(all="ignore"):
        sketch = function(*dummies, **options)
    return wrapped((ours or function)(*_mapped(_bare, args), **_mapped(_bare, kwargs)), sketch)


def _call(function: Function, args: Any, kwargs: Any) -> Any:
    def ours(*args: Any, **kwargs: Any) -> Any:
        return dispatch.call(function, args, kwargs)

    if function in _AS_BARE or function is operator.setitem:
        return ours(*_mapped(_bare, args), **kwargs)
    return _as_numpy_would(function, args, kwargs, ours)


def _operator(name: str, step: int = 1) -> Function:
    def apply(*operands: Any) -> Any:
        if sparse.issparse(operands[-1]):
            return NotImplemented
        return _as_numpy_would(getattr(operator, f"__{name}__"), operands[::step], {})

    return apply


def _in_place(name: str) -> Function:
    def apply(x: Matrix, other: Any) -> Any:
        if sparse.issparse(other):
            return NotImplemented
        x._array[...] = _bare(getattr(operator, f"__{name}__")(x, other))
        return x

    return apply


def _around(_: None, children: list[Any]) -> Any:
    (array,) = children
    if getattr(array, "ndim", 0) != 2:
        return array
    return Matrix(array) if is_unknown(array) else dense(array).view(np.matrix)


_MATRICES = Library(lambda x: True, _call, call=_call)
for _name in (*_ELEMENTWISE, *_OTHER_OPERATORS):
    setattr(Matrix, f"__{_name}__", _operator(_name))
for _name in _ELEMENTWISE:
    setattr(Matrix, f"__r{_name}__", _operator(_name, -1))
for _name in (*_ELEMENTWISE, "mul"):
    setattr(Matrix, f"__i{_name}__", _in_place(_name))
VALUES_OF[Matrix] = _bare
trees.register_class(Matrix, lambda x: (_around, None, [x._array]))
register_holder(Matrix, lambda x: iter([(Attribute(x, "_array"), x._array)]))
