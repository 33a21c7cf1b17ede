"""The adjoint of a branch. One that is not taken does not run, and so adds exactly zero."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.loops.steps import Step
from autodiff.engine.rules.registry import RULES, Rule
from autodiff.engine.sweeps import instead_of
from tracer import ops
from tracer.ir import Node, Value, build_region, replay


def _reverse(adjoints: Adjoints, node: Node, seeds: Sequence[Value | None]) -> None:
    count = len(node.results)
    outer = list(filter(adjoints.wants, dict.fromkeys(node.inputs)))
    given = {i: d for i, d in enumerate(seeds) if d is not None}
    steps = [Step(node, branch, (), list(given), outer) for branch in node.regions]
    # Save residuals in the forward branch. The adjoint of `a[i] ** 2` needs that element, and if it
    # read `a` again, a loop around the branch would have to tape all of `a`.
    cuts = [(s.cheapest_to_keep(s.captures, counts_time=False), s.captures) for s in steps]
    own = [[x for x in cut if x not in captures] for cut, captures in cuts]
    kept = [x for values in own for x in values]

    def recording(step: Step, mine: list[Value]) -> list[Value]:
        results = replay(step.keeping(mine), [])
        found = dict(zip(mine, results[count:], strict=True))
        return [
            *results[:count],
            *(found[x] if x in found else ops.zeros_like(x) for x in kept),
        ]

    def record() -> Sequence[Value]:
        bodies = (functools.partial(recording, *pair) for pair in zip(steps, own, strict=True))
        return ops.case.emit(*node.operands, regions=tuple(build_region([], b) for b in bodies))

    known = dict(zip(kept, instead_of(node, record)[count:] if kept else (), strict=True))
    sums = [*given.values(), *map(adjoints.take_total, outer)]
    branches = tuple(build_region([], functools.partial(s.backwards, known, sums)) for s in steps)
    for x, d in zip(outer, ops.case.emit(*node.operands, regions=branches), strict=True):
        adjoints.add(x, d)


RULES[ops.case] = Rule(_reverse)
