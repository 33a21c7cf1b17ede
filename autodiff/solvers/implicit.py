"""The derivative of the solution of an equation, and the tests of whether it has one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from autodiff.solvers import staging
from autodiff.solvers.functions import Callback, Untraceable, array_of, traced
from autodiff.solvers.hosting import on_the_host
from autodiff.solvers.staging import as_reals, from_reals
from tracer import ops
from tracer.arrays.conversion import as_array, as_value, python_kind_of
from tracer.arrays.layout import C_ORDER
from tracer.arrays.traced import stand_in_for
from tracer.base import dtypes, trees
from tracer.base.dtypes import NDArray
from tracer.base.errors import DifferentiationError, TracingTypeError, message_at
from tracer.base.source import user_line
from tracer.frontend.registry import Array, Function
from tracer.frontend.scipy.operands import held
from tracer.ir import build_region
from tracer.recording.trace import active_scope

Tree = TypeVar("Tree")
Solve = Callable[[Array, bool], Array]

_MOST_DENSE_UNKNOWNS = 2048
_WORST_FOR_KRYLOV = 1e4
"""The condition that is assumed, where no matrix shows it."""
_NO_DERIVATIVE = (
    "this solution has no derivative: the solver has not converged, it has stopped at a jump or a "
    "kink, or the equation's Jacobian is singular there. Tighten the tolerances, make the function "
    "smooth, or remove unknowns that the equation leaves open."
)


def is_differentiating() -> bool:
    scope = active_scope()
    return scope is not None and scope.trace.escapes.derivatives_open > 0


def _size(x: Array) -> Array:
    return np.max(np.abs(x))


def _spectral_radius(product: Function, like: Array) -> Array:
    """Roughly. Unlike a norm, it does not depend on the units of the unknowns and equations."""
    v = (2 + np.cos(np.arange(len(like)) ** 1.5)).astype(like.dtype)
    for _ in range(3):
        v = product(v / np.maximum(_size(v), np.finfo(like.dtype).tiny))
    return _size(v)


def _settles(start: Array, point: Array, step: Array, condition: Array = 1.0) -> Array:
    """Whether Newton's second step is shorter, or only rounding. Across a jump it is neither."""
    eps = np.finfo(start.dtype).eps
    noise = (eps**0.35 + 10 * condition * eps) * _size(start) + 1e3 * condition * eps
    return _size(step) <= _size(point - start) / 2 + noise


