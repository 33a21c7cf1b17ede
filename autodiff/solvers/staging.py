"""Loops, branches and derivatives of NumPy code that is ours, and so needs no trial.

A state is a tree of arrays. A step may write into its own state, but into nothing else.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from autodiff.engine.forward import with_tangents
from autodiff.engine.reverse import with_gradients
from autodiff.solvers.functions import array_of
from lowering.passes.batching.transform import mapped
from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.base import dtypes, trees
from tracer.base.errors import DifferentiationError
from tracer.base.source import user_line
from tracer.frontend.registry import Array, Function
from tracer.ir import Value, build_region
from tracer.recording.options import with_config

State = TypeVar("State")


def _values(tree: Any, like: Sequence[Value] | None = None) -> list[Value]:
    leaves = trees.flatten(tree)[0]
    if like is None:
        return list(map(as_value, leaves))
    return [as_value(x, old.dtype) for x, old in zip(leaves, like, strict=True)]


def _like(state: State, values: Sequence[Value]) -> State:
    return trees.unflatten(trees.flatten(state)[1], map(array_of, values))  # type: ignore[no-any-return]


def repeat(
    count: Array, step: Callable[[Array, State], State], state: State, bound: int | None = None
) -> State:
    """`state = step(i, state)`, for each `i` below `count`. A traced count may have a `bound`."""
    initial = _values(state)

    def body(i: Value, *values: Value) -> list[Value]:
        return _values(step(array_of(i), _like(state, values)), initial)

    trips = as_value(count, dtypes.int64)
    return _like(state, ops.repeat(trips, initial, body, count if type(count) is int else bound))


def iterate(step: Callable[[State], tuple[Array, State]], state: State) -> State:
    """`goes_on, state = step(state)`, at least once."""
    initial = _values(state)

    def body(_: Value, *values: Value) -> list[Value]:
        goes_on, new = step(_like(state, values))
        return [as_value(goes_on), *_values(new, initial)]

    region = build_region([ops.COUNTER, *(x.type for x in initial)], body)
    count = ops.integer(ops.UNLIMITED)
    results = ops.loop.emit(count, *initial, regions=(region,), bound=None, schedule=None)
    return _like(state, results[1:])


def repeat_while(
    test: Callable[[State], Array], step: Callable[[State], State], state: State
) -> State:
    initial = _values(state)
    final = ops.repeat_while(
        lambda *values: as_value(test(_like(state, values))),
        initial,
        lambda *values: _values(step(_like(state, values)), initial),
    )
    return _like(state, final)


def only_if(condition: Array, change: Callable[[State], State], state: State) -> State:
    initial = _values(state)
    arms = (
        build_region([], lambda: initial),
        build_region([], lambda: _values(change(_like(state, initial)), initial)),
    )
    return _like(state, ops.case.emit(as_value(condition, dtypes.int32), regions=arms))


def constant(table: Any) -> Array:
    """A literal that a traced index can read."""
    return array_of(ops.constant(array := np.asarray(table), array.dtype))


def with_slopes_of(surrogate: Array, value: Array) -> Array:
    return array_of(ops.with_slopes_of(as_value(surrogate), as_value(value)))


def without_slopes_if(failed: Array, x: Array, cause: str, others: Sequence[Value] = ()) -> Array:
    failure = ops.Failure(DifferentiationError, cause, user_line())
    return array_of(ops.without_slopes_if(as_value(failed), as_value(x), failure, others))


def _region_of(f: Function, values: Sequence[Value]) -> Any:
    return build_region([x.type for x in values], lambda *xs: [as_value(f(*map(array_of, xs)))])


def jvp(f: Function, point: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    values = _values(point)
    (y,), (tangent,) = with_tangents(_region_of(f, values), values, _values(tangents, values))
    return array_of(y), array_of(tangent)


def vjp(f: Function, x: Array, seed: Array) -> Array:
    body = _region_of(f, values := _values([x]))
    return array_of(with_gradients(body, values, {0: _values([seed], body.results)[0]})[1][0])


def jacobian(f: Function, x: Array) -> Array:
    """Of a function from one vector to another."""
    basis = ops.identity_like(ops.full((len(x), len(x)), 0, x.dtype))
    (columns,) = mapped(lambda v: [as_value(jvp(f, [x], [array_of(v)])[1])], basis)
    return array_of(columns).T


def as_root(solution: Array, residual: Function, solve: Callable[[Array, bool], Array]) -> Array:
    """`ops.as_root`, for arrays."""
    value = as_value(solution)
    return array_of(
        ops.as_root(
            value,
            lambda z: as_value(residual(array_of(z)), value.dtype),
            lambda v, is_transposed: as_value(solve(array_of(v), is_transposed), value.dtype),
        )
    )


def unchecked() -> contextlib.AbstractContextManager[Any]:
    """Our indices are in range, and we discard NaN on purpose. Replayed code is still checked."""
    stack = contextlib.ExitStack()
    stack.enter_context(with_config(bounds_check=False, debug_nans=False))
    stack.enter_context(np.errstate(all="ignore"))
    return stack


def as_reals(x: Array) -> Array:
    """A real vector: that of a complex array has the real parts, and then the imaginary ones."""
    x = np.ravel(x)
    return np.concatenate([x.real, x.imag]) if x.dtype.kind == "c" else x


def from_reals(vector: Array, like: Array) -> Array:
    if like.dtype.kind == "c":
        vector = vector[: like.size] + 1j * vector[like.size :]
    return vector.reshape(like.shape).astype(like.dtype)[()]
