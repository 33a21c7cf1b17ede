"""What the user's function sees in place of ndarrays, NumPy scalars and Python floats."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from tracer import ops
from tracer.arrays import layout, views
from tracer.arrays.addresses import write_by_address
from tracer.arrays.base import ArrayLike, Frontend, Method, PythonKind, Sized
from tracer.arrays.buffer import Buffer, out_of_scope
from tracer.arrays.flags import Flags
from tracer.arrays.layout import C_ORDER, Order
from tracer.arrays.views import Step
from tracer.base import dtypes
from tracer.base.bytecode import result_is_returned_at_once, site_of
from tracer.base.dtypes import DType, NDArray
from tracer.base.errors import TracingError, TracingValueError
from tracer.base.source import calling_frame
from tracer.ir import Shape, Tensor, Value
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import active_scope, active_trial, current_scope, lacks_values

N = TypeVar("N", float, complex)

PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def is_making_a_deferred_error() -> bool:
    """Whether a branch under `compile` is building an exception, with no values for its message."""
    trial = active_trial()
    return bool(trial and trial.is_raising and not current_scope().trace.has_all_values)


class Traced(ArrayLike):
    def __init__(
        self,
        buffer: Buffer,
        type: Tensor,
        python_kind: PythonKind = PythonKind.ARRAY,
        steps: tuple[Step, ...] = (),
        writeable: bool = True,
    ) -> None:
        self.buffer = buffer
        self.type = type
        self.python_kind = python_kind
        self.steps = steps
        self.writeable = writeable
        if scope := active_scope():
            scope.trace.stand_ins.append(weakref.ref(self))

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        """All that hold what this stands for."""
        return (self.buffer,)

    def on_host(self, whole: NDArray) -> Any:
        """The real object, given an ndarray with the contents of the buffer."""
        array = views.view(self.steps, whole)
        if not self.writeable or self.buffer.may_be_captured:
            array = array.view()
            array.flags.writeable = False
        return self.given(array)

    def given(self, array: NDArray) -> Any:
        """`array`, which has this one's contents, as the object that plain Python would have."""
        return self.python_kind.given_to(array)

    @property
    def is_known(self) -> bool:
        if isinstance(self.buffer.contents, Value):
            return False
        return all(step.is_static for step in self.steps if isinstance(step, views.Window))

    def known(self) -> NDArray:
        """The real ndarray behind an array that `is_known`."""
        contents = self.buffer.known()
        assert contents is not None
        array = views.view(self.steps, contents)
        if not self.writeable:
            array = array.view()
            array.flags.writeable = False
        return array

    def read(self) -> Value:
        if not self.steps:
            return self.buffer.read()
        if self.is_known:
            return current_scope().trace.inputs.capture(self.known())
        return views.read(self.steps, self.buffer.read())

    def write(self, value: Value) -> None:
        """Store `value`, which has this array's type, where every alias sees it."""
        if self.python_kind is not PythonKind.ARRAY:
            raise TypeError(f"a {self.python_kind.value} does not support item assignment")
        if not self.writeable:
            raise ValueError("assignment destination is read-only")
        if not self.size:
            return
        buffer, new = self.buffer, value
        if self.steps:
            whole = buffer.type
            # Contents that are all overwritten are not read: they may be from an earlier trace.
            covers = (self.size, self.dtype) == (whole.size, whole.dtype)
            old = ops.full(whole.shape, 0, whole.dtype) if covers else buffer.read()
            new = views.write(self.steps, old, value)
        if buffer.needs_addresses and write_by_address(buffer, self.steps, value, new):
            return
        if buffer.may_be_captured:
            raise TracingValueError.at_line(
                "this array is read-only: after a compiled branch or loop, it may be a captured "
                "ndarray, which would miss the write.",
                "Write into a `.copy()` of it.",
            )
        buffer.write(new)

    def through(
        self, step: Step, shape: Shape, dtype: DType | None = None, *, writeable: bool = True
    ) -> Traced:
        """The view that `step` takes of this array. A scalar is first copied into a new array."""
        base = self if self.python_kind is PythonKind.ARRAY else fresh(self.read())
        type = Tensor(shape, dtype or self.dtype)
        steps = views.extended(base.steps, step)
        return TracedArray(base.buffer, type, PythonKind.ARRAY, steps, writeable and base.writeable)

    def blank(self) -> NDArray | None:
        """An uninitialised ndarray with the strides this array has in NumPy; None if unknown."""
        whole = self.buffer.blank()
        return None if whole is None else views.view(self.steps, whole)

    @property
    def order(self) -> Order:
        """The memory order of a copy."""
        if self.is_c_ordered:
            return C_ORDER[self.ndim]
        blank = self.blank()
        return None if blank is None else layout.order_of(blank)

    @property
    def is_c_ordered(self) -> bool:
        """A quick, conservative test: the order may be C's even if this is False."""
        if len(self.type.shape) < 2:
            return True
        order = self.buffer.order
        in_order = order is not None and order == C_ORDER[len(order)]
        return in_order and all(isinstance(s, (views.Window, views.Reshape)) for s in self.steps)

    def as_traced(self) -> Traced:
        return self

    def call_untraced(self, function: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._refuse_outside_trace()

    def _refuse_outside_trace(self) -> NoReturn:
        contents = self.buffer.contents
        raise out_of_scope(
            contents if isinstance(contents, Value) else Value(self.type, None, None)
        )

    def concrete(self, purpose: str) -> NDArray:
        if self.is_known:
            return self.known()
        value = self.read_or_refuse()
        return current_scope().trace.compute(value, purpose)

    def read_or_refuse(self) -> Value:
        if active_scope() is None:
            self._refuse_outside_trace()
        return self.read()

    @property
    def carries_derivative(self) -> bool:
        if self.is_known:
            return False
        value = self.read_or_refuse()
        return current_scope().trace.escapes.carries_derivative(value)

    @property
    def __pandas_priority__(self) -> int:
        """Above pandas' own, its operators defer to ours, which keep the labels."""
        is_open = active_scope() and not self.is_known
        return 10_000 if is_open and (lacks_values() or self.carries_derivative) else 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        if self.is_known:
            return np.array(self.buffer.lend(self.known()), dtype, copy=copy)
        if self.carries_derivative:
            raise TracingError.at_line(
                "a traced array is turned into a plain ndarray (by a store into one, by one of "
                "its methods, or by a library that is not traced), and would lose its derivative.",
                "For a captured array `a`, use `np.array(a)`. For a library, use NumPy's "
                "functions, or pass `ad.stop_gradient(x)` if no derivative should flow.",
            )
        array = np.array(self.concrete("a conversion to a plain ndarray"), dtype)
        array.flags.writeable = bool(copy)  # a write would not reach this array
        return array

    def __float__(self) -> float:
        return self._escape(float, super().__float__)

    def __complex__(self) -> complex:
        return self._escape(complex, super().__complex__)

    def _escape(self, kind: Callable[[str], N], convert: Callable[[], N]) -> N:
        if self.is_known or self.size != 1:
            return convert()
        value = ops.reshaped(self.read_or_refuse(), ())
        placeholder = kind("nan")
        dtype = np.asarray(placeholder).dtype
        if not np.can_cast(value.dtype, dtype, "same_kind"):
            return convert()
        value, escapes = ops.cast(value, dtype), current_scope().trace.escapes
        if result_is_returned_at_once():  # no user code sees the number, so skip computing it
            escapes.record_placeholder(placeholder, value)
            return placeholder
        number = convert()
        if escapes.carries_derivative(value):
            escapes.record(number, value)
        return number

    def item(self, *index: Any) -> Any:
        if self.is_known:
            return super().item(*index)
        if not index and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        key = index[0] if len(index) == 1 else index or 0
        element = self if not self.ndim else self[key] if type(key) is tuple else self.flat[key]
        python_type = PYTHON_TYPES[dtypes.KINDS[self.dtype]]
        return scalar(element.astype(python_type).read(), PythonKind.NUMBER)

    def tolist(self) -> Any:
        if self.is_known:
            return super().tolist()
        return [self[i].tolist() for i in range(self.shape[0])] if self.ndim else self.item()

    @property
    def flags(self) -> Any:
        return Flags(self)

    def setflags(self, write: Any = None, align: Any = None, uic: Any = None) -> None:
        if write is None or bool(write) == self.writeable:
            return
        if self.python_kind is not PythonKind.ARRAY:
            raise ValueError("Cannot set flags on array scalars.")
        if (trial := active_trial()) and trial.predates(self.buffer):
            raise CannotRoll("it sets the flags of an array from outside")
        base = self.base
        if write and (self.buffer.is_borrowed_item or (base is not None and not base.writeable)):
            raise ValueError("cannot set WRITEABLE flag to True of this array")
        self.writeable = bool(write)

    @property
    def base(self) -> Traced | None:
        """A view does not keep its base alive, since only the buffer matters. So look for it."""
        if not self.steps or self.python_kind is not PythonKind.ARRAY:
            return None
        alive = (reference() for reference in current_scope().trace.stand_ins)
        wholes = (x for x in alive if type(x) is TracedArray and not x.steps)
        found = next((x for x in wholes if x.buffer is self.buffer), None)
        return TracedArray(self.buffer, self.buffer.type) if found is None else found

    device = "cpu"

    def to_device(self, device: Any, /, *, stream: Any = None) -> Traced:
        np.empty(0).to_device(device, stream=stream)  # for NumPy's own errors
        return self

    def __array_namespace__(self, *, api_version: Any = None) -> Any:
        return np.empty(0).__array_namespace__(api_version=api_version)

    @property
    def strides(self) -> tuple[int, ...]:
        return self.blank_or_refuse("strides").strides

    def blank_or_refuse(self, attribute: str) -> NDArray:
        blank = self.blank()
        if blank is None:
            raise TracingError.at_line(
                f"`{attribute}` depends on a memory order that is not tracked.",
                "Call `.copy()` on the array first.",
            )
        blank.flags.writeable = self.writeable
        return blank

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        if self.is_known and name != "resize":  # that would change a temporary
            return getattr(self.__array__(), name)
        raise TracingError.at_line(
            f"`ndarray.{name}` is not supported on traced arrays.",
            "Express the step with NumPy's functions, or do it outside the traced function.",
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__array__().__reduce_ex__(protocol)

    @property
    def may_be_integral(self) -> bool:
        return not dtypes.is_inexact(self.dtype)

    def _shown(self, show: Callable[[Any], str]) -> str:
        scope = active_scope()
        if self.is_known:
            return show(self.given(self.known()))
        if scope is None or is_making_a_deferred_error():
            return f"Traced<{self.type}>"
        if not (scope.trace.trials or scope.trace.can_compute(self.read())):
            return f"Traced<{self.type}>"
        return show(self._for_text("a string"))

    def _for_text(self, purpose: str) -> Any:
        """Only the text of an integer is apt to steer the program, as part of a key."""
        if self.is_known:
            return self.given(self.known())
        value, is_index = self.read_or_refuse(), not self.ndim and self.may_be_integral
        return self.given(current_scope().trace.compute(value, purpose, may_warn=is_index))

    def __format__(self, spec: str) -> str:
        if not spec or is_making_a_deferred_error():
            return str(self)
        return format(self._for_text("a format string"), spec)

    def __repr__(self) -> str:
        return self._shown(repr)

    def __str__(self) -> str:
        return self._shown(str)


class TracedArray(Traced, Sized):
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray  # for isinstance; compiled code looks at the real type

    def __getitem__(self, key: Any) -> Any:
        item = Frontend.call(operator.getitem, (self, key), {})
        if type(key) is int and self.ndim > 1 and "shuffle" in site_of(calling_frame()).callee:
            return item.copy()  # NumPy's shuffle treats this as a list, and would swap two views
        return item

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        Frontend.set_shape(self, shape)

    def rebind(self, buffer: Buffer, type: Tensor, steps: tuple[Step, ...]) -> None:
        self.buffer, self.type, self.steps = buffer, type, steps


class TracedScalar(Traced):
    __iter__ = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._usual_class()

    def _usual_class(self) -> type:
        if self.python_kind is PythonKind.NUMBER:
            return PYTHON_TYPES[dtypes.KINDS[self.dtype]]
        return self.dtype.type

    def __hash__(self) -> int:
        if self.carries_derivative:
            raise TracingError.at_line(
                "a traced float is used as a key, and what is stored under it would have no "
                "derivative.",
                "Use an integer key, or remove the cache from the differentiated function.",
            )
        return hash(self.concrete("a dictionary or set").item())

    def is_integer(self) -> Any:
        return self % 1 == 0


def fresh(value: Value) -> Traced:
    """A new array in C order."""
    return fresh_in_order(value, C_ORDER[value.ndim])


def fresh_in_order(value: Value, order: Order) -> Traced:
    is_a_line = order is None and sum(size > 1 for size in value.shape) < 2
    order = C_ORDER[value.ndim] if value.ndim < 2 or is_a_line else order
    return TracedArray(Buffer(value, order), value.type)


def scalar(value: Value, python_kind: PythonKind = PythonKind.SCALAR) -> Traced:
    return TracedScalar(Buffer(value, ()), value.type, python_kind)


def stand_in_for(value: Value, python_kind: PythonKind, order: Order) -> Traced:
    return (
        fresh_in_order(value, order)
        if python_kind is PythonKind.ARRAY
        else scalar(value, python_kind)
    )


def on_buffer(
    buffer: Buffer,
    type: Tensor,
    python_kind: PythonKind,
    steps: tuple[Step, ...] = (),
    writeable: bool = True,
) -> Traced:
    cls = TracedArray if python_kind is PythonKind.ARRAY else TracedScalar
    return cls(buffer, type, python_kind, steps, writeable)


def array_or_scalar(value: Value, order: Order) -> Traced:
    """A result as most NumPy functions give it: never a 0-d array."""
    return fresh_in_order(value, order) if value.ndim else scalar(value)


def borrowed(array: NDArray) -> Traced:
    """An ndarray from outside, for reading."""
    type = Tensor(array.shape, dtypes.supported(array.dtype))
    return TracedArray(Buffer(array, layout.order_of(array)), type)


def adopted(array: NDArray) -> Any:
    """Wrap a new, unshared ndarray in a stand-in, so that traced values can be stored into it."""
    scope = active_scope()
    if scope is None or array.dtype not in dtypes.KINDS:
        return array
    if not (layout.is_dense(array) and array.flags.writeable):
        array = array.copy("K")
    buffer = Buffer(array, layout.order_of(array), scope.trace)
    return TracedArray(buffer, buffer.type)