def _with_dense_jacobian(residual: Function, z: Array) -> tuple[Array, Solve, Array]:
    """Take one Newton step, which squares the error that a loose solve leaves in the derivative."""

    def newton(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        point = state[0] - state[1]
        matrix = held(staging.jacobian(residual, point))
        inverse = array_of(ops.inverse(as_value(matrix)))
        return point, inverse @ held(residual(point)), inverse, matrix, state[3]

    blanks = np.zeros_like(z), *[np.zeros_like(z, shape=(len(z), len(z)))] * 3
    point, step, inverse, matrix, earlier = staging.repeat(2, newton, (z, *blanks))
    # Near a singular point, even the shortest step changes the Jacobian by a half or more.
    change = _spectral_radius(lambda v: inverse @ (earlier @ v) - v, z)
    condition = _spectral_radius(lambda v: np.abs(inverse) @ (np.abs(matrix) @ v), z)
    is_regular = (change < 0.1) & (condition * np.finfo(z.dtype).eps < 0.01)
    is_regular &= _settles(z, point, step, condition)
    inverse = np.where(is_regular, inverse, np.eye(len(z), dtype=z.dtype))
    return point, lambda v, transposed: (inverse.T if transposed else inverse) @ v, is_regular


def _by_krylov(source: Any, product: Function, b: NDArray) -> list[NDArray]:
    from scipy.sparse import linalg  # noqa: PLC0415  (it takes long, and is seldom needed)

    diagonal, probe = product(np.ones_like(b)), np.cos(np.arange(len(b)) ** 1.5).astype(b.dtype)
    tolerance = np.finfo(b.dtype).eps ** 0.7
    if np.all(diagonal) and np.allclose(product(probe), diagonal * probe, tolerance, 0):
        return [b / diagonal]  # each element has an equation of its own
    operator = linalg.LinearOperator((len(b), len(b)), product, dtype=b.dtype)
    x, failed = linalg.gcrotmk(operator, b, rtol=tolerance, m=100, k=20, maxiter=200)
    if failed:
        cause = "the iteration on this equation's Jacobian does not converge."
        raise DifferentiationError.at_line(cause, "Scale or precondition the residual.", source)
    return [x]


def _without_a_matrix(residual: Function, z: Array) -> tuple[Array, Solve, Array]:
    def product(is_transposed: bool, v: Any) -> list[Any]:
        if is_transposed:
            return [as_value(staging.vjp(residual, z, array_of(v)))]
        return [as_value(staging.jvp(residual, [z], [array_of(v)])[1])]

    def solve(v: Array, is_transposed: bool) -> Array:
        region = build_region([z.type], functools.partial(product, is_transposed))
        return on_the_host(functools.partial(_by_krylov, source), [Callback(region)], [v], [v])[0]

    source = user_line()
    point = z - solve(residual(z), False)
    return point, solve, _settles(z, point, solve(residual(point), False), _WORST_FOR_KRYLOV)


def solution_of(residual: Function, found: Array, tolerance: Array = 1e-3) -> Array:
    """`found`, as a root of `residual`. To have a derivative, it must be within `tolerance`."""
    if not (is_differentiating() and found.size):
        return found

    def equation(z: Array) -> Array:
        return as_reals(residual(from_reals(z, found))).astype(z.dtype)

    start = as_reals(held(found))
    start = start.astype(np.promote_types(start.dtype, np.float32))
    linearise = _with_dense_jacobian if len(start) <= _MOST_DENSE_UNKNOWNS else _without_a_matrix
    point, solve, is_regular = linearise(equation, start)
    is_close = _size(point - start) < tolerance * (1 + _size(start))
    failed = ~(is_regular & is_close)
    root = staging.as_root(np.where(failed, start, point), equation, solve)
    root = staging.with_slopes_of(from_reals(root, found), found)
    return staging.without_slopes_if(failed, root, _NO_DERIVATIVE)


def _joined(tree: Any) -> Array:
    return np.concatenate([as_reals(as_array(x)) for x in trees.flatten(tree)[0] if x is not None])


def implicit(residual: Callable[[Tree], Any], solution: Tree) -> Tree:
    """`solution`, with the derivative that `residual(solution) = 0` implies for what that captures.

    What produced `solution` is not differentiated, so a bisection or a foreign solver will do. It
    may be a tree of floats, and `residual` returns a tree with as many.
    """
    if not is_differentiating():
        return solution
    leaves, structure = trees.flatten(solution)
    arrays = [as_array(x) for x in leaves]
    if not all(dtypes.is_inexact(x.dtype) for x in arrays):
        raise TracingTypeError.at_line("a solution must consist of floats.", "Write `2.0` for `2`.")
    ends = itertools.accumulate(x.size * (1 + (x.dtype.kind == "c")) for x in arrays)
    parts = list(itertools.starmap(slice, itertools.pairwise([0, *ends])))

    def as_solution(z: Array) -> Any:
        values = (as_value(from_reals(z[part], x)) for part, x in zip(parts, arrays, strict=True))
        kinds = [
            python_kind_of(x) or array.python_kind for x, array in zip(leaves, arrays, strict=True)
        ]
        pairs = zip(values, kinds, strict=True)
        return trees.unflatten(structure, [stand_in_for(x, k, C_ORDER[x.ndim]) for x, k in pairs])

    found = held(_joined(arrays))
    try:
        equation = traced(residual, lambda f, z: _joined(f(as_solution(z))), found)
    except Untraceable:
        return as_solution(found)  # type: ignore[no-any-return]
    if (count := equation.results[0].size) != found.size:
        cause = f"the residual has {count} real numbers, but the solution has {found.size}."
        raise ValueError(message_at(cause, "Return one equation for each unknown."))
    root = solution_of(equation.unchecked(), found)
    equation.leave_at(root)
    return as_solution(root)  # type: ignore[no-any-return]
