"""Python's operators on traced values, where they differ from NumPy's ufuncs.

An operator on Python numbers gives a Python number. A Python `int` is unbounded, but a traced
one, such as a loop counter, has 64 bits.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import power

from tracer import ops
from tracer.arrays.base import PYTHON_NUMBERS, ArrayLike, PythonKind
from tracer.arrays.conversion import as_value, result_type
from tracer.arrays.merged import MergedScalar, computed_from, is_mixed
from tracer.arrays.traced import TracedArray, TracedScalar
from tracer.base import dtypes
from tracer.frontend import dispatch
from tracer.ir import Value
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import active_scope, current_scope, raise_if

_LIMIT = 2**62
_SMALL_FACTOR = 2**20
_SMALL_STEP = 2**24
"""It would take a counter hours of such steps to go from the limit to where it wraps."""
_KEEPS_BOOLEANS = frozenset({np.bitwise_and, np.bitwise_or, np.bitwise_xor})
_DIVISIONS = frozenset({np.true_divide, np.floor_divide, np.remainder, np.divmod})

# The operators that can overflow, each as an exact function on ints and an estimate in floats.
_GROWING: dict[np.ufunc, tuple[Callable[[int, int], int], Callable[[Value, Value], Value]]] = {
    np.add: (lambda a, b: a + b, lambda a, b: a + b),
    np.subtract: (lambda a, b: a - b, lambda a, b: a - b),
    np.multiply: (lambda a, b: a * b, lambda a, b: a * b),
    np.power: (lambda a, b: a**b if 0 <= b < 64 else _LIMIT, lambda a, b: a**b),
    np.left_shift: (lambda a, b: a << b if 0 <= b < 64 else _LIMIT, lambda a, b: a * ops.exp2(b)),
}


def _is_int(x: Any) -> bool:
    return isinstance(x, int)  # true of a traced Python int too


def _is_number(x: object) -> bool:
    return (
        x.python_kind is PythonKind.NUMBER
        if isinstance(x, ArrayLike)
        else type(x) in PYTHON_NUMBERS
    )


def _squares_booleans(base: Any, exponent: Any) -> bool:
    """NumPy computes `mask ** 2` by `square`, which gives int8 where `power` gives int64."""
    is_array = isinstance(base, ArrayLike) and base.python_kind is PythonKind.ARRAY
    return is_array and base.dtype == bool and type(exponent) is int and exponent == 2


def _bool_as_int(x: Any) -> Any:
    if isinstance(x, ArrayLike):
        return x.astype(int).item() if x.dtype == bool else x
    return int(x) if type(x) is bool else x


def apply(ufunc: np.ufunc, operands: tuple[Any, ...]) -> Any:
    if TracedArray in map(type, operands) and ufunc is not power:  # NumPy's rules hold
        return dispatch.call(ufunc, operands, {})
    if not any(map(is_mixed, operands)):
        return _apply(ufunc, operands)
    if _depends_on_classes(ufunc, operands):
        operands = tuple(x.in_its_own_class() if is_mixed(x) else x for x in operands)
    result = _apply(ufunc, operands)
    if not isinstance(result, TracedScalar) or not all(map(np.isscalar, operands)):
        return result
    return computed_from(result, operands, functools.partial(_result_class, ufunc))


def _depends_on_classes(ufunc: np.ufunc, operands: tuple[Any, ...]) -> bool:
    """`True + True` is 2 where NumPy's booleans give True, and only a small integer type wraps."""
    if ufunc in _KEEPS_BOOLEANS or "dd->?" in ufunc.types or not all(map(np.isscalar, operands)):
        return False
    dtype = result_type(*operands)
    return dtype.kind in "biu" and dtype != dtypes.int64


@functools.cache
def _result_class(ufunc: np.ufunc, *classes: type) -> type:
    samples = [cls(1) for cls in classes]
    if not PYTHON_NUMBERS.issuperset(classes):
        with contextlib.suppress(TypeError):  # as for `-np.True_`
            return type(ufunc(*samples))
    samples = samples if ufunc in _KEEPS_BOOLEANS else list(map(_bool_as_int, samples))
    return type(ufunc(*map(np.asarray, samples)).item())


def _apply(ufunc: np.ufunc, operands: tuple[Any, ...]) -> Any:
    if ufunc is power and _squares_booleans(*operands):
        return dispatch.call(np.square, operands[:1], {})
    if not all(map(_is_number, operands)):
        return dispatch.call(ufunc, operands, {})
    if ufunc not in _KEEPS_BOOLEANS:  # in Python, True + True is 2
        operands = tuple(_bool_as_int(x) for x in operands)
    if active_scope() and ufunc in _DIVISIONS:
        _check_divisor(operands[1])
    if active_scope() and ufunc in _GROWING and all(map(_is_int, operands)):
        _check_overflow(ufunc, operands)
    result = dispatch.call(ufunc, operands, {})
    return tuple(x.item() for x in result) if type(result) is tuple else result.item()


def _check_divisor(number: Any) -> None:
    if isinstance(number, ArrayLike) and _is_int(number):
        divisor = as_value(number)
        low, high = current_scope().trace.ranges.of(divisor)
        if low <= 0 <= high:
            raise_if(ops.equal(divisor, 0), ZeroDivisionError, "division by zero")


def _may_start_huge(number: Any) -> bool:
    """As a distance does that starts as `sys.maxsize`."""
    return isinstance(number, MergedScalar) and any(x.is_huge for x in number.variants)


def _check_overflow(ufunc: np.ufunc, operands: tuple[Any, ...]) -> None:
    """Prove that the result fits, or abort the trial to use Python, or check at run time."""
    exactly, estimate = _GROWING[ufunc]
    a, b = map(as_value, operands)
    trace = current_scope().trace
    corners = itertools.product(trace.ranges.of(a), trace.ranges.of(b))
    if all(abs(exactly(*ends)) < _LIMIT for ends in corners):
        return
    is_sum = ufunc in (np.add, np.subtract)
    if is_sum and not any(map(_may_start_huge, operands)):
        steps = (trace.ranges.of(x).lies_within(-_SMALL_STEP, _SMALL_STEP) for x in (a, b))
        if any(steps):
            return
    is_linear = is_sum or (
        ufunc is np.multiply and any(type(x) is int and abs(x) < _SMALL_FACTOR for x in operands)
    )
    can_unroll = trace.has_all_values or any(trial.has_fixed_count for trial in trace.trials)
    if trace.trials and can_unroll and not is_linear:
        raise CannotRoll("a Python integer in it may outgrow 64 bits")
    size = ops.absolute(estimate(*(ops.cast(x, dtypes.float64) for x in (a, b))))
    cause = "a Python integer outgrows 64 bits in compiled code; make it a float"
    raise_if(size >= float(2 * _LIMIT if is_sum else _LIMIT), OverflowError, cause)
