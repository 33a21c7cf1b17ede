"""The ways in which a table of kernels becomes SciPy's ufuncs. The tables are keyed by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import special

from tracer import ops
from tracer.base import dtypes
from tracer.frontend.kernels import Kernel
from tracer.frontend.numpy.ufuncs import add_ufuncs
from tracer.ir import Value, build_region
from tracer.ops import transcendental as host

_DOUBLE = {"f": np.dtype(np.float64), "c": np.dtype(np.complex128)}
_SINGLE = {"f": np.dtype(np.float32), "c": np.dtype(np.complex64)}


def in_double(kernel: Kernel) -> Kernel:
    """As SciPy does, compute single precision in double. Derivatives then cancel less, too."""

    def widened(*operands: Value) -> Any:
        result = kernel(*(ops.cast(x, _DOUBLE.get(x.kind, x.dtype)) for x in operands))
        if any(x.dtype in _DOUBLE.values() for x in operands):
            return result
        if isinstance(result, Value):
            return ops.cast(result, _SINGLE[result.kind])
        return tuple(ops.cast(y, _SINGLE[y.kind]) for y in result)

    return widened


def by_kind(real: Kernel, complex: Kernel) -> Kernel:
    return lambda *operands: (complex if operands[-1].kind == "c" else real)(*operands)


def as_float(n: Value) -> Value:
    return ops.cast(n, dtypes.float64)


def whole(n: Value) -> Value:
    """A count, which SciPy truncates if it is a float."""
    return as_float(n) if n.kind != "f" else ops.select(n < 0, ops.ceil(n), ops.floor(n))


def with_slopes_of(formula: Value, value: Value) -> Value:
    """`value`, differentiated as `formula`, which is equal to it but for rounding and edge cases."""
    back = build_region([value.type] * 2, lambda d, y: [d])
    return ops.custom_adjoint.emit(ops.stop_gradient(value), formula, regions=(back,), count=1)[0]


def valued_by_scipy(name: str, formula: Kernel) -> Kernel:
    def kernel(*operands: Value) -> Value:
        y = formula(*operands)
        return with_slopes_of(y, host.special_value(*operands, name=name, dtype=y.dtype))

    return kernel


def _add(
    kernels: Mapping[str, Kernel], wrap: Callable[[str, Kernel], Kernel], on_host: bool
) -> None:
    add_ufuncs({getattr(special, k): wrap(k, x) for k, x in kernels.items()}, on_host=on_host)


def in_own_precision(kernels: Mapping[str, Kernel], *, on_host: bool = False) -> None:
    _add(kernels, lambda _, kernel: kernel, on_host)


def in_plain_ops(kernels: Mapping[str, Kernel]) -> None:
    _add(kernels, lambda _, kernel: in_double(kernel), on_host=False)


def with_host_ops(kernels: Mapping[str, Kernel]) -> None:
    _add(kernels, lambda _, kernel: in_double(kernel), on_host=True)


def as_host_ops(names: str) -> None:
    """Each of these has an op of its own name."""
    with_host_ops({name: getattr(host, name) for name in names.split()})


def differentiated_as(formulas: Mapping[str, Kernel]) -> None:
    """SciPy gives the values, and so settles all edge cases. The formulas give the derivatives."""
    _add(formulas, lambda name, formula: in_double(valued_by_scipy(name, formula)), on_host=True)
