"""The ndarray interface, shared by traced arrays and device arrays.

Every operator and method becomes a call of the NumPy function that does the same.
"""

from __future__ import annotations

import enum
import operator
import sys
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy import ndarray

from tracer.base.caching import cached_by_class
from tracer.base.dtypes import DType, NDArray
from tracer.base.source import is_standard_library, treatment_of
from tracer.ir import Shape, Tensor

if TYPE_CHECKING:
    from tracer.arrays.traced import Traced

Method = Callable[..., Any]


class PythonKind(enum.Enum):
    """What a value would be in plain NumPy."""

    ARRAY = "ndarray"
    SCALAR = "NumPy scalar"  # also immutable, and weakly typed in promotion
    NUMBER = "Python number"  # immutable too, and gives way in promotion

    __hash__ = object.__hash__  # every signature hashes this, and Enum's own hash is slow

    def given_to(self, array: NDArray) -> Any:
        """`array` as an object of this kind."""
        return (
            array
            if self is PythonKind.ARRAY
            else array[()]
            if self is PythonKind.SCALAR
            else array.item()
        )


class Frontend:
    """The entry points that the methods below call. `tracer.frontend` sets them on import."""

    call: ClassVar[Callable[[Method, tuple[Any, ...], dict[str, Any]], Any]]
    apply_operator: ClassVar[Callable[[np.ufunc, tuple[Any, ...]], Any]]
    set_shape: ClassVar[Callable[[Any, Any], None]]


def _call(function: Method, *args: Any, **kwargs: Any) -> Any:
    return Frontend.call(function, args, kwargs)


def _method(function: Method) -> Method:
    return lambda self, *args, **kwargs: Frontend.call(function, (self, *args), kwargs)


def _unbound(name: str) -> Method:
    """Forward to `np.ndarray`'s own method `name`, for which there is no NumPy function."""
    return _method(getattr(ndarray, name))


PYTHON_NUMBERS = frozenset({bool, int, float, complex})
_EQUALITIES = frozenset({np.equal, np.not_equal})


def _unary(ufunc: np.ufunc) -> Method:
    return lambda self: Frontend.apply_operator(ufunc, (self,))


def _binary(ufunc: np.ufunc, *, reflected: bool = False) -> Method:
    def apply(self: ArrayLike, other: Any) -> Any:
        if type(other) not in PYTHON_NUMBERS and not isinstance(other, ArrayLike):
            if ufunc in _EQUALITIES and (other is None or type(other) is str) and self.ndim:
                return _call(np.full, self.shape, ufunc is np.not_equal)
            if type(other) is not ndarray and declines(self, other):
                return NotImplemented
        return Frontend.apply_operator(ufunc, (other, self) if reflected else (self, other))

    def declines(self: ArrayLike, other: Any) -> bool:
        return (
            defers_to(other)
            or (ufunc is np.multiply and _repeats(self, other))
            or (not reflected and is_outranked(self, other))
            # Unlike NumPy, Python would not convert it.
            or (self.python_kind is PythonKind.NUMBER and offers_array(type(other)))
        )

    return apply


def _repeats(count: ArrayLike, items: Any) -> bool:
    """As in `[0.0] * n`, which Python does once this operator has declined."""
    is_integer = count.python_kind is not PythonKind.ARRAY and count.dtype.kind in "biu"
    return is_integer and isinstance(items, (list, tuple))


@cached_by_class
def offers_array(cls: type) -> bool:
    """Whether its `__array__` is Python that we trace, and so may give a stand-in."""
    method = getattr(cls, "__array__", None)
    if type(method) is not FunctionType or issubclass(cls, ndarray):
        return False
    return cls is np.poly1d or treatment_of(method.__globals__).is_intercepted


@cached_by_class
def is_open_subclass(cls: type) -> bool:
    """Whether it extends ndarray in Python that we trace, and leaves NumPy's dispatch alone."""
    own = [base for base in cls.__mro__ if base not in (ndarray, object)]
    modules = (getattr(sys.modules.get(base.__module__), "__dict__", {}) for base in own)
    hooks = {"__array_ufunc__", "__array_function__", "__getattribute__", "__del__"}
    return (
        bool(own)
        and issubclass(cls, ndarray)
        and all(treatment_of(names).is_rewritten or is_standard_library(names) for names in modules)
        and all(hooks.isdisjoint(vars(base)) for base in own)
    )


def is_outranked(left: Any, right: Any) -> bool:
    """Whether Python asks the operator of `right` first, as that of a subclass of ndarray."""
    if isinstance(right, ArrayLike) or not is_open_subclass(cls := right.__class__):
        return False
    is_number = getattr(left, "python_kind", None) is PythonKind.NUMBER
    return is_number or (left.__class__ is not cls and issubclass(cls, left.__class__))


def defers_to(other: Any) -> bool:
    """Whether to return NotImplemented, so that Python tries the operator of `other`."""
    if isinstance(other, (ArrayLike, int, float, complex, list, tuple, range)):
        return False
    return getattr(other, "__array_ufunc__", True) is None or not hasattr(other, "__array__")


def _arithmetic(ufunc: np.ufunc) -> tuple[Method, Method, Method]:
    def in_place(self: ArrayLike, other: Any) -> Any:
        if self.python_kind is not PythonKind.ARRAY or hasattr(other, "toarray"):  # or is sparse
            return NotImplemented  # Python then rebinds the name to `self + other`
        return _call(ufunc, self, other, out=(self,))

    return _binary(ufunc), _binary(ufunc, reflected=True), in_place


