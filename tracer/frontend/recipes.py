"""Run the implementation of a common function once for each outline of its arguments.

Promotion, broadcasting and type rules cost far more than the few nodes that they lead to. So such a
call is first traced on placeholders, in a trace of its own, and each real one copies those nodes.
Whatever is in doubt, and every error, is left to the usual route.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import asarray

from tracer.arrays.base import PythonKind
from tracer.arrays.buffer import Buffer
from tracer.arrays.conversion import literal
from tracer.arrays.layout import Order
from tracer.arrays.traced import Traced, TracedArray, TracedScalar, on_buffer
from tracer.base import dtypes, precision
from tracer.base.errors import TracingError, refusals_ignored
from tracer.base.settings import DEFAULTS, using
from tracer.frontend import outlines
from tracer.frontend.kernels import KERNELS
from tracer.frontend.outlines import NotPlain, Outline
from tracer.frontend.registry import Function
from tracer.ir import Constant, Recipe, Tensor, Value, evaluate
from tracer.recording.log import Log
from tracer.recording.trace import Scope, Trace, current_scope

OPERAND_COUNTS: dict[Function, int] = {
    **{ufunc: ufunc.nin for ufunc in KERNELS if ufunc.nout == 1},
    **dict.fromkeys((np.sum, np.prod, np.mean, np.var, np.std, np.cumsum, np.linalg.norm), 1),
    **dict.fromkeys((np.max, np.min, np.amax, np.amin, np.any, np.all), 1),
    **dict.fromkeys((np.array, np.concatenate, np.stack, np.hstack, np.vstack), 1),
    **dict.fromkeys((np.matmul, np.dot, np.inner, np.outer), 2),
    **dict.fromkeys((np.where, np.clip), 3),
}
"""How many first arguments are arrays or numbers; the others are options.

These functions give a new array, and do nothing with a Python number but make a constant of it.
"""

_FIRST_PROBE = 101
"""Numbers from here on stand for the real ones, to find their constants. No kernel has these."""

Route = Callable[[Function, tuple[Any, ...], dict[str, Any]], Any]
Reader = Callable[[Any], Value]


class _Call(NamedTuple):
    readers: list[Reader | None]
    """For each leaf of the operands, what gives the recipe's input."""
    recipe: Recipe
    cls: type[Traced]
    tensor: Tensor
    python_kind: PythonKind
    order: Order


def call(
    scope: Scope, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], route: Route
) -> Traced | None:
    """The result of one of those functions, or None if `route` must make the call."""
    count = OPERAND_COUNTS[function]
    leaves: list[Any] = []
    options: Any = ()
    if (target := _target_of(function, kwargs) if kwargs else None) is not None:
        kwargs = {}
    try:
        operands = outlines.of_operands(args[:count], leaves)
        if kwargs or len(args) > count:
            options = tuple(kwargs), *map(outlines.of_option, (*args[count:], *kwargs.values()))
    except NotPlain:
        return None
    escapes = scope.trace.escapes
    if escapes and any(escapes.origin(x) is not None for x in leaves):
        return None
    if (known := _traced_once(route, function, operands, options)) is None:
        return None
    origin = scope.locate(2)
    # The one option that these functions read. Under it, a product looks at earlier nodes.
    if not precision.is_default(origin.settings.config.dot_general_algorithm):
        return None
    readers, recipe, cls, tensor, python_kind, order = known
    if target is not None and target.type != tensor:
        return None
    inputs = [read(x) for read, x in zip(readers, leaves) if read]  # noqa: B905
    value = recipe.emit(scope, origin, inputs)
    if target is None:
        return cls(Buffer(value, order), tensor, python_kind)
    target.write(value)
    return target


