"""An iterative solver's matrix: sparse, dense or a `LinearOperator`; traced and on the host."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from autodiff.engine.reverse import with_gradients
from autodiff.solvers.functions import Callback, Untraceable, traced
from autodiff.solvers.hosting import on_the_host
from tracer import ops
from tracer.base.dtypes import DType
from tracer.base.errors import TracingError
from tracer.base.reach import reachable
from tracer.frontend.registry import Array, F, Function, Raw, implements_always, implements_method
from tracer.frontend.scipy.sparse.products import times
from tracer.frontend.scipy.sparse.routing import any_traced, in_scipy
from tracer.frontend.scipy.sparse.storage import Stored, stored
from tracer.frontend.scipy.sparse.vectors import dense, is_unknown
from tracer.ir import Value, build_region, replay
from tracer.recording.trace import active_scope, prepared


class Operator(NamedTuple):
    product: Function | None
    """With a traced vector. None if only the host can compute that."""
    real: Function
    """Takes the callbacks as functions and the arrays as ndarrays, and gives what SciPy takes."""
    callbacks: Sequence[Callback] = ()
    arrays: Sequence[Array] = ()
    adjoint: Any = None
    """The product of the conjugate transpose with a traced vector."""

    def times(self, x: Array) -> Array:
        """The product with a vector, or with each column."""
        assert self.product is not None
        if x.ndim == 1 or not self.callbacks:
            return self.product(x)
        return np.stack([self.product(column) for column in x.T], axis=1)


NONE = Operator(lambda x: x, lambda: None)
"""For an optional matrix, which defaults to the identity."""


def is_matrix(x: Any) -> bool:
    return sparse.issparse(x) or isinstance(x, np.ndarray)


def implements_solver(*methods: Function) -> Callable[[F], F]:
    """The rule takes SciPy's function, and then all arguments by name."""

    def register(rule: F) -> F:
        for method in methods:
            implements_always(method, on_host=True)(_routed(method, rule))
        return rule

    return register


def _routed(method: Function, rule: Function) -> Function:
    signature = inspect.signature(method)

    def call(*args: Raw, **kwargs: Raw) -> Any:
        if not _involve_traced(*args, *kwargs.values()):
            return in_scipy(method, args, kwargs)
        return rule(method, **signature.bind(*args, **kwargs).arguments)

    return call


def _involve_traced(*arguments: Any) -> bool:
    """Also through what a `LinearOperator` holds."""
    hidden = (x for _, x in reachable(*(x for x in arguments if hasattr(x, "matvec"))))
    return any_traced(arguments) or any(map(is_unknown, hidden))


def dtype_of(*operands: Any) -> DType:
    given = (getattr(x, "dtype", None) for x in operands)
    return np.result_type(np.float32, *(x for x in given if x is not None))


def operator_for(A: Any, dtype: DType) -> Operator:
    """For vectors of this dtype."""
    if A is None:
        return NONE
    if sparse.issparse(A):
        pattern, values, _ = stored(A)
        whole = Stored(pattern, dense(values).copy())
        return Operator(
            lambda x: times(whole, x),
            pattern.with_data,
            arrays=[whole.values],
            adjoint=lambda x: times(whole, x.conj(), is_transposed=True).conj(),
        )
    if is_matrix(A):
        array = np.atleast_2d(dense(A)).copy()
        return Operator(lambda x: array @ x, np.asarray, (), [array], lambda x: x @ array.conj())
    if not hasattr(A, "matvec"):
        raise TypeError("type not understood")
    return _of_a_function(A, dtype)


def _of_a_function(A: Any, dtype: DType) -> Operator:
    shape = A.shape

    def adapter(matvec: Function, x: Array) -> Array:
        return dense(matvec(x)).reshape(shape[0]).astype(dtype, casting="same_kind")

    try:
        forward = traced(A.matvec, adapter, np.zeros(shape[1], dtype))
    except Untraceable as reason:
        if _involve_traced(A):
            raise TracingError.at_line(f"`matvec` must be compiled, but {reason}", "") from None
        return Operator(None, lambda: A)

    def adjoint(d: Value) -> Sequence[Value]:
        region = forward.unchecked().region
        linear = build_region(region.parameter_types, lambda x: replay(region, [x])[:1])
        return with_gradients(linear, [ops.zeros_like(linear.parameters[0])], {0: d})[1]

    def real(matvec: Function, rmatvec: Function) -> Any:
        return linalg.LinearOperator(shape, matvec, rmatvec, dtype=dtype)

    backward = Callback(build_region(forward.region.result_types[:1], adjoint))
    return Operator(forward, real, [forward, backward], (), backward)


def with_operators(
    solve: Function, operators: Sequence[Operator], arrays: Sequence[Any], like: Sequence[Array]
) -> list[Array]:
    """`solve(*real operators, *ndarrays)` on the host. An array may be None."""
    callbacks = [f for x in operators for f in x.callbacks]
    makers = [(x.real, len(x.callbacks), len(x.arrays)) for x in operators]
    are_given = [x is not None for x in arrays]

    def call(*given: Any) -> Any:
        functions, contents = iter(given[: len(callbacks)]), iter(given[len(callbacks) :])
        real = [
            make(*itertools.islice(functions, m), *itertools.islice(contents, n))
            for make, m, n in makers
        ]
        return solve(*real, *(next(contents) if is_given else None for is_given in are_given))

    own = [array for x in operators for array in x.arrays]
    return on_the_host(call, callbacks, [*own, *(x for x in arrays if x is not None)], like)


class _Scaled(linalg.LinearOperator):  # type: ignore[misc]
    """SciPy's own would take its dtype from the `type` of the factor."""

    def __init__(self, operator: Any, factor: Any) -> None:
        super().__init__(np.result_type(operator.dtype, factor), operator.shape)
        self._operator, self._factor = operator, factor

    def _matvec(self, x: Any) -> Any:
        return self._factor * _entered(self._operator.matvec)(x)

    def _matmat(self, x: Any) -> Any:
        return self._factor * _entered(self._operator.matmat)(x)

    def _adjoint(self) -> _Scaled:
        return _Scaled(self._operator.H, np.conj(self._factor))


def _entered(method: Function) -> Any:
    return prepared(method) if active_scope() else method


@implements_method(linalg.LinearOperator, "dot", "__rmul__")
def _scale(A: Raw, x: Raw) -> Any:
    """By declining the products, this has them traced even where an operator leads here."""
    return _Scaled(A, x) if is_unknown(x) and not x.ndim else NotImplemented


@implements_method(linalg.LinearOperator, "__truediv__")
def _divide(A: Raw, x: Raw) -> Any:
    return _Scaled(A, 1 / x) if is_unknown(x) and not x.ndim else NotImplemented
