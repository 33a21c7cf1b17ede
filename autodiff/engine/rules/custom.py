"""The user's own rule."""

from __future__ import annotations

from typing import Any

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules.registry import general, missing_rule
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Value, current, replay


@general(ops.custom_adjoint)
def call_back(adjoints: Adjoints, *values: Any, count: int) -> None:
    seeds = values[:count]
    results = values[count : 2 * count]
    *arguments, back = values[3 * count :]
    given = [
        ops.zeros_like(y) if d is None else ops.conjugate(d)
        for d, y in zip(seeds, results, strict=True)
    ]
    for x, gradient in zip(arguments, replay(back, [*given, *results]), strict=True):
        adjoints.add(x, ops.conjugate(gradient))


@general(ops.host_call, ops.host_function)
def refuse_host_call(*_: Any, types: Any) -> None:
    raise missing_rule("`host_call`", current().origin.source)


@general(ops.no_rule)
def refuse(
    adjoints: Adjoints, d: Value, y: Value, value: Value, *sources: Value, what: str
) -> None:
    if any(adjoints.wants(x) and dtypes.is_inexact(x.dtype) for x in sources):
        raise missing_rule(what, current().origin.source)
    adjoints.add(value, d)
