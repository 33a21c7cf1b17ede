"""Turn whatever NumPy takes as an array into a traced one."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy import asarray

from tracer import ops
from tracer.arrays import layout
from tracer.arrays.base import PYTHON_NUMBERS, ArrayLike, Flat, Frontend, PythonKind, offers_array
from tracer.arrays.bounded import is_bounded
from tracer.arrays.buffer import require_in_scope
from tracer.arrays.labels import VALUES_OF, unlabelled
from tracer.arrays.layout import C_ORDER, Order
from tracer.arrays.traced import Traced, TracedArray, borrowed, fresh, scalar, stand_in_for
from tracer.base import dtypes
from tracer.base.caching import cached_by_class
from tracer.base.dtypes import DType, NDArray
from tracer.base.errors import TracingTypeError
from tracer.base.memory import private_copy
from tracer.ir import Constant, Shape, Value
from tracer.recording.trace import active_scope, current_scope, prepared

_TRACED_NAMES = vars(ArrayLike).keys() & vars(np.ndarray).keys()


def is_jax_array(x: object) -> bool:
    return hasattr(type(x), "addressable_shards") and getattr(x, "dtype", None) in dtypes.KINDS


def python_kind_of(leaf: Any) -> PythonKind | None:
    """The `PythonKind` of a leaf that is a run-time value; None for a static one."""
    cls = type(leaf)
    if isinstance(leaf, ArrayLike):
        return leaf.python_kind
    if isinstance(leaf, (np.ndarray, np.generic)):
        if leaf.dtype.kind in "SUMmT":
            return None
        require_plain(leaf)
        dtypes.supported(leaf.dtype)
        return PythonKind.ARRAY if isinstance(leaf, np.ndarray) else PythonKind.SCALAR
    if issubclass(cls, (float, complex)):
        return PythonKind.NUMBER
    if is_jax_array(leaf):
        if hasattr(leaf, "_trace"):
            raise TracingTypeError.at_line(
                "this is one of JAX's tracers, as inside `jax.jit` or `jax.grad`.",
                "Wrap the function in `ad.to_jax`.",
            )
        return PythonKind.ARRAY if leaf.ndim else PythonKind.SCALAR
    require_plain(leaf)
    return None


def require_plain(x: Any) -> None:
    """Refuse ndarrays whose arithmetic is not ndarray's, and a sparse matrix in place of one."""
    cls: Any = type(x)
    if cls is np.ndarray:
        return
    if issubclass(cls, np.ma.MaskedArray):
        way_out = "Pass `a.filled(0)` and the mask as two arrays, and combine them with `np.where`."
    elif issubclass(cls, np.ndarray) and _changes_ndarray(cls):
        way_out = "Convert it with `np.asarray(a)`, and use `@` for matrix products."
    elif cls.__module__.startswith("scipy.sparse") and hasattr(x, "toarray"):
        raise TracingTypeError.at_line(
            f"a `{cls.__name__}` is used as an array here, which a sparse matrix is not.",
            "Use its own operators and methods, such as `a @ x` or `a.toarray()`.",
        )
    else:
        return
    raise TracingTypeError.at_line(f"a `{cls.__name__}` cannot be traced.", way_out)


@cached_by_class
def _changes_ndarray(cls: type) -> bool:
    """Whether a subclass has an operator or a method of its own that we would bypass."""
    own = (b for b in cls.__mro__ if b not in (np.ndarray, np.memmap, np.recarray, object))
    names = {name for base in own for name, x in vars(base).items() if callable(x)}
    return bool(names & (_TRACED_NAMES - {"__init__", "__format__"}))


def host_copy(leaf: Any) -> NDArray:
    """A private copy. XLA may read an input late, and the caller may change it before then."""
    array = np.asarray(leaf)
    return private_copy(array, dtypes.native(array.dtype))


def argument(leaf: Any) -> Any:
    """A private run-time copy of `leaf` in the active trace. Static leaves stay as they are."""
    python_kind = python_kind_of(leaf)
    if python_kind is None:
        return leaf
    if isinstance(leaf, ArrayLike) or is_jax_array(leaf) or _escaped(leaf):
        traced = as_array(leaf)
        return stand_in_for(traced.read(), python_kind, traced.order)
    trace = current_scope().trace
    order: Order = layout.order_of(leaf) if python_kind is PythonKind.ARRAY else ()
    return stand_in_for(trace.escapes.watch(trace.inputs.add(host_copy(leaf))), python_kind, order)


def _escaped(number: Any) -> Traced | None:
    """The traced value that `float()` or `complex()` turned into this very `number`, if any."""
    scope = active_scope()
    value = scope.trace.escapes.origin(number) if scope else None
    if value is None:
        return None
    require_in_scope(value)
    return scalar(value, PythonKind.NUMBER)


