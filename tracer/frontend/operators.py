"""A Python `int` has no largest value, but a traced one, such as a loop counter, has 64 bits."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.base import ArrayLike
from tracer.arrays.conversion import as_value
from tracer.base import dtypes
from tracer.ir import Value
from tracer.recording import integers
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import current_scope, raise_if

_LIMIT = 2**62
_SMALL_FACTOR = 2**20
_DIVISIONS = frozenset({np.true_divide, np.floor_divide, np.remainder, np.divmod})

# Each operator that can outgrow its operands: exactly, and as an estimate in floats.
_GROWING: dict[np.ufunc, tuple[Callable[[int, int], int], Callable[[Value, Value], Value]]] = {
    np.multiply: (lambda a, b: a * b, lambda a, b: a * b),
    np.power: (lambda a, b: a**b if 0 <= b < 64 else _LIMIT, lambda a, b: a**b),
    np.left_shift: (lambda a, b: a << b if 0 <= b < 64 else _LIMIT, lambda a, b: a * ops.exp2(b)),
}


def _is_int(x: Any) -> bool:
    return isinstance(x, int)  # as a traced one also says


def guard(ufunc: np.ufunc, operands: tuple[Any, ...]) -> None:
    """Prove `ufunc` of these Python numbers safe, leave it to Python, or check it in the run."""
    if ufunc in _DIVISIONS and isinstance(operands[1], ArrayLike) and _is_int(operands[1]):
        divisor = as_value(operands[1])
        if not (
            integers.lies_within(divisor, 1, _LIMIT) or integers.lies_within(divisor, -_LIMIT, -1)
        ):
            raise_if(ops.equal(divisor, 0), ZeroDivisionError, "division by zero")
    if ufunc not in _GROWING or not all(map(_is_int, operands)):
        return
    exactly, estimate = _GROWING[ufunc]
    a, b = map(as_value, operands)
    left, right = integers.interval(a), integers.interval(b)
    if (
        left
        and right
        and all(abs(exactly(*ends)) < _LIMIT for ends in itertools.product(left, right))
    ):
        return
    trace = current_scope().trace
    is_scaling = ufunc is np.multiply and any(
        type(x) is int and abs(x) < _SMALL_FACTOR for x in operands
    )
    can_unroll = trace.has_all_values or any(trial.has_fixed_count for trial in trace.trials)
    if trace.trials and can_unroll and not is_scaling:
        raise CannotRoll("a Python integer in it may outgrow 64 bits")
    size = ops.absolute(estimate(*(ops.cast(x, dtypes.float64) for x in (a, b))))
    cause = "a Python integer outgrows 64 bits in compiled code; make it a float"
    raise_if(size >= float(_LIMIT), OverflowError, cause)