def _target_of(function: Function, kwargs: dict[str, Any]) -> Traced | None:
    """The array that takes the result, as in `a += b`, if the call has no other option."""
    out = kwargs.get("out") if len(kwargs) == 1 and type(function) is np.ufunc else None
    target = out[0] if type(out) is tuple and [*map(type, out)] == [TracedArray] else None
    return None if target is None or target.buffer.is_integral_if is not None else target


def _read_known(x: Any) -> Value:
    if issubclass(type(x), Traced):
        return x.read()  # type: ignore[no-any-return]
    return current_scope().trace.inputs.capture(asarray(x))


def _read_buffer(x: Traced) -> Value:
    return x.buffer.read()


class _Placeholders:
    """Arguments with given outlines, in the current trace."""

    def __init__(self) -> None:
        self._leaves: list[Any] = []
        self._readers: list[Reader | None] = []

    def of(self, outline: Outline) -> Any:
        cls, *details = outline
        if cls in (list, tuple):
            return cls(map(self.of, details[0]))
        reader: Reader | None = None
        if details:
            (shape, dtype), python_kind, order, steps = details
            buffer = Buffer(current_scope().parameter(Tensor(shape, dtype)), order)
            x: Any = on_buffer(buffer, buffer.type, python_kind)
            for step in steps:
                x = x.through(step, tuple(shape[axis] for axis in step.permutation))
            reader = _read_known if cls is np.ndarray else _read_buffer if steps else Traced.read
        else:
            x = cls(_FIRST_PROBE + len(self._leaves)) if cls in (int, float) else None
        self._leaves.append(x)
        self._readers.append(reader)
        return x

    @property
    def are_ordinary(self) -> bool:
        """Calls with only known contents are NumPy's, and an empty array may cause a warning."""
        arrays = [x for x in self._leaves if isinstance(x, Traced)]
        is_traced = Traced.read in self._readers or _read_buffer in self._readers
        return is_traced and all(x.size for x in arrays)

    def call_giving(self, result: Any, trace: Trace) -> _Call | None:
        """What the call has done with them, unless it has done more than to emit plain nodes."""
        arrays = [x for x in self._leaves if isinstance(x, Traced)]
        if type(result) not in (TracedArray, TracedScalar) or result.steps or result.is_known:
            return None
        if any(x.buffer is result.buffer or x.buffer.has_possible_aliases for x in arrays):
            return None
        if trace.inputs.arrays or trace.values.requests:
            return None
        if any(node.regions or node.has_effects for node in trace.nodes):
            return None
        constants = {x for node in trace.nodes for x in node.operands if isinstance(x, Constant)}
        inputs, readers = [], list(self._readers)
        for i, x in enumerate(self._leaves):
            if isinstance(x, Traced):
                inputs.append(x.buffer.read())
            elif x is not None:
                found = [constant for constant in constants if constant.array.tolist() == x]
                # Whether a number fits a short integer type decides how NumPy treats it.
                if len(found) != 1 or not (found[0].kind in "fc" or found[0].dtype == dtypes.int64):
                    return None
                inputs.append(found[0])
                readers[i] = functools.partial(literal, dtype=found[0].dtype)
        recipe = Recipe(inputs, trace.nodes, result.read())
        order = result.buffer.order
        return _Call(readers, recipe, type(result), result.type, result.python_kind, order)


@functools.lru_cache(maxsize=8192)
def _traced_once(route: Route, function: Function, operands: Any, options: Any) -> _Call | None:
    names, *typed = options or [()]
    values, count = [x for _, x in typed], len(typed) - len(names)
    trace = Trace(Log(warns=False), lambda f: f, evaluate)
    with trace, using(DEFAULTS), refusals_ignored():
        placeholders = _Placeholders()
        args = *map(placeholders.of, operands), *values[:count]
        if not placeholders.are_ordinary:
            return None
        try:
            result = route(function, args, dict(zip(names, values[count:], strict=True)))
        except (ArithmeticError, LookupError, TypeError, ValueError, TracingError):
            return None
        return placeholders.call_giving(result, trace)
