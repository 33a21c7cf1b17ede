"""Direct solves. SuperLU runs on the host, and the equation gives the derivatives."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from types import BuiltinMethodType
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.arrays.traced import fresh
from tracer.base import dtypes, trees
from tracer.base.dtypes import DType, NDArray
from tracer.base.places import Attribute, Place
from tracer.base.reach import register_holder
from tracer.base.source import user_line
from tracer.frontend.registry import PROXIES, Array, Function, Raw, implements_always
from tracer.frontend.scipy.operands import reject
from tracer.frontend.scipy.sparse.factors import Factors, Method
from tracer.frontend.scipy.sparse.moving import moved
from tracer.frontend.scipy.sparse.patterns import Pattern
from tracer.frontend.scipy.sparse.products import times
from tracer.frontend.scipy.sparse.routing import any_traced, function, in_scipy
from tracer.frontend.scipy.sparse.storage import Stored, refusal, stored, stored_or_dense
from tracer.frontend.scipy.sparse.vectors import dense, is_unknown, of_this_trace, taken
from tracer.ir import Tensor, Value, outside_builders
from tracer.recording.trace import active_scope, current_scope

_SINGULAR = (
    "the matrix of this solve is singular to working precision, so the solution has no "
    "derivative. Check the boundary conditions, or regularise the matrix."
)
_FLAG = Tensor((), dtypes.bool_)
_OPPOSITE = {"N": "T", "T": "N"}


def _on_host(solve: Function, b: Array, values: list[Value], residual: Function | None) -> Array:
    """`solve(trans, b, *values)` gives a solution, and whether the matrix is singular."""
    failure = ops.Failure(np.linalg.LinAlgError, _SINGULAR, user_line())

    def call(way: NDArray, v: NDArray, *contents: NDArray) -> list[NDArray]:
        if way and not v.any():  # as for a result that the loss does not use
            return [np.zeros_like(v), np.asarray(False)]
        with outside_builders():
            x, is_singular = solve("T" if way == 2 else "N", np.array(v), *contents)
        if way and is_singular:
            raise failure.exception(0)
        return [np.asarray(x, v.dtype), np.asarray(is_singular)]

    def emit(way: int, v: Value) -> Any:
        operands = map(ops.stop_gradient, (v, *values))
        return ops.host_function.emit(handle, ops.integer(way), *operands, types=(v.type, _FLAG))

    def equation(x: Value) -> Value:
        # If the matrix is constant, the rule needs only the solver and how `b` comes in.
        return (as_value(residual(fresh(x))) if residual else x) - right

    handle, right = current_scope().trace.inputs.add(ops.handle_for(call)), as_value(b)
    solution, failed = emit(0, right)
    root = ops.as_root(solution, equation, lambda v, is_transposed: emit(1 + is_transposed, v)[0])
    return fresh(ops.without_slopes_if(failed, root, failure))


def _solved(
    whole: Stored, method: Method, b: Array, trans: str = "N", is_exact: bool = True
) -> Array:
    """`b` has the dtype of the matrix. An incomplete factorisation has no derivative in that."""
    pattern, values, factors = whole.pattern, dense(whole.values), of_this_trace(Factors)
    if not b.size:
        return b.copy()
    if is_unknown(values):
        constant, operands = [], [as_value(values)]
    else:
        constant, operands = [current_scope().trace.inputs.interned(np.array(values))], []

    def solve(way: str, v: NDArray, *contents: NDArray) -> tuple[NDArray, bool]:
        way = way if trans == "N" else _OPPOSITE[way]
        x, is_singular = factors.solve(pattern, method, (*contents, *constant)[0], v, way)
        return x, is_exact and is_singular

    def product(x: Array) -> Array:
        return times(whole, x, is_transposed=trans == "T")

    factors.reserve(tuple(map(id, constant)))
    x = _on_host(solve, b, operands, product if operands and is_exact else None)
    return x if is_exact else fresh(ops.no_rule(as_value(x), *operands, what="`spilu`"))


def _require_fit(shape: tuple[int, ...], b: Array) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"matrix must be square (has shape {shape})")
    if b.ndim not in (1, 2) or len(b) != shape[0]:
        raise ValueError(f"matrix - rhs dimension mismatch ({shape} - {b.shape})")


def _floats(*types: DType) -> DType:
    return np.result_type(np.float32, *types)


def _compressed(A: Any, formats: tuple[str, ...], complaint: str) -> Stored:
    if not (sparse.issparse(A) and A.format in formats):
        if complaint:
            warnings.warn(complaint, sparse.SparseEfficiencyWarning, stacklevel=2)
        A = (A if sparse.issparse(A) else stored_or_dense(A).matrix()).tocsc()
    return stored(A).distinct()


def _cast(whole: Stored, dtype: DType) -> Stored:
    """Also a snapshot."""
    return whole._replace(values=dense(whole.values).astype(dtype))


def _factorise(matrix: Any, incomplete: bool, is_unpruned: bool, **options: Any) -> Any:
    if is_unpruned:
        matrix.eliminate_zeros()
    return (linalg.spilu if incomplete else linalg.splu)(matrix, **options)


class _AsSpsolve:
    """It takes rows as the columns of the transpose, and gives NaN for a singular matrix."""

    def __init__(self, matrix: Any, **options: Any) -> None:
        self._is_transposed = matrix.format == "csr"
        try:
            self._lu = _factorise(matrix.T if self._is_transposed else matrix, False, **options)
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
            self._lu = None

    def solve(self, b: NDArray, trans: str) -> Any:
        if self._lu is None:
            warnings.warn("Matrix is exactly singular", linalg.MatrixRankWarning, stacklevel=1)
            return np.full_like(b, np.nan)
        return self._lu.solve(b, _OPPOSITE[trans] if self._is_transposed else trans)


@function(linalg.spsolve, on_host=True)
def _spsolve(_: Function, A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    whole = _compressed(A, ("csc", "csr"), "spsolve requires A be CSC or CSR matrix format")
    if sparse.issparse(b):
        if b.shape[1:] > (1,):
            raise refusal("a sparse matrix of right-hand sides", "Pass `b.toarray()`.")
        b = b.toarray()
    b = dense(b)
    _require_fit(whole.pattern.shape, b)
    dtype = np.promote_types(_floats(whole.values.dtype), b.dtype)
    method = Method(_AsSpsolve, {"is_unpruned": whole.is_unpruned, "permc_spec": permc_spec})
    b = b.reshape(-1) if b.shape[1:] == (1,) else b
    return _solved(_cast(whole, dtype), method, b.astype(dtype))


class _Triangle:
    def __init__(self, matrix: Any, lower: bool) -> None:
        self._matrix, self._lower = matrix, lower

    def solve(self, b: NDArray, trans: str) -> Any:
        matrix = self._matrix if trans == "N" else self._matrix.T
        return linalg.spsolve_triangular(matrix, b, lower=self._lower == (trans == "N"))


@function(linalg.spsolve_triangular, on_host=True)
def _spsolve_triangular(
    _: Function,
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Any:
    complaint = "CSC or CSR matrix format is required. Converting to CSC matrix."
    whole, b = _compressed(A, ("csc", "csr"), complaint), dense(b)
    _require_fit(whole.pattern.shape, b)
    rows, columns = whole.pattern.entries[:2]
    others = taken(whole.entries, np.flatnonzero(rows < columns if lower else rows > columns))
    if others.size:
        reject(others != 0, "the matrix must be triangular. Take its `tril` or `triu`.")
    dtype = np.result_type(_floats(whole.values.dtype), b.dtype)
    part, k = (sparse.tril, -int(unit_diagonal)) if lower else (sparse.triu, int(unit_diagonal))
    matrix = moved(lambda x: part(x, k, "csr"), whole.matrix(), dtype=dtype)
    if unit_diagonal:
        matrix = matrix + sparse.eye_array(len(b), dtype=dtype, format="csr")
    return _solved(stored(matrix), Method(_Triangle, {"lower": bool(lower)}), b.astype(dtype))


class Factorised:
    """Stands for a `SuperLU`. That of a traced matrix is made when the program runs."""

    def __init__(self, source: Any, values: Array = None) -> None:
        self._source, self._values = source, values
        """The real object; or else the pattern and the method, with the values."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return linalg.SuperLU  # type: ignore[no-any-return]

    def _real(self) -> Any:
        if self._values is not None:
            pattern, method = self._source
            with outside_builders():
                matrix = pattern.with_data(np.array(self._values))
                self._source, self._values = method.function(matrix, **method.options), None
        return self._source

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(linalg.SuperLU, name):
            raise AttributeError(f"'SuperLU' object has no attribute '{name}'")
        if not is_unknown(self._values):
            return getattr(self._real(), name)
        if name != "shape":
            raise refusal(f"`SuperLU.{name}`", "Use only its `solve`.")
        return self._source[0].shape

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        if active_scope() is None or not any_traced(rhs, self._values):
            return in_scipy(self._real().solve, (rhs, trans), {})
        if trans not in ("N", "T", "H"):
            raise ValueError("trans must be N, T, or H")
        b = dense(rhs)
        if b.ndim not in (1, 2) or len(b) != self.shape[0]:
            raise ValueError("b is of incompatible size")
        if trans == "H":
            return self.solve(b.conj(), "T").conj()
        if is_unknown(self._values):
            pattern, method = self._source
            b = b.astype(self._values.dtype, casting="safe")
            is_exact = not method.options["incomplete"]
            return _solved(Stored(pattern, self._values), method, b, trans, is_exact)
        lu = self._real()
        dtype = lu.solve(np.zeros((len(b), 0), np.float32)).dtype

        def solve(way: str, v: NDArray) -> tuple[NDArray, bool]:
            return lu.solve(v, way if trans == "N" else _OPPOSITE[way]), False

        return _on_host(solve, b.astype(dtype, casting="safe"), [], None)


