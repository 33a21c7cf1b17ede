"""The user's own rule."""

from __future__ import annotations

from typing import Any

from autodiff.adjoints import Adjoints
from autodiff.rules.registry import general
from tracer import ops
from tracer.ir import replay


@general(ops.custom_adjoint)
def call_back(adjoints: Adjoints, *values: Any, count: int) -> None:
    seeds, results, (*arguments, back) = (
        values[:count],
        values[count : 2 * count],
        values[3 * count :],
    )
    given = [
        ops.zeros_like(y) if d is None else ops.conjugate(d)
        for d, y in zip(seeds, results, strict=True)
    ]
    for x, gradient in zip(arguments, replay(back, [*given, *results]), strict=True):
        adjoints.add(x, ops.conjugate(gradient))
