"""Composites. One that names an op of ours is read as that op, any other as its decomposition."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lowering.reading.reader import Readings, Use, reads
from lowering.writing.exporting import VERSION, op_of_composite
from tracer import ops
from tracer.ir import Op, Value, build_region

composites = Readings()


@reads("stablehlo.composite")
def composite(
    use: Use,
    *operands: Value,
    name: str,
    decomposition: str,
    composite_attributes: dict[str, Any] | None = None,
    version: int = 0,
) -> Any:
    attrs = {key: _plain(x) for key, x in (composite_attributes or {}).items()}
    if name in composites:
        return composites.apply(name, use, operands, attrs)
    if version == VERSION and (op := op_of_composite(name)):
        return op.emit(*operands, **attrs)
    if name.startswith("chlo.") and name in reads and name != "chlo.scan":  # as JAX serialises it
        return reads.apply(name, use, operands, attrs)
    return use.call(decomposition, operands)


def _plain(attribute: Any) -> Any:
    return attribute.item() if isinstance(attribute, np.ndarray) else attribute


@composites("ad.custom_adjoint")
def custom_adjoint(use: Use, *operands: Value, count: int) -> Sequence[Value]:
    """Read a composite from `(seeds, results, arguments, captures)` to results and gradients.

    The gradients are there only to carry the rule. Nothing reads them, so XLA drops them.
    """
    results, rest = operands[count : 2 * count], operands[2 * count :]
    arguments = rest[: len(use.types) - count]

    def back(*inputs: Value) -> Sequence[Value]:
        return use.call(use.operation.attrs["decomposition"], [*inputs, *rest])[count:]

    # In a manual region the rule is for one device's seeds, even if all have the same results.
    own = list(map(use.frame.devices.private, results))
    return [*ruled(own, arguments, back), *map(ops.zeros_like, arguments)]


def ruled(
    results: Sequence[Value], arguments: Sequence[Value], back: Callable[..., Sequence[Value]]
) -> Sequence[Value]:
    """`results`, as a function of `arguments` with the custom VJP `back(*seeds, *results)`."""
    rule = build_region([y.type for y in results] * 2, back)
    stopped = map(ops.stop_gradient, results)
    return ops.custom_adjoint.emit(*stopped, *arguments, regions=(rule,), count=len(results))


@composites("ad.no_rule")
def no_rule(use: Use, *operands: Value, what: str) -> list[Value]:
    count = len(use.types)
    return [ops.no_rule(y, *operands[count:], what=what) for y in operands[:count]]


composites("ad.bitcast_convert")(lambda use, x: ops.bitcast(x, dtype=use.type.dtype))


def _product(op: Op, use: Use, *operands: Value, dot_dimension_numbers: Sequence[Any]) -> Value:
    groups = (tuple(int(axis) for axis in group) for group in dot_dimension_numbers)
    return op(*operands, dot_dimension_numbers=ops.DotDimensions(*groups))


for _op in (ops.masked_dot, ops.strong_dot):
    composites(_op.name)(functools.partial(_product, _op))