class ArrayLike:
    __array_priority__ = 1000.0

    type: Tensor
    python_kind: PythonKind

    @property
    def is_known(self) -> bool:
        """Whether a real ndarray holds the contents, so that NumPy itself can work on them."""
        return False

    def as_traced(self) -> Traced:
        """This array in the active trace."""
        raise NotImplementedError

    def call_untraced(self, function: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Handle a NumPy call that involves this array while no trace is active."""
        raise NotImplementedError

    def concrete(self, purpose: str) -> NDArray:
        """The contents, which Python needs for `purpose`. Not to be written to."""
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return Frontend.call(function, inputs, kwargs)

    def __array_function__(
        self, function: Method, types: object, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        return Frontend.call(function, args, kwargs)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return self.type.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def real(self) -> Any:
        return _call(np.real, self)

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        return _call(np.imag, self)

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        self.imag[...] = value

    @property
    def flat(self) -> Flat:
        return Flat(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        Flat(self)[:] = value

    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))

    __getitem__ = _method(operator.getitem)
    __setitem__ = _method(operator.setitem)

    __neg__ = _unary(np.negative)
    __pos__ = _unary(np.positive)
    __abs__ = _unary(np.absolute)
    __invert__ = _unary(np.invert)
    __add__, __radd__, __iadd__ = _arithmetic(np.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(np.matmul)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.true_divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder)
    __pow__, __rpow__, __ipow__ = _arithmetic(np.power)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(np.right_shift)
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor)
    __divmod__, __rdivmod__ = _binary(np.divmod), _binary(np.divmod, reflected=True)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __eq__, __ne__ = _binary(np.equal), _binary(np.not_equal)

    all, any = _method(np.all), _method(np.any)
    argmax, argmin = _method(np.argmax), _method(np.argmin)
    argpartition, argsort = _method(np.argpartition), _method(np.argsort)
    cumprod, cumsum = _method(np.cumprod), _method(np.cumsum)
    diagonal, trace = _method(np.diagonal), _method(np.trace)
    dot, nonzero = _method(np.dot), _method(np.nonzero)
    max, min = _method(np.max), _method(np.min)
    mean, std, var = _method(np.mean), _method(np.std), _method(np.var)
    prod, sum = _method(np.prod), _method(np.sum)
    put, take = _method(np.put), _method(np.take)
    ravel, repeat, round = _method(np.ravel), _method(np.repeat), _method(np.round)
    searchsorted = _method(np.searchsorted)
    squeeze, swapaxes = _method(np.squeeze), _method(np.swapaxes)

    astype, copy, fill = _unbound("astype"), _unbound("copy"), _unbound("fill")
    flatten, view = _unbound("flatten"), _unbound("view")
    partition, sort = _unbound("partition"), _unbound("sort")

    def conjugate(self) -> Any:
        return Frontend.apply_operator(np.conjugate, (self,)) if self.dtype.kind == "c" else self

    conj = conjugate

    def clip(self, min: Any = None, max: Any = None, *args: Any, **kwargs: Any) -> Any:
        return _call(np.clip, self, min, max, *args, **kwargs)

    def choose(self, *choices: Any, **kwargs: Any) -> Any:
        return _call(np.choose, self, choices[0] if len(choices) == 1 else choices, **kwargs)

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return _call(np.compress, condition, self, *args, **kwargs)

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return _call(np.reshape, self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return _call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def item(self, *index: Any) -> Any:
        return self.concrete("`item`").item(*index)

    def tolist(self) -> Any:
        return self.concrete("`tolist`").tolist()

    def __copy__(self) -> Any:
        return self.copy("K") if self.python_kind is PythonKind.ARRAY else self

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __contains__(self, item: Any) -> bool:
        return bool((self == item).any())

    def __bool__(self) -> bool:
        if self.size != 1:
            bool(np.zeros(min(self.size, 2)))  # NumPy's own error
        return bool(self.concrete("a Python condition"))

    def __int__(self) -> int:
        return int(self._sole_element("`int()`"))

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in (
            "biu" if self.python_kind is PythonKind.NUMBER else "iu"
        ):
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return int(self._sole_element("a size, a slice bound or an index into a Python object"))

    def __float__(self) -> float:
        return float(self._sole_element("`float()`"))

    def __complex__(self) -> complex:
        return complex(self._sole_element("`complex()`"))

    def __trunc__(self) -> int:
        return int(self)

    def __floor__(self) -> int:
        return int(np.floor(self._sole_element("`math.floor`")))

    def __ceil__(self) -> int:
        return int(np.ceil(self._sole_element("`math.ceil`")))

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return round(self._sole_element("`round()`"))
        rounded = self.round(digits)
        return rounded.item() if self.python_kind is PythonKind.NUMBER else rounded

    def __format__(self, spec: str) -> str:
        return format(self.concrete("a format string"), spec) if spec else str(self)

    def _sole_element(self, purpose: str) -> Any:
        if self.size != 1:
            raise TypeError("only length-1 arrays can be converted to Python scalars")
        return self.concrete(purpose).item()


class Sized(ArrayLike):
    """The sequence protocol, which scalars must lack."""

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return (self[i] for i in range(len(self)))


class Flat:
    """`array.flat`."""

    def __init__(self, base: ArrayLike) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self.base.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        elements = self.base.flatten()
        if np.ndim(value):
            value = _call(np.resize, value, elements[key].shape)  # NumPy repeats a short value
        elements[key] = value
        self.base[...] = elements.reshape(self.base.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.asarray(self.base.flatten(), dtype)

    def copy(self) -> Any:
        return self.base.flatten()
