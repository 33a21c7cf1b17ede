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
from lowering.runtime.staging import run_transform
from lowering.runtime.transfer import to_host
from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.arrays.result_tree import ResultTree
from tracer.arrays.traced import Traced, fresh
from tracer.base.settings import config
from tracer.base.transformed import result_of
from tracer.frontend.interception import run_traced
from tracer.guards.kinds import Constant
from tracer.ir import Region, Value, build_region, closed, replay
from tracer.recording.trace import active_scope, current_scope


class WithGradient(NamedTuple):
    val: Any
    grad: tuple[Any, ...]


def _value_and_gradients(
    f: Function,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    wants_value: bool,
    chosen: tuple[int, ...] | None = None,
) -> tuple[Any, ...]:
    """The value or None, and then the gradients: of all arguments, or of the `chosen` ones."""
    is_overlaid = config().overlay_zygote_calls

    def differentiate(*given: Any) -> tuple[Any, ...]:
        positional, named = given[: len(args)], dict(zip(kwargs, given[len(args) :], strict=True))

        def loss_first(*arguments: Any) -> Any:
            result = run_traced(f, *arguments, **(private_copy(named) if named else {}))
            if wants_value and isinstance(result, tuple) and result:
                rebuild = getattr(result, "_make", tuple)
                return rebuild([as_loss(f, result[0]), *result[1:]])
            return as_loss(f, result)

        if chosen is not None:
            positional = tuple(x if i in chosen else Const(x) for i, x in enumerate(positional))
        variables = Variables(positional)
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
        found = variables.result_tree().unpack(gradients)
        return value, *(found if chosen is None else [found[i] for i in chosen])

    given, options = (*args, *kwargs.values()), (wants_value, chosen, *kwargs)
    result: tuple[Any, ...] = run_transform(
        differentiate, f, given, options, is_eager=not is_overlaid
    )
    return result


def gradient(f: Function, *args: Any) -> tuple[Any, ...]:
    """The gradient of the real scalar `f(*args)`: a tuple, with one tree for each argument.

    Floats and float or complex arrays are differentiated. Every other leaf, and whatever is
    wrapped in `Const`, gets None. `f` gets private copies that it may write into.
    """
    return _value_and_gradients(f, args, {}, wants_value=False)[1:]


def withgradient(f: Function, *args: Any) -> WithGradient:
    """`(val, grad)`. Of a tuple result the first item is differentiated, and `val` is the whole."""
    result = _value_and_gradients(f, args, {}, wants_value=True)
    return WithGradient(result[0], result[1:])


def _for_argnums(f: Function, argnums: int | Sequence[int], *, wants_value: bool) -> Function:
    numbers = [argnums] if isinstance(argnums, (int, np.integer)) else list(argnums)

    @result_of(value_and_grad if wants_value else grad, f, argnums)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise TypeError(
                f"argnums is {argnums}, but the call has {len(args)} positional arguments"
            )
        chosen = tuple([number % len(args) for number in numbers])
        result = _value_and_gradients(f, args, kwargs, wants_value=wants_value, chosen=chosen)
        gradient = result[1] if isinstance(argnums, (int, np.integer)) else result[1:]
        return (result[0], gradient) if wants_value else gradient

    return differentiated


def grad(f: Function, argnums: int | Sequence[int] = 0) -> Function:
    """A function that returns the gradient of `f` for the arguments `argnums`."""
    return _for_argnums(f, argnums, wants_value=False)


def value_and_grad(f: Function, argnums: int | Sequence[int] = 0) -> Function:
    """A function that returns `(value, gradient)`, as `scipy.optimize.minimize(jac=True)` wants."""
    return _for_argnums(f, argnums, wants_value=True)


class _Traced(Constant):
    """The body of a traced call. It takes the variables, and then what it has captured."""

    def __init__(self, region: Region, results: ResultTree, variables: Variables) -> None:
        ops.require_repeatable(region.nodes, "each use of this derivative")
        self.region, self.count = closed(region), len(variables.values)
        self.results, self.arguments = results, variables.result_tree()
        self._handles = ops.handles_among(current_scope().trace.inputs.arrays.values())

    def reopened(self, inputs: Sequence[Any]) -> tuple[Region, list[Value]]:
        """The body in the present trace, and its arguments."""
        values = list(map(as_value, inputs))
        variables, captured = values[: self.count], values[self.count :]
        types = [x.type for x in variables]
        return build_region(types, lambda *xs: replay(self.region, [*xs, *captured])), variables


def _pulled_back(traced: _Traced, inputs: Sequence[Any], dy: Any) -> Any:
    body, variables = traced.reopened(inputs)
    given = matched(dy, traced.results, body.results, "the seed")
    seeds = {i: seed for i, seed in enumerate(given) if seed is not None}
    return traced.arguments.unpack(with_gradients(body, variables, seeds)[1])


def _pushed_forward(traced: _Traced, inputs: Sequence[Any], tangents: Any) -> Any:
    body, variables = traced.reopened(inputs)
    return pushed(body, traced.results, variables, traced.arguments, tangents)


class _Linearisation:
    """A traced call and a copy of its inputs. Each use recomputes the values that it needs."""

    def __init__(
        self, f: Function, args: tuple[Any, ...], *, is_eager: bool, wants_value: bool
    ) -> None:
        def record(*given: Any) -> tuple[Any, _Traced, list[Traced]]:
            variables = Variables(given)
            region, results = trace_function(f, variables)
            traced, inputs = (
                _Traced(region, results, variables),
                [*variables.values, *region.captures],
            )
            value = results.unpack(replay(traced.region, inputs)) if wants_value else None
            return value, traced, list(map(fresh, inputs))

        self._run = functools.partial(run_transform, is_eager=is_eager)
        self._on_device = any_on_device(args)
        value, self._traced, self._inputs = self._run(
            record, f, args, wants_value, on_device=self._on_device or not is_eager
        )
        self.value = value if self._on_device or active_scope() else to_host(value)

    def _sweep(self, sweep: Function, given: Any) -> Any:
        args = self._traced, self._inputs, given
        return self._run(sweep, sweep, args, on_device=self._on_device or any_on_device(given))

    def back(self, dy: Any) -> tuple[Any, ...]:
        gradients: tuple[Any, ...] = self._sweep(_pulled_back, dy)
        return gradients

    def push(self, *tangents: Any) -> Any:
        return self._sweep(_pushed_forward, tangents)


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
