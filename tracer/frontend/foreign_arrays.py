"""Refuse an operand that NumPy would ask for the result, such as a `Series` or a `DataArray`.

Its library aligns labels, skips NaNs or keeps units. Converting it to an ndarray would not.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from tracer.arrays.base import ArrayLike
from tracer.arrays.conversion import is_jax_array
from tracer.base.errors import TracingTypeError
from tracer.frontend.registry import Function

_ONLY_CONVERT = {
    *(np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.full, np.full_like, np.copyto),
    *(np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack, np.append, np.where),
    *(np.dot, np.vdot, np.inner, np.outer, np.einsum, np.tensordot, np.convolve, np.correlate),
    *(np.interp, np.bincount, np.histogram, np.average, np.cov, np.corrcoef, np.polyfit),
    *(np.linalg.lstsq, np.allclose, np.array_equal, operator.getitem, operator.setitem),
}
"""Of any operand that does not override them, these take the bare values and give a bare result."""


@functools.cache
def has_own_semantics(cls: type) -> bool:
    hooks = "__array_ufunc__", "__array_function__", "__array_priority__", "__array_wrap__"
    is_native = issubclass(cls, (np.ndarray, np.generic, ArrayLike, type))
    return not is_native and any(getattr(cls, hook, None) is not None for hook in hooks)


def _is_converted(x: Any, function: Function) -> bool:
    if is_jax_array(x) or hasattr(x, "toarray"):  # a sparse matrix gets an error of its own
        return True
    if function is np.matmul:  # of a vector, pandas takes the values too
        return type(x).__module__.startswith("pandas") and x.ndim == 1
    is_item = function in (operator.getitem, operator.setitem)
    return function in _ONLY_CONVERT and (is_item or not hasattr(x, "__array_function__"))


def require_bare_operands(function: Function, operands: Iterable[Any]) -> None:
    for x in operands:
        cls: Any = type(x)
        if cls in (list, tuple):
            if function in _ONLY_CONVERT:  # any other takes the sequence as one array
                require_bare_operands(function, x)
        elif has_own_semantics(cls) and not _is_converted(x, function):
            way = "x.to_numpy()" if hasattr(x, "to_numpy") else "np.asarray(x)"
            raise TracingTypeError.at_line(
                f"a `{type(x).__name__}` meets a traced value here. Its library would align "
                "labels, skip NaNs or keep units, and the traced operation would not.",
                f"Use `{way}` for it, once it is aligned and has no missing values.",
            )
