"""Calling a ufunc: promotion, broadcasting, `out` and `where`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays import layout
from tracer.arrays.base import PythonKind
from tracer.arrays.conversion import as_array, as_value, astype
from tracer.arrays.layout import C_ORDER, Order
from tracer.arrays.traced import PYTHON_TYPES, Traced, array_or_scalar
from tracer.base import dtypes
from tracer.base.dtypes import DType
from tracer.frontend.kernels import KERNELS, Kernel
from tracer.frontend.registry import (
    HOST_CALLS,
    Array,
    Operand,
    Raw,
    implements_exactly,
)
from tracer.ir import Shape, Value

_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    distinct = {shape for shape in shapes if shape}
    if len(distinct) < 2:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        listed = " ".join(str(shape).replace(" ", "") for shape in shapes)
        raise ValueError(f"operands could not be broadcast together with shapes {listed}") from None


def shape_of(operand: Any) -> Shape:
    return operand.type.shape if isinstance(operand, Traced) else ()


def result_order(operands: Sequence[Any], ndim: int) -> Order:
    arrays = [x for x in operands if isinstance(x, Traced)]
    if all(x.is_c_ordered for x in arrays):
        return C_ORDER[ndim]
    blanks = [x.blank() for x in arrays]
    known = [blank for blank in blanks if blank is not None]
    order = layout.elementwise_order(known) if len(known) == len(blanks) else None
    return order if order is not None and len(order) == ndim else None


def _chosen_order(order: str | None, operands: Sequence[Any], ndim: int) -> Order:
    if order in ("K", None):
        return result_order(operands, ndim)
    np.positive(0, order=order)  # type: ignore[call-overload]  # for NumPy's own errors
    return {"C": C_ORDER[ndim], "F": C_ORDER[ndim][::-1]}.get(order.upper())


def _promotion_key(operand: Any) -> DType | type:
    if isinstance(operand, Traced):
        if operand.python_kind is not PythonKind.NUMBER:
            return operand.dtype
        python_type = PYTHON_TYPES[operand.type.kind]
    else:
        python_type = type(operand)
    return dtypes.bool_ if python_type is bool else python_type


@functools.lru_cache(maxsize=4096, typed=True)
def _loop(ufunc: np.ufunc, dtype: DType | None, casting: Any, *keys: Any) -> tuple[DType, ...]:
    """The dtypes of the inner loop that NumPy would pick."""
    if all(key is int for key in keys[: ufunc.nin]):  # NumPy would compare these as objects
        keys = (dtypes.int64,) * ufunc.nin + keys[ufunc.nin :]
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    return tuple(map(dtypes.supported, ufunc.resolve_dtypes(keys, **options)))


def loop_dtypes(
    ufunc: np.ufunc,
    operands: Sequence[Any],
    dtype: Any = None,
    casting: str = "same_kind",
    targets: Sequence[Traced | None] = (),
) -> tuple[DType, ...]:
    outputs = [x if x is None else x.dtype for x in targets] or [None] * ufunc.nout
    dtype = dtype if dtype is None else np.dtype(dtype)
    return _loop(ufunc, dtype, casting, *map(_promotion_key, operands), *outputs)


def _is_integer_number(operand: Any) -> bool:
    return _promotion_key(operand) is int


def _comparable(operand: Any, dtype: DType) -> DType:
    """The dtype in which to compare `operand`, which may be a Python int too large for `dtype`."""
    if dtypes.KINDS[dtype] not in dtypes.INTEGER or not _is_integer_number(operand):
        return dtype
    if isinstance(operand, Traced):
        return dtypes.int64
    limits = np.iinfo(dtype)
    return dtype if limits.min <= operand <= limits.max else dtypes.float64


def _implement(function: Callable[..., Any], kernel: Kernel) -> None:
    ufunc = inspect.unwrap(function)  # SciPy wraps its ufuncs when `SCIPY_ARRAY_API` is set

    @implements_exactly(function, ufunc)
    def call(
        *operands: Operand,
        out: Raw = None,
        where: Array = None,
        dtype: Any = None,
        casting: str = "same_kind",
        order: str | None = "K",
        subok: bool = True,
    ) -> Any:
        if len(operands) != ufunc.nin:  # the rest are outputs
            operands, out = operands[: ufunc.nin], operands[ufunc.nin :]
        if any(x is None for x in operands):
            raise TypeError(f"ufunc '{ufunc.__name__}' does not take None")
        outs = (None,) * ufunc.nout if out is None else out if type(out) is tuple else (out,)
        targets = [x if x is None else as_array(x) for x in outs]
        loop = loop_dtypes(ufunc, operands, dtype, casting, targets)
        if ufunc in _COMPARISONS and any(map(_is_integer_number, operands)):
            loop = (np.result_type(*map(_comparable, operands, loop)),) * 2 + loop[2:]
        shape = broadcast_shape([shape_of(x) for x in (*operands, where, *targets)])
        values = [ops.broadcast_to(as_value(x, t), shape) for x, t in zip(operands, loop)]  # noqa: B905
        results = kernel(*values) if ufunc.nout > 1 else (kernel(*values),)
        mask = None if where is None else _mask(where, shape)
        returned: list[Any] = []
        for result, given, target in zip(results, outs, targets, strict=True):
            if target is None:
                result = result if mask is None else ops.select(mask, result, 0)
                returned.append(array_or_scalar(result, _chosen_order(order, operands, len(shape))))
            else:
                _store(target, result, mask)
                returned.append(given)
        return tuple(returned) if ufunc.nout > 1 else returned[0]


def _mask(where: Traced, shape: Shape) -> Value:
    if where.dtype != dtypes.bool_:
        raise TypeError(f"Cannot cast `where` from {where.dtype} to bool according to rule 'safe'")
    return ops.broadcast_to(where.read(), shape)


def _store(target: Traced, result: Value, mask: Value | None) -> None:
    if target.shape != result.shape:
        raise ValueError(
            f"non-broadcastable output operand with shape {target.shape} doesn't match the "
            f"broadcast shape {result.shape}"
        )
    result = astype(result, target.dtype)
    target.write(result if mask is None else ops.select(mask, result, target.read()))


def add_ufuncs(kernels: dict[np.ufunc, Kernel], *, on_host: bool = False) -> None:
    HOST_CALLS.update(kernels if on_host else ())
    for ufunc, kernel in kernels.items():
        _implement(ufunc, kernel)


add_ufuncs(KERNELS)