def _factorised(A: Any, complaint: str, **options: Any) -> Factorised:
    whole = _compressed(A, ("csc",), complaint)
    if whole.pattern.shape[0] != whole.pattern.shape[1]:
        raise ValueError("can only factor square matrices")
    method = Method(_factorise, {"is_unpruned": whole.is_unpruned, **options})
    return Factorised((whole.pattern, method), _cast(whole, _floats(whole.values.dtype)).values)


def _implement_factorisation(original: Function, names: tuple[str, ...]) -> None:
    @implements_always(original, on_host=True)
    def factorise(A: Raw, *args: Raw, **kwargs: Raw) -> Any:
        if not any_traced(A):
            real = in_scipy(original, (A, *args), kwargs)
            return Factorised(real) if type(real) is linalg.SuperLU else _for_method(real) or real
        options = dict(zip(names, args, strict=False)) | kwargs
        complaint = f"{original.__name__} converted its input to CSC format"
        new = _factorised(A, complaint, incomplete=original is linalg.spilu, **options)
        return new.solve if original is linalg.factorized else new


def _for_method(method: Any) -> Any:
    owner = getattr(method, "__self__", None)
    return Factorised(owner).solve if type(owner) is linalg.SuperLU else None


def _opened(x: Factorised) -> Any:
    return None if x._values is None else (_around, x._source, [x._values])


def _around(source: tuple[Pattern, Method], children: list[Any]) -> Any:
    return Factorised(source, *children)


def _contents(x: Factorised) -> Iterator[tuple[Place | None, Any]]:
    yield Attribute(x, "_values"), x._values


_SHARED_OPTIONS = ("permc_spec", "diag_pivot_thresh", "relax", "panel_size", "options")
_implement_factorisation(linalg.splu, _SHARED_OPTIONS)
_implement_factorisation(linalg.spilu, ("drop_tol", "fill_factor", "drop_rule", *_SHARED_OPTIONS))
_implement_factorisation(linalg.factorized, ())
PROXIES.update({linalg.SuperLU: Factorised, BuiltinMethodType: _for_method})
trees.register_class(Factorised, _opened)
register_holder(Factorised, _contents)
