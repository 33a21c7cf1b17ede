"""`numpy.polynomial`. Its own Python is traced, but where that is long or lets values set a degree.

NumPy trims the last coefficients if they are zero. A traced one stays, since it has a derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial, polyutils

from tracer.arrays.conversion import as_array, as_value, result_type
from tracer.frontend import dispatch
from tracer.frontend.numpy.bases import BASES, POWERS, Basis
from tracer.frontend.numpy.fitting import default_cutoff, least_squares, require_samples
from tracer.frontend.numpy.polynomials import (
    of_true_degree,
    real_if_known,
    trace_operators,
    trimmed,
)
from tracer.frontend.registry import (
    Array,
    Function,
    Operand,
    Raw,
    Returns,
    implements,
    implements_exactly,
    implements_method,
    implements_view,
)
from tracer.recording.trace import raise_if

_SERIES: Any = Polynomial.__mro__[1]
_BY_EVALUATOR = {basis.function("val"): basis for basis in BASES}


@implements_view(polyutils.trimseq)
def trimseq(seq: Array) -> Array:
    length = len(trimmed(seq[::-1]))
    return seq if length == len(seq) else seq[:length]


@implements(polyutils.as_series)
def as_series(alist: Raw, trim: bool = True) -> list[Array]:
    arrays = [np.atleast_1d(as_array(a)) for a in alist]
    checked = polyutils.as_series([np.ones(a.shape, a.dtype) for a in arrays])
    return [(trimseq(a) if trim else a).astype(checked[0].dtype) for a in arrays]


@implements_exactly(polyutils.mapparms)
def mapparms(old: Raw, new: Raw) -> tuple[Any, Any]:
    """With a rule, a compiled loop may call it on constants."""
    return polyutils.mapparms(old, new)


@implements_exactly(polyutils.mapdomain)
def mapdomain(x: Raw, old: Raw, new: Raw) -> Any:
    """NumPy would put a series into an array of objects."""
    offset, scale = mapparms(old, new)
    return offset + scale * (x if isinstance(x, _SERIES) or np.isscalar(x) else as_array(x))


trace_operators(_SERIES)


@implements_method(_SERIES, "__call__")
def compose(self: Raw, arg: Raw) -> Any:
    outer, inner = (_BY_EVALUATOR.get(getattr(x, "_val", None)) for x in (self, arg))
    if outer is None or inner is None:
        return NotImplemented
    mapped = mapdomain(arg, self.domain, self.window)
    c, argument = as_series([self.coef, mapped.coef])
    mapped.coef = outer.composed(c, inner, argument).copy()
    return mapped


def _for_each_basis(name: str, **options: Any) -> Callable[[Function], None]:
    """Register what a function of the basis returns."""

    def register(make: Function) -> None:
        for basis in BASES:
            implements(basis.function(name), **options)(make(basis))

    return register


def _inexact(c: Array) -> Array:
    return np.atleast_1d(c).astype(result_type(c, 1.0))


def _mapped(matrix: Any, c: Array) -> Array:
    """A linear map of the first axis, which NumPy has applied to the identity."""
    return np.tensordot(matrix.astype(c.dtype), c, 1)


@_for_each_basis("val")
def _value(basis: Basis) -> Function:
    def value(x: Raw, c: Array, tensor: bool = True) -> Any:
        if not (isinstance(x, (np.ndarray, list, tuple)) or np.isscalar(x)) or not c.size:
            return NotImplemented
        c = _inexact(c)
        dtype, x = result_type(c, x), as_array(x)
        c = c.reshape(c.shape + (1,) * x.ndim) if tensor else c
        return basis.value(c.astype(dtype), x.astype(dtype))

    return value


@_for_each_basis("line")
def _line(basis: Basis) -> Function:
    def line(off: Operand, scl: Operand) -> Array:
        at_zero, slope = basis.function("line")(0, 1).tolist()
        return trimseq(as_array([off + at_zero * scl if at_zero else off, slope * scl]))

    return line


@_for_each_basis("mulx")
def _times_x(basis: Basis) -> Function:
    def times_x(c: Raw) -> Array:
        (c,) = as_series([c])
        return trimseq(c @ basis.times_x(len(c) + 1, c.dtype)[:-1])

    return times_x


@_for_each_basis("mul")
def _product(basis: Basis) -> Function:
    def product(c1: Raw, c2: Raw) -> Array:
        return trimseq(basis.product(*as_series([c1, c2])))

    return product


@_for_each_basis("div")
def _quotient(basis: Basis) -> Function:
    def quotient(c1: Raw, c2: Raw) -> tuple[Array, Array]:
        c1, c2 = as_series([c1, c2])
        c2 = of_true_degree(c2[::-1])[::-1]
        raise_if(as_value(c2[-1] == 0), ZeroDivisionError, "division by the zero polynomial")
        if len(c1) < len(c2):
            return np.zeros(1, c1.dtype), c1
        if len(c2) == 1:
            return c1 / c2, np.zeros(1, c1.dtype)
        whole, rest = basis.quotient(c1, c2)
        like = basis.function("div")(np.ones(2, c1.dtype), np.ones(2, c1.dtype))[1]
        return whole, trimseq(rest).astype(like.dtype)

    return quotient


@_for_each_basis("fromroots")
def _with_roots(basis: Basis) -> Function:
    def with_roots(roots: Raw) -> Array:
        (roots,) = as_series([roots], trim=False)
        like = basis.function("fromroots")(np.ones(1, roots.dtype))
        return basis.with_roots(roots.astype(like.dtype))

    return with_roots


@_for_each_basis("der", returns=Returns.NEW_ANY_ORDER)
def _derivative(basis: Basis) -> Function:
    def derivative(c: Array, m: int = 1, scl: Operand = 1, axis: int = 0) -> Array:
        c = np.moveaxis(_inexact(c), axis, 0)
        matrix = basis.function("der")(np.eye(len(c)), m)
        return np.moveaxis(_mapped(matrix, (c * scl**m).astype(c.dtype)), 0, axis)

    return derivative


@_for_each_basis("int", returns=Returns.NEW_ANY_ORDER)
def _integral(basis: Basis) -> Function:
    def integral(
        c: Array, m: int = 1, k: Raw = (), lbnd: Array = 0, scl: Operand = 1, axis: int = 0
    ) -> Array:
        constants, integrate = list(k) if np.iterable(k) else [k], basis.function("int")
        outlines = np.zeros(len(constants)), np.zeros(np.shape(lbnd)), np.ones(np.shape(scl))
        integrate([1], m, *outlines)  # for NumPy's own errors
        c = np.moveaxis(_inexact(c), axis, 0)
        for constant in constants + [0] * (m - len(constants)):
            c = as_array(_mapped(integrate(np.eye(len(c))), (c * scl).astype(c.dtype))).copy()
            c[0] += constant - basis.value(c, as_array(lbnd).astype(c.dtype))
        return np.moveaxis(c, 0, axis)

    return integral


@_for_each_basis("fit", returns=Returns.NEW_ANY_ORDER)
def _fit(basis: Basis) -> Function:
    def fit(
        x: Array, y: Array, deg: Any, rcond: Any = None, full: bool = False, w: Array = None
    ) -> Any:
        if np.ndim(deg) > 1 or np.asarray(deg).dtype.kind not in "iu" or not np.size(deg):
            raise TypeError("deg must be an int or non-empty 1-D array of int")
        if np.min(deg) < 0:
            raise ValueError("expected deg >= 0")
        require_samples(x, y, w)
        highest, rcond = int(np.max(deg)), default_cutoff(x) if rcond is None else rcond
        terms = np.sort(deg) if np.ndim(deg) else slice(None)
        design = as_array(dispatch.call(basis.function("vander"), (x, highest), {}))[:, terms]
        found, others, _ = least_squares(design, y, w, rcond)
        c = np.zeros_like(found, shape=(highest + 1, *found.shape[1:]))
        c[terms] = found
        return (c, [*others, rcond]) if full else c

    return fit


@_for_each_basis("companion", returns=Returns.EXACT)
def _companion(basis: Basis) -> Function:
    def companion(c: Array) -> Any:
        """NumPy's own code will do, once the last coefficient is not zero."""
        if c.ndim != 1 or len(exact := of_true_degree(c[::-1])) == len(c):
            return NotImplemented
        return dispatch.call(basis.function("companion"), (exact[::-1],), {})

    return companion