def as_operand(x: Any) -> Any:
    """`x` as a traced value, or as itself if it is a Python number, which has no dtype yet."""
    if isinstance(x, ArrayLike):
        return x.as_traced()
    if type(x) in PYTHON_NUMBERS:
        escaped = _escaped(x)
        return x if escaped is None else escaped
    if isinstance(x, Flat):
        return x.copy()
    if type(x) in VALUES_OF:
        return as_operand(unlabelled(x))
    if isinstance(x, (list, tuple)) and holds_traced(x):
        return Frontend.call(np.stack, (x,), {}) if _holds_bounded(x) else fresh(_assemble(x))
    if is_jax_array(x):
        trace = current_scope().trace
        if id(x) not in trace.inputs.stand_ins:
            trace.inputs.stand_ins[id(x)] = x, trace.escapes.watch(trace.inputs.add(x))
        return stand_in_for(
            trace.inputs.stand_ins[id(x)][1], python_kind_of(x) or PythonKind.ARRAY, C_ORDER[x.ndim]
        )
    if offers_array(type(x)):
        return as_array(offered_array(x))
    require_plain(x)
    return borrowed(np.asarray(x))


def offered_array(x: Any, dtype: Any = None, **options: Any) -> Any:
    """What the object's own `__array__` gives. NumPy would reject a stand-in."""
    if type(x) is np.poly1d:
        return x.coeffs
    array = prepared(x.__array__)(*([] if dtype is None else [np.dtype(dtype)]), **options)
    if not isinstance(array, np.ndarray):
        raise ValueError("object __array__ method not producing an array")
    return array


def as_array(x: Any) -> Traced:
    """Like `np.asarray`, except that a scalar may stay one."""
    if type(x) is TracedArray:
        return x
    operand = as_operand(x)
    if not isinstance(operand, Traced):
        return borrowed(np.asarray(operand))
    return scalar(operand.read()) if operand.python_kind is PythonKind.NUMBER else operand


def as_value(x: Any, dtype: DType | None = None) -> Value:
    """The IR value of `x`, cast to `dtype` as `astype` would."""
    operand = as_operand(x)
    if not isinstance(operand, Traced):
        return literal(operand, dtype)
    return operand.read() if dtype is None else astype(operand.read(), dtype)


def literal(number: complex, dtype: DType | None) -> Value:
    """The constant for a Python number that is not itself an escaped value."""
    constant = Constant(asarray(number, dtype))
    if constant.type.dtype not in dtypes.KINDS:
        dtypes.supported(constant.dtype)
    escapes = current_scope().trace.escapes
    if escapes and not isinstance(number, int) and not escapes.predates(number):
        escapes.watch(constant)
    return constant


def astype(x: Value, dtype: DType) -> Value:
    if x.type.dtype == dtype:
        return x
    kind = dtypes.KINDS[dtypes.supported(dtype)]
    if x.kind == "c" and kind in dtypes.REAL:
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=2)
        x = ops.real(x)
    if x.kind == "f" and kind in dtypes.INTEGER:
        return _float_to_integer(x, dtype)
    return ops.cast(x, dtype)


def _float_to_integer(x: Value, dtype: DType) -> Value:
    """Cast as NumPy does: through a machine word, wrapping 300.0 to 44 in uint8. XLA saturates."""
    word = dtypes.int32 if np.can_cast(dtype, dtypes.int32) else dtypes.int64
    x = ops.cast(x, dtypes.at_least_single(x.dtype))
    limit = float(2 ** (8 * word.itemsize - 1))
    with np.errstate(invalid="ignore"):
        invalid = np.array(np.nan).astype(word)  # whatever this processor gives
    whole = ops.select(ops.absolute(x) < limit, ops.cast(x, word), ops.full(x.shape, invalid, word))
    if dtype == np.uint64:
        return ops.select(x >= limit, ops.cast(x, dtype), ops.cast(whole, dtype))
    return ops.cast(whole, dtype)


def holds_traced(items: list[Any] | tuple[Any, ...]) -> bool:
    return any(
        holds_traced(x) if isinstance(x, (list, tuple)) else isinstance(x, ArrayLike) for x in items
    )


def _holds_bounded(x: Any) -> bool:
    return any(map(_holds_bounded, x)) if isinstance(x, (list, tuple)) else is_bounded(x)


def _assemble(nested: list[Any] | tuple[Any, ...]) -> Value:
    """`np.array` of nested sequences with traced values in them."""
    pieces: list[Any] = []

    def collect(item: Any) -> Shape:
        if not (isinstance(item, (list, tuple)) and holds_traced(item)):
            pieces.append(as_operand(item))
            return pieces[-1].shape if isinstance(pieces[-1], Traced) else ()
        shapes = {collect(inner) for inner in item}
        if len(shapes) > 1:
            raise ValueError(
                "setting an array element with a sequence. The requested array has an "
                f"inhomogeneous shape: its items have the shapes {sorted(shapes)}"
            )
        return (len(item), *shapes.pop())

    shape = collect(nested)
    dtype = np.result_type(
        *{x.dtype if isinstance(x, Traced) else np.dtype(type(x)) for x in pieces}
    )
    values = [as_value(piece, dtype) for piece in pieces]
    flat = ops.concatenate(*(ops.reshaped(value, (value.size,)) for value in values), dimension=0)
    return ops.reshaped(flat, shape)


def result_type(*operands: Any) -> DType:
    """NumPy 2's promotion, in which Python numbers are weakly typed."""
    return np.result_type(*[_promotion_stand_in(as_operand(x)) for x in operands])


def _promotion_stand_in(x: Any) -> Any:
    if not isinstance(x, Traced):
        return x
    return x.dtype.type(0).item() if x.python_kind is PythonKind.NUMBER else x.dtype
