"""The Zygote style: `gradient(f, x)` and its kin, overlaid on the IR transform or on a tape."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.api.arguments import (
    Function,
    Variables,
    any_on_device,
    matched,
    or_zeros,
    private_copy,
)
from autodiff.api.markers import Const
from autodiff.api.regions import (
    as_loss,
    require_derivatives_kept,
    tape_body,
    trace_function,
    trace_with_exports,
)
from autodiff.engine.forward import with_tangents
from autodiff.engine.reverse import pull_back, with_gradients
from lowering.runtime.staging import run_now
from lowering.runtime.transfer import to_host
from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.arrays.result_tree import ResultTree
from tracer.arrays.traced import Traced, fresh
from tracer.base.settings import config
from tracer.base.transformed import result_of
from tracer.frontend.interception import run_traced
from tracer.ir import Region, Value, build_region, closed, replay
from tracer.recording.trace import active_scope, current_scope


class WithGradient(NamedTuple):
    val: Any
    grad: tuple[Any, ...]


def _value_and_gradients(
    f: Function, args: tuple[Any, ...], kwargs: dict[str, Any], *, wants_value: bool
) -> WithGradient:
    is_overlaid = config().overlay_zygote_calls

    def loss_first(*arguments: Any) -> Any:
        result = run_traced(f, *arguments, **(private_copy(kwargs) if kwargs else {}))
        if wants_value and isinstance(result, tuple) and result:
            rebuild = getattr(result, "_make", tuple)
            return rebuild([as_loss(f, result[0]), *result[1:]])
        return as_loss(f, result)

    def differentiate() -> WithGradient:
        variables = Variables(args)
        if is_overlaid:
            (region, result_tree), exports = trace_with_exports(loss_first, variables)
        else:
            region, result_tree = tape_body(loss_first, variables)
        require_derivatives_kept(region.results[:1])
        seeds = {0: ops.full_like(region.results[0], 1)}
        if is_overlaid:
            results, gradients = with_gradients(region, variables.values, seeds)
            count = len(results) - len(exports.values)
            exports.replace_by(results[count:])
            results = results[:count]
        else:
            results, gradients = region.results, pull_back(region, seeds)
        value = result_tree.unpack(results) if wants_value else None
        return WithGradient(value, variables.result_tree().unpack(gradients))

    result: WithGradient = run_now(
        differentiate, any_on_device((args, kwargs)), is_eager=not is_overlaid
    )
    return result


def gradient(f: Function, *args: Any) -> tuple[Any, ...]:
    """The gradient of the real scalar `f(*args)`: a tuple, with one tree for each argument.

    Floats and float or complex arrays are differentiated. Every other leaf, and whatever is
    wrapped in `Const`, gets None. `f` runs once, on private copies that it may write into.
    """
    return _value_and_gradients(f, args, {}, wants_value=False).grad


def withgradient(f: Function, *args: Any) -> WithGradient:
    """`(val, grad)`. Of a tuple result the first item is differentiated, and `val` is the whole."""
    return _value_and_gradients(f, args, {}, wants_value=True)


def _for_argnums(f: Function, argnums: int | Sequence[int], *, wants_value: bool) -> Function:
    numbers = [argnums] if isinstance(argnums, (int, np.integer)) else list(argnums)

    @result_of(value_and_grad if wants_value else grad, f, argnums)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise TypeError(
                f"argnums is {argnums}, but the call has {len(args)} positional arguments"
            )
        chosen = [number % len(args) for number in numbers]
        marked = tuple(x if i in chosen else Const(x) for i, x in enumerate(args))
        value, gradients = _value_and_gradients(f, marked, kwargs, wants_value=wants_value)
        selected = tuple(gradients[i] for i in chosen)
        gradient = selected[0] if isinstance(argnums, (int, np.integer)) else selected
        return (value, gradient) if wants_value else gradient

    return differentiated


def grad(f: Function, argnums: int | Sequence[int] = 0) -> Function:
    """A function that returns the gradient of `f` for the arguments `argnums`."""
    return _for_argnums(f, argnums, wants_value=False)


def value_and_grad(f: Function, argnums: int | Sequence[int] = 0) -> Function:
    """A function that returns `(value, gradient)`, as `scipy.optimize.minimize(jac=True)` wants."""
    return _for_argnums(f, argnums, wants_value=True)


class _Linearisation:
    """A traced call and a copy of its inputs. Each use recomputes the values that it needs."""

    def __init__(
        self, f: Function, args: tuple[Any, ...], *, is_eager: bool, wants_value: bool
    ) -> None:
        def record() -> tuple[Any, list[Traced]]:
            variables = Variables(args)
            region, self._results = trace_function(f, variables)
            self._region, self._arguments = closed(region), variables.result_tree()
            self._count = len(variables.values)
            self._handles = ops.handles_among(current_scope().trace.inputs.arrays.values())
            inputs = [*variables.values, *region.captures]
            value = self._results.unpack(replay(self._region, inputs)) if wants_value else None
            return value, list(map(fresh, inputs))

        self._run = functools.partial(run_now, is_eager=is_eager)
        self._on_device = any_on_device(args)
        value, self._inputs = self._run(
            record, self._on_device or not is_eager, keeps_on_host=not self._on_device
        )
        self.value = value if self._on_device or active_scope() else to_host(value)

    def _reopened(self) -> tuple[Region, list[Value]]:
        """The body in the present trace, and its arguments."""
        inputs = [as_value(x) for x in self._inputs]
        variables, captured = inputs[: self._count], inputs[self._count :]
        types = [x.type for x in variables]
        return build_region(types, lambda *xs: replay(self._region, [*xs, *captured])), variables

    def back(self, dy: Any) -> tuple[Any, ...]:
        def sweep() -> Any:
            body, variables = self._reopened()
            given = matched(dy, self._results, body.results, "the seed")
            seeds = {i: seed for i, seed in enumerate(given) if seed is not None}
            return self._arguments.unpack(with_gradients(body, variables, seeds)[1])

        gradients: tuple[Any, ...] = self._run(sweep, self._on_device or any_on_device(dy))
        return gradients

    def push(self, *tangents: Any) -> Any:
        def sweep() -> Any:
            body, variables = self._reopened()
            return pushed(body, self._results, variables, self._arguments, tangents)

        return self._run(sweep, self._on_device or any_on_device(tangents))


def pushed(
    body: Region, results: ResultTree, variables: list[Value], arguments: ResultTree, tangents: Any
) -> Any:
    """The tangent of the result of `body`, given a tree of tangents for its arguments."""
    given = or_zeros(
        matched(tangents, arguments, variables, "a tangent", real_part_suffices=False),
        variables,
    )
    _, found = with_tangents(body, variables, given)
    return results.unpack_derivatives(found)


def pullback(f: Function, *args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`(y, back)`: `y` is `f(*args)`, and `back(dy)` gives a gradient for each argument.

    `back` can be called many times, and does not run `f` again.
    """
    linearisation = _Linearisation(
        f, args, is_eager=not config().overlay_zygote_calls, wants_value=True
    )
    return linearisation.value, linearisation.back


def pushforward(f: Function, *args: Any) -> Function:
    """A function from a tangent for each argument (None for zero) to that of `f(*args)`."""
    return _Linearisation(f, args, is_eager=False, wants_value=False).push