@_for_each_basis("roots", on_host=True)
def _roots(basis: Basis) -> Function:
    def roots(c: Raw) -> Array:
        (c,) = as_series([c])
        if len(c := of_true_degree(c[::-1])[::-1]) < 2:
            return np.array([], c.dtype)
        matrix = dispatch.call(basis.function("companion"), (c,), {})
        if len(c) == 2:
            return matrix[0]
        found = np.sort(np.linalg.eigvals(matrix if basis is POWERS else np.flip(matrix)))
        # From NumPy 2.5 on, only some bases give real roots a real dtype.
        is_narrowed = basis.function("roots")([-9, 0, 1]).dtype.kind == "f"
        return real_if_known(found, c) if is_narrowed else found

    return roots


def _implement_conversion(function: Function, source: Basis, target: Basis) -> None:
    @implements(function)
    def convert(c: Raw = None, *, pol: Raw = None) -> Array:
        (c,) = as_series([pol if c is None else c])
        c = c.astype(function(np.ones(min(len(c), 3), c.dtype)).dtype)
        return source.composed(c, target, target.function("line")(0, 1).astype(c.dtype))


for _basis in BASES:
    if _basis is not POWERS:
        _implement_conversion(_basis.function("2poly"), _basis, POWERS)
        _implement_conversion(getattr(_basis.module, f"poly2{_basis.prefix}"), POWERS, _basis)
