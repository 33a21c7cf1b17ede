"""The Zygote style: `gradient(f, x)` and its kin, overlaid on the IR transform."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.bodies import Variables, any_on_device, require_derivatives_kept, trace_body
from autodiff.markers import Const
from autodiff.reverse import reverse
from lowering.staging import run_now
from lowering.transfer import to_host
from tracer import dtypes, ops, trees
from tracer.arrays.base import PYTHON_NUMBERS, ArrayLike
from tracer.arrays.conversion import argument, as_array, as_operand, as_value, form_of
from tracer.arrays.packing import Package, Slot
from tracer.arrays.traced import Traced, fresh, in_form, scalar
from tracer.errors import TracingTypeError
from tracer.ir import Builder, Region, Tensor, Value, build_region, replay
from tracer.source import definition_line
from tracer.tracing import active_scope

Function = Callable[..., Any]


class WithGradient(NamedTuple):
    val: Any
    grad: tuple[Any, ...]


def _as_loss(f: Function, result: Any) -> Traced:
    if type(result) in PYTHON_NUMBERS or form_of(result):
        loss = as_array(result)
        if loss.ndim:
            found = f"an array of shape {loss.shape}"
            way_out = "Reduce it, as with `np.sum`, or use `jacobian` or `pullback`."
        elif loss.type.kind == "c":
            found, way_out = "a complex number", "Return `np.real(z)` or `np.abs(z)`."
        else:
            return scalar(loss.read())
    elif isinstance(result, tuple):
        found, way_out = "a tuple", "`withgradient` differentiates the first item of a tuple."
    else:
        found = "None" if result is None else f"a `{type(result).__name__}`"
        way_out = "Return the loss; for several results, use `jacobian` or `pullback`."
    cause = f"the function must return a real scalar, but returns {found}."
    raise TracingTypeError.at_line(cause, way_out, definition_line(f))


def _value_and_gradients(
    f: Function, args: tuple[Any, ...], kwargs: dict[str, Any], *, wants_value: bool
) -> WithGradient:
    def loss_first(result: Any) -> Any:
        if wants_value and isinstance(result, tuple) and result:
            rebuild = getattr(result, "_make", tuple)
            return rebuild([_as_loss(f, result[0]), *result[1:]])
        return _as_loss(f, result)

    def differentiate() -> WithGradient:
        variables = Variables(args)
        region, package = trace_body(f, variables, kwargs, loss_first)
        require_derivatives_kept(region.results[:1])
        seed = ops.full_like(region.results[0], 1)
        results = reverse.emit(*variables.values, seed, regions=(region,), seeded=(0,))
        value = package.unpack(results) if wants_value else None
        return WithGradient(value, variables.package().unpack(results[len(region.results) :]))

    result: WithGradient = run_now(differentiate, any_on_device((args, kwargs)))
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


def _selecting(f: Function, argnums: int | Sequence[int], *, wants_value: bool) -> Function:
    numbers = [argnums] if isinstance(argnums, (int, np.integer)) else list(argnums)

    @functools.wraps(f, updated=())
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
    return _selecting(f, argnums, wants_value=False)


def value_and_grad(f: Function, argnums: int | Sequence[int] = 0) -> Function:
    """A function that returns `(value, gradient)`, as `scipy.optimize.minimize(jac=True)` wants."""
    return _selecting(f, argnums, wants_value=True)


class _Pullback:
    """Holds the program and a copy of its inputs. Each call recomputes what the sweep needs."""

    def __init__(self, region: Region, results: Package, gradients: Package, count: int) -> None:
        self.region, self.results, self.gradients = region, results, gradients
        self.count = count
        """The region's first parameters are the variables; the rest are what `f` captured."""
        self.inputs: list[Any] = []
        self.on_device = False

    def __call__(self, dy: Any) -> tuple[Any, ...]:
        def sweep() -> Any:
            inputs = [as_value(x) for x in self.inputs]
            variables, captured = inputs[: self.count], inputs[self.count :]
            body = build_region(
                [x.type for x in variables], lambda *xs: replay(self.region, [*xs, *captured])
            )
            seeds = _seeds(dy, self.results, body.result_types)
            results = reverse.emit(
                *variables, *seeds.values(), regions=(body,), seeded=tuple(seeds)
            )
            return self.gradients.unpack(results[len(body.results) :])

        gradients: tuple[Any, ...] = run_now(sweep, self.on_device or any_on_device(dy))
        return gradients


def _seeds(dy: Any, results: Package, types: Sequence[Tensor]) -> dict[int, Value]:
    try:
        leaves = trees.leaves_like(results.structure, dy)
    except ValueError as error:
        raise ValueError(f"the seed must have the structure of the result: {error}") from None
    given = [d for d, place in zip(leaves, results.leaves, strict=True) if type(place) is Slot]
    seeds = {}
    for i, (d, type_) in enumerate(zip(given, types, strict=True)):
        if d is not None and dtypes.is_inexact(type_.dtype):
            seed = as_array(argument(d)).read()
            if seed.shape != type_.shape:
                raise ValueError(f"a result has the shape {type_.shape}, but its seed {seed.shape}")
            seeds[i] = ops.cast(seed, type_.dtype)
    return seeds


def pullback(f: Function, *args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`(y, back)`: `y` is `f(*args)`, and `back(dy)` gives a gradient for each argument.

    `back` can be called many times, and does not run `f` again.
    """

    def forward() -> tuple[Any, _Pullback, list[Traced]]:
        variables = Variables(args)
        region, package = trace_body(f, variables, {})
        require_derivatives_kept(region.results)
        count, inputs = len(variables.values), [*variables.values, *region.captures]

        def closed_body(*parameters: Value) -> list[Value]:
            captures = dict(zip(region.captures, parameters[count:], strict=True))
            return replay(region, parameters[:count], captures)

        closed = Builder().build([x.type for x in inputs], closed_body)
        back = _Pullback(closed, package, variables.package(), count)
        return package.unpack(replay(closed, inputs)), back, list(map(fresh, inputs))

    y, back, inputs = run_now(forward, on_device=True)
    back.inputs, back.on_device = inputs, any_on_device(args)
    return (y if back.on_device or active_scope() else to_host(y)), back


def stop_gradient(tree: Any) -> Any:
    """A copy of `tree` through which no derivative flows."""

    def stop(leaf: Any) -> Any:
        x = as_operand(leaf) if type(leaf) is float else leaf  # which `float(traced)` may have made
        if isinstance(x, Traced) and not x.is_known:
            return in_form(ops.stop_gradient(x.read()), x.form, x.order)
        return copy.copy(x) if isinstance(x, (ArrayLike, np.ndarray)) else x

    return trees.map_leaves(stop, tree)
