"""`np.errstate(over="raise")` and its kin, for a ufunc whose result is traced."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from contextvars import Context, ContextVar
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.alignment import aligned
from tracer.arrays.base import PythonKind
from tracer.arrays.bounded import extents_of, filled, like, padded_of
from tracer.arrays.conversion import as_array
from tracer.arrays.traced import Traced
from tracer.ir import Value
from tracer.recording.trace import raise_if

_POLES: dict[Any, tuple[int, int]] = {
    **dict.fromkeys((np.divide, np.floor_divide), (1, 0)),
    **dict.fromkeys((np.log, np.log2, np.log10, np.power, np.reciprocal), (0, 0)),
    **dict.fromkeys((np.log1p, np.arctanh), (0, 1)),
}
"""Which operand makes a "divide by zero", and at which magnitude."""
_MAY_UNDERFLOW = {np.multiply, np.divide, np.square, np.power, np.exp, np.exp2}


def _numpys_error_state() -> ContextVar[Any]:
    context = Context()
    context.run(np.seterr, all="ignore")
    (variable,) = context
    return variable


_error_state = _numpys_error_state().get


@functools.lru_cache(maxsize=16)
def _are_raised_in(state: object) -> bool:
    return "raise" in np.geterr().values()


def are_raised() -> bool:
    """NumPy replaces its state whenever that changes, and takes a microsecond to describe it."""
    return _are_raised_in(_error_state())


def operands_to_check(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Traced]:
    """They are read before the call, which may write into them."""
    if type(function) is not np.ufunc or function.signature or "where" in kwargs:
        return []
    is_traced = any(isinstance(x, Traced) and not x.is_known for x in args)
    operands = list(map(as_array, args[: function.nin])) if is_traced and are_raised() else []
    is_complex = any(x.dtype.kind == "c" for x in operands)
    return [] if is_complex else [like(x, padded_of(x).read()) for x in operands]


def check(function: Any, operands: Sequence[Traced], result: Any) -> None:
    is_float = isinstance(result, Traced) and result.dtype.kind == "f" and not result.is_known
    if not is_float or result.python_kind is PythonKind.NUMBER:
        return
    y = filled(result, 1)  # which is no error of any kind
    padded = (aligned(x, extents_of(result)).read() for x in operands)
    xs = [ops.broadcast_to(ops.cast(x, y.dtype), y.shape) for x in padded]

    def for_all(tests: Iterable[Value]) -> Value:
        return functools.reduce(ops.bit_and, tests)

    are_finite = for_all(ops.absolute(x) < np.inf for x in xs)
    is_infinite = are_finite & ops.equal(ops.absolute(y), np.inf)
    cases = {"invalid": ("invalid value", ops.is_nan(y) & for_all(~ops.is_nan(x) for x in xs))}
    if function in _POLES:
        position, magnitude = _POLES[function]
        is_at_pole = ops.equal(ops.absolute(xs[position]), magnitude)
        cases["divide"] = "divide by zero", is_infinite & is_at_pole
        is_infinite &= ~is_at_pole
    cases["over"] = "overflow", is_infinite
    if function in _MAY_UNDERFLOW:
        is_tiny = ops.absolute(y) < float(np.finfo(y.dtype).tiny)
        cases["under"] = "underflow", is_tiny & are_finite & for_all(~ops.equal(x, 0) for x in xs)
    for name, mode in np.geterr().items():
        if mode == "raise" and name in cases:
            what, failed = cases[name]
            raise_if(failed, FloatingPointError, f"{what} encountered in {function.__name__}")
