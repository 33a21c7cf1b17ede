"""Reverse mode: from a region to its adjoint region."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from autodiff.engine.activity import active_values
from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules import rule_for
from autodiff.engine.sparse import SparseAdjoints
from autodiff.engine.sweeps import Sweep
from tracer import ops
from tracer.base import dtypes
from tracer.ir import (
    Expander,
    Node,
    Region,
    Trait,
    Value,
    checked,
    current,
    op,
    replay,
    require,
)


def pull_back(region: Region, seeds: dict[int, Value], depth: int = 0) -> list[Value]:
    """Emit the gradients of the parameters of `region`, whose own nodes are in scope already.

    Inside the sweep a complex adjoint is the conjugate of the gradient, so that every rule is a
    plain transpose and one table of partials serves real and complex numbers alike.
    """
    outputs = [region.results[i] for i in seeds]
    adjoints = Adjoints(active_values(region, region.parameters, outputs))
    for output, seed in zip(outputs, seeds.values(), strict=True):
        adjoints.add(output, ops.conjugate(seed))
    sweep_back(adjoints, region.nodes, depth)
    return [ops.conjugate(adjoints.total(x)) for x in region.parameters]


def sweep_back(adjoints: Adjoints, nodes: Sequence[Node], depth: int) -> None:
    """Apply the reverse rules of `nodes`, last first, inside `depth` recomputed checkpoints."""
    builder = current()
    outer_origin = builder.origin
    # The eager tape runs each node at once, and so has no use for a branch.
    planned = nodes if isinstance(builder, Sweep) else ()
    sparse = SparseAdjoints(adjoints, planned, depth, lambda body: vjp_region(body, [0], depth))
    by_checkpoint = itertools.groupby(
        reversed(nodes), lambda node: node.origin.settings.checkpoints[depth : depth + 1]
    )
    for checkpoint, backwards in by_checkpoint:
        if checkpoint:
            _recompute(adjoints, list(backwards)[::-1], depth + 1)
            continue
        for node in backwards:
            builder.origin = node.origin
            if any(inner.op.expand for inner in node.walk()):  # only on the eager tape
                _recompute(adjoints, [node], depth)
            elif node in sparse.nodes:
                sparse.reverse(node)
            else:
                _apply_rule(adjoints, node)
    builder.origin = outer_origin


def _apply_rule(adjoints: Adjoints, node: Node) -> None:
    seeds = [adjoints.take(result) for result in node.results]
    if any(seed is not None for seed in seeds):
        if node.regions and node.has_effects:
            ops.require_repeatable([node], "reversing this loop or branch")
        rule_for(node).reverse(adjoints, node, seeds)
        if node.origin.settings.config.debug_nans:
            for x in filter(adjoints.wants, node.operands):
                ops.check_for_nan(adjoints.total(x), node.op.name, "reverse", node.source)


def _recompute(adjoints: Adjoints, nodes: list[Node], depth: int) -> None:
    """Rematerialise `nodes` and sweep back through the copy, so their results need not be kept."""
    taken = ((y, adjoints.take(y)) for node in nodes for y in node.results)
    seeds = {y: ops.conjugate(d) for y, d in taken if d is not None}
    if not seeds:
        return
    block = Region([], nodes, list(seeds)).only_for_results()
    ops.require_repeatable(block.nodes, "a checkpoint")
    # The barrier stops CSE with the first run, and delays this one until the seeds exist. Scalar
    # indices bypass it: a GPU must be able to compute a loop's indices ahead of time.
    inputs = [x for x in block.captures if x.ndim or x.kind in dtypes.INEXACT]
    guarded = ops.barrier.emit(*inputs, *seeds.values())
    copies = dict(zip(inputs, guarded, strict=False))
    variables = list(filter(adjoints.wants, inputs))
    body = Expander(current()).build(
        [x.type for x in variables],
        lambda *xs: replay(block, [], copies | dict(zip(variables, xs, strict=True))),
    )
    operands = [*map(copies.__getitem__, variables), *guarded[len(inputs) :]]
    results = replay(vjp_region(body, range(len(seeds)), depth), operands)
    for x, gradient in zip(variables, results[len(seeds) :], strict=True):
        adjoints.add(x, ops.conjugate(gradient))


def vjp_region(region: Region, seeded: Sequence[int], depth: int = 0) -> Region:
    """A region that also takes a seed for each `seeded` result, and also returns the gradients."""
    with Sweep(current()) as builder:
        builder.adopt(region)
        seeds = {i: builder.parameter(region.results[i].type) for i in seeded}
        adjoint = builder.finish([*region.results, *pull_back(region, seeds, depth)])
    return checked("reverse mode", adjoint, region)


def _expand(*inputs: Any, seeded: tuple[int, ...]) -> list[Value]:
    *operands, body = inputs
    return replay(vjp_region(body, seeded), operands)


@op("ad.reverse", None, Trait.DERIVATIVE, expand=_expand)
def reverse(*inputs: Any, seeded: tuple[int, ...]) -> list[Any]:
    """`vjp_region(body, seeded)`, applied to the operands.

    It stays one node in the trace, so a call whose executable is cached never differentiates.
    The body's captures are treated as constants, which avoids perturbation confusion.
    """
    *operands, body = inputs
    expected = body.parameter_types + [body.results[i].type for i in seeded]
    require(operands == expected, "the body's arguments, then the seeds")
    return [*body.result_types, *body.parameter_types]


def with_gradients(
    body: Region, arguments: Sequence[Value], seeds: dict[int, Value]
) -> tuple[Sequence[Value], Sequence[Value]]:
    """The results of `body`, and the gradients of its arguments."""
    results = reverse.emit(*arguments, *seeds.values(), regions=(body,), seeded=tuple(seeds))
    return results[: len(body.results)], results[len(body.results) :]
