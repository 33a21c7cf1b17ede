"""Read the composites in which `lowering/xla/marking.py` hands over JAX's own rules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from autodiff.engine.activity import active_values
from autodiff.engine.reverse import with_gradients
from autodiff.engine.transposing import transposed_tangent_rule
from lowering.reading.composites import composites, ruled
from lowering.reading.reader import Use
from tracer import ops
from tracer.base.errors import DifferentiationError
from tracer.ir import Region, Value, build_region, replay


def _independent_parts(linear: Region) -> list[tuple[set[int], set[int]]]:
    """The places of its results and of its parameters, in groups that do not depend on each other.

    One rule for all would make each result depend on every argument, and so ask for derivatives
    that JAX never takes.
    """
    parts: list[tuple[set[int], set[int]]] = []
    for place, y in enumerate(linear.results):
        active = active_values(linear, linear.parameters, [y])
        outputs, inputs = {place}, {i for i, t in enumerate(linear.parameters) if t in active}
        for part in [part for part in parts if part[1] & inputs]:
            parts.remove(part)
            outputs, inputs = outputs | part[0], inputs | part[1]
        parts.append((outputs, inputs))
    return parts


def _with_transposed_rule(
    results: Sequence[Value], arguments: Sequence[Value], tangents_of: Callable[..., list[Value]]
) -> Sequence[Value]:
    def back(*inputs: Value) -> list[Value]:
        linear = build_region([x.type for x in arguments], tangents_of)
        seeds = list(map(ops.conjugate, inputs[: len(results)]))
        return list(map(ops.conjugate, transposed_tangent_rule(linear, seeds)))

    try:
        return ruled(results, arguments, back) if arguments else [*map(ops.stop_gradient, results)]
    except DifferentiationError as error:  # which matters only if this derivative is needed
        what = f"a JAX function whose tangent rule cannot be transposed ({error.cause[:-1]})"
        return [ops.no_rule(ops.stop_gradient(y), *arguments, what=what) for y in results]


@composites("ad.custom_tangent")
def custom_tangent(use: Use, *operands: Value, count: int, variables: int) -> Sequence[Value]:
    """It takes `(tangents, results, arguments, captures)`, and gives results and their tangents."""
    results, rest = operands[variables : variables + count], operands[variables + count :]
    arguments, rule = rest[:variables], use.operation.attrs["decomposition"]
    linear = build_region(
        [x.type for x in arguments], lambda *ts: use.call(rule, [*ts, *results, *rest])[count:]
    ).only_for_results()

    def part(outputs: list[int], inputs: list[int], *tangents: Value) -> list[Value]:
        given = dict(zip(inputs, tangents, strict=True))
        own = Region(linear.parameters, linear.nodes, [linear.results[i] for i in outputs])
        filled = [given[i] if i in given else ops.zeros_like(x) for i, x in enumerate(arguments)]
        return replay(own.only_for_results(), filled)

    found: dict[int, Value] = {}
    for outputs, inputs in (map(sorted, places) for places in _independent_parts(linear)):
        ys, xs = [results[i] for i in outputs], [arguments[i] for i in inputs]
        tangents_of = functools.partial(part, outputs, inputs)
        found.update(zip(outputs, _with_transposed_rule(ys, xs, tangents_of), strict=True))
    return [*(found[i] for i in range(count)), *map(ops.zeros_like, results)]


@composites("ad.pullback")
def pullback(use: Use, *operands: Value, count: int) -> Sequence[Value]:
    """It takes `(variables, seeds, captures)`, and gives their gradients and `count` results."""
    split, function = len(use.types) - count, use.operation.attrs["decomposition"]
    variables, rest = operands[:split], operands[split:]
    body = build_region(
        [x.type for x in variables], lambda *xs: use.call(function, [*xs, *rest])[split:]
    )
    results, gradients = with_gradients(body, variables, dict(enumerate(rest[:count])))
    return [*gradients, *results]
