"""The ways in which a kernel becomes a function of SciPy's. The tables are keyed by name."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from tracer import ops
from tracer.arrays.alignment import elementwise, ignoring_padding
from tracer.arrays.base import PythonKind
from tracer.arrays.conversion import as_array, as_operand
from tracer.arrays.traced import PYTHON_TYPES, Traced
from tracer.frontend.kernels import Kernel
from tracer.frontend.numpy.ufuncs import add_ufuncs
from tracer.frontend.registry import Array, Function, implements, unsupported
from tracer.ir import Value
from tracer.ops import transcendental as host

_DOUBLE = {"f": np.dtype(np.float64), "c": np.dtype(np.complex128)}
_SINGLE = {"f": np.dtype(np.float32), "c": np.dtype(np.complex64)}


def _widened(x: Value) -> Value:
    return ops.cast(x, _DOUBLE.get(x.kind, np.dtype(np.int64)))


def in_double(kernel: Kernel) -> Kernel:
    """As SciPy does, compute single precision in double. Derivatives then cancel less, too."""

    def widened(*operands: Value) -> Any:
        result = kernel(*map(_widened, operands))
        if any(x.dtype in _DOUBLE.values() for x in operands):
            return result
        if isinstance(result, Value):
            return ops.cast(result, _SINGLE[result.kind])
        return tuple(ops.cast(y, _SINGLE[y.kind]) for y in result)

    return widened


def by_kind(real: Kernel, complex: Kernel) -> Kernel:
    return lambda *operands: (complex if operands[-1].kind == "c" else real)(*operands)


def real_only(name: str, kernel: Kernel) -> Kernel:
    def refuse(*_: Value) -> None:
        raise unsupported(f"a complex argument of `scipy.special.{name}`", "Pass real numbers.")

    return by_kind(kernel, refuse)


def valued_by_scipy(name: str, formula: Kernel, **options: Any) -> Kernel:
    """SciPy gives the values, and so settles all edge cases. The formula gives the derivatives."""

    def kernel(*operands: Value) -> Any:
        def valued(y: Value, place: int | None = None) -> Value:
            call = host.Call(name, tuple(options.items()), place)
            return ops.with_slopes_of(y, host.value(*operands, call=call, dtype=y.dtype))

        found = formula(*operands)
        return valued(found) if isinstance(found, Value) else (*map(valued, found, range(9)),)

    return kernel


def _outer_of(ufunc: np.ufunc) -> Function:
    def outer(a: Array, b: Array) -> Any:
        return ufunc(a[(..., *[None] * b.ndim)], b)

    return outer


def _in_cases(kernel: Kernel) -> Kernel:
    """Most kernels choose among formulas, and one that is not chosen may have no finite slope."""

    def guarded(*operands: Value) -> Any:
        with ignoring_padding():
            return kernel(*operands)

    return guarded


def in_own_precision(kernels: Mapping[str, Kernel], *, on_host: bool = False) -> None:
    ufuncs = {getattr(special, name): _in_cases(kernel) for name, kernel in kernels.items()}
    add_ufuncs(ufuncs, on_host=on_host)
    for ufunc in map(inspect.unwrap, ufuncs):
        if ufunc.nin == 2:
            implements(ufunc.outer, on_host=on_host)(_outer_of(ufunc))


def in_plain_ops(kernels: Mapping[str, Kernel]) -> None:
    in_own_precision({name: in_double(kernel) for name, kernel in kernels.items()})


def with_host_ops(kernels: Mapping[str, Kernel]) -> None:
    in_own_precision({name: in_double(kernel) for name, kernel in kernels.items()}, on_host=True)


def as_host_ops(names: str) -> None:
    """Each of these has an op of its own name."""
    with_host_ops({name: getattr(host, name) for name in names.split()})


def differentiated_as(formulas: Mapping[str, Kernel]) -> None:
    with_host_ops({name: valued_by_scipy(name, formula) for name, formula in formulas.items()})


def _specimen(x: Any) -> Any:
    """Something small that promotes as `x` does."""
    if not isinstance(x := as_operand(x), Traced):
        return type(x)(2)
    if x.python_kind is PythonKind.NUMBER:
        return PYTHON_TYPES[x.type.kind](2)
    return np.full((1,) * x.ndim, 2, x.dtype)


def as_scipy_would(function: Function, kernel: Kernel, *operands: Any, **options: Any) -> Any:
    """For an elementwise function that is no ufunc. A trial call shows what kind of result it has.

    That differs between releases. The call also raises SciPy's errors for bad types and options.
    """
    with warnings.catch_warnings(action="ignore"):
        like = function(*map(_specimen, operands), **options)
    widened = functools.partial(_apply, kernel, np.result_type(like))
    result = elementwise(widened, *map(as_array, operands))
    if np.ndim(like) > result.ndim:  # an axis for the derivatives that were asked for
        return result[None].copy()
    return result[...] if isinstance(like, np.ndarray) else result[()]


def _apply(kernel: Kernel, dtype: Any, *operands: Value) -> Value:
    return ops.cast(kernel(*map(_widened, operands)), dtype)


def as_float(x: Value) -> Value:
    return x if x.kind == "c" else ops.cast(x, _DOUBLE["f"])


def as_complex(x: Value) -> Value:
    return ops.cast(x, _DOUBLE["c"])


def as_integer(n: Value) -> Value:
    return ops.cast(n, np.dtype(np.int64))
