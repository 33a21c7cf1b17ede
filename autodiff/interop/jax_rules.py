"""Read the composites in which `lowering/xla/marking.py` hands over JAX's own rules."""

from __future__ import annotations

from collections.abc import Sequence

from autodiff.engine.reverse import transposed, with_gradients
from lowering.reading.composites import composites, ruled
from lowering.reading.reader import Use
from tracer import ops
from tracer.ir import Value, build_region


@composites("ad.custom_tangent")
def custom_tangent(use: Use, *operands: Value, count: int, variables: int) -> Sequence[Value]:
    """It takes `(tangents, results, arguments, captures)`, and gives results and their tangents."""
    results, rest = operands[variables : variables + count], operands[variables + count :]
    arguments, rule = rest[:variables], use.operation.attrs["decomposition"]

    def back(*inputs: Value) -> list[Value]:
        seeds, types = inputs[:count], [x.type for x in arguments]
        linear = build_region(
            types, lambda *ts: use.call(rule, [*ts, *inputs[count:], *rest])[count:]
        )
        return list(map(ops.conjugate, transposed(linear, list(map(ops.conjugate, seeds)))))

    return [*ruled(results, arguments, back), *map(ops.zeros_like, results)]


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
