"""Operands that NumPy would ask for the result, such as a `Series` or a `DataArray`.

Their library aligns labels, skips NaNs or keeps units. Converting them to ndarrays would not, so
a call goes to our rules for that library, or is refused.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tracer.arrays.base import ArrayLike, Frontend
from tracer.arrays.conversion import is_jax_array
from tracer.arrays.labels import unlabelled
from tracer.base.caching import cached_by_class
from tracer.base.errors import BARE_VALUES, TracingTypeError
from tracer.base.source import user_line
from tracer.frontend.registry import Function, name_of

_ONLY_CONVERT = {
    *(np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.full, np.full_like, np.copyto),
    *(np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack, np.append, np.where),
    *(np.dot, np.vdot, np.inner, np.outer, np.einsum, np.tensordot, np.convolve, np.correlate),
    *(np.interp, np.bincount, np.histogram, np.average, np.cov, np.corrcoef, np.polyfit),
    *(np.linalg.lstsq, np.allclose, np.array_equal, operator.getitem, operator.setitem),
    *(np.zeros_like, np.ones_like, np.empty_like, np.atleast_1d, np.atleast_2d, np.copy, np.ravel),
    *(np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nanmedian, np.median),
    *(np.percentile, np.quantile, np.nanpercentile, np.nanquantile, np.count_nonzero, np.sort),
    *(np.diff, np.ediff1d, np.gradient, np.roll, np.tile, np.pad, np.diag, np.vander, np.select),
    *(np.nan_to_num, np.sinc, np.polyval, np.meshgrid, np.broadcast_to, np.cross, np.digitize),
    *(np.linalg.norm, np.linalg.det, np.linalg.slogdet, np.linalg.eigvalsh, np.r_.__getitem__),
    *(np.c_.__getitem__, np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft),
}
"""Of any operand that does not override them, these take the bare values and give a bare result."""

_CALL_A_METHOD = {
    *(np.sum, np.prod, np.mean, np.var, np.std, np.max, np.min, np.amax, np.amin, np.any, np.all),
    *(np.cumsum, np.cumprod, np.argmax, np.argmin, np.clip, np.round, np.around),
    *(np.transpose, np.squeeze, np.take, np.repeat, np.shape, np.ndim, np.size),
    *(np.real, np.imag, np.iscomplexobj),
}
"""These hand the work to their first argument."""

_SPECIAL_THAT_CONVERT = {"logsumexp", "softmax", "log_softmax", "polygamma", "multigammaln"}
_SCIPY_THAT_KEEP_LABELS = {"zscore", "gzscore", "zmap", "boxcox", "yeojohnson"}


class Library(NamedTuple):
    """Our rules for a library of labelled arrays."""

    is_traced: Callable[[Any], bool]
    """Whether one of its objects holds a stand-in."""
    apply_ufunc: Callable[..., Any]
    converting: frozenset[Function] = frozenset()
    """More functions that take only the values of its objects."""
    wrapping: frozenset[Function] = frozenset()
    """Those that do so too, but give the result to `__array_wrap__` of the first argument."""
    call: Callable[..., Any] | None = None
    """Takes any function with its arguments, if the library needs none of the above."""


LIBRARIES: dict[type, Library] = {}
"""By the exact class of an operand: a subclass may mean something else."""


def has_traced_values(x: Any) -> bool:
    return type(x) in LIBRARIES and LIBRARIES[type(x)].is_traced(x)


def _labelled_among(items: Iterable[Any]) -> Iterator[Any]:
    for x in items:
        if type(x) in LIBRARIES:
            yield x
        elif type(x) in (list, tuple):
            yield from _labelled_among(x)


def _without_labels(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_without_labels, x))
    values = unlabelled(x)
    is_constant = type(x) in LIBRARIES and not isinstance(values, ArrayLike)
    return np.asarray(values) if is_constant else values


def _takes_only_values(function: Function) -> bool:
    if function in _ONLY_CONVERT or getattr(function, "__self__", None) is math:
        return True
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        return False
    module, name = getattr(function, "__module__", None) or "", function.__name__
    if module.startswith("scipy.special"):  # most of the others pass their arguments to a ufunc
        return name in _SPECIAL_THAT_CONVERT
    return module.startswith("scipy.") and name not in _SCIPY_THAT_KEEP_LABELS


def _is_traced(x: Any) -> bool:
    if type(x) in (list, tuple):
        return any(map(_is_traced, x))
    return has_traced_values(x) or (isinstance(x, ArrayLike) and not x.is_known)


def meets_labels(operands: tuple[Any, ...]) -> bool:
    """Whether there are both labels and traced values among `operands`."""
    return bool(LIBRARIES) and any(True for _ in _labelled_among(operands)) and _is_traced(operands)


def call_with_labels(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    labelled = list(_labelled_among((*args, *kwargs.values())))
    library, *others = dict.fromkeys(LIBRARIES[type(x)] for x in labelled)
    if library.call and not others:
        return library.call(function, args, kwargs)
    is_ufunc = type(function) is np.ufunc
    if is_ufunc and not others and any(type(x) in LIBRARIES for x in args):
        return library.apply_ufunc(function, *args, **kwargs)
    if function in library.wrapping and args and [*map(id, labelled)] == [id(args[0])]:
        return args[0].__array_wrap__(Frontend.call(function, _without_labels(args), kwargs))
    if function in _CALL_A_METHOD and args and type(args[0]) in LIBRARIES:
        return function.__wrapped__(*args, **kwargs)  # type: ignore[attr-defined]
    is_in_a_list = not any(type(x) in LIBRARIES for x in (*args, *kwargs.values()))
    is_one_array = is_in_a_list and (is_ufunc or function in _CALL_A_METHOD)
    if is_one_array or _takes_only_values(function) or function in library.converting:
        options = {name: _without_labels(x) for name, x in kwargs.items()}
        return Frontend.call(function, _without_labels(args), options)
    raise refusal(f"`{name_of(function)}` of a `{labelled[0].__class__.__name__}`")


def refusal(what: str) -> TracingTypeError:
    return TracingTypeError.at_line(
        f"{what} is not supported on traced values.",
        BARE_VALUES,
        user_line(),
    )


@cached_by_class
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
