"""The transpose of a derivative rule: the rule for the other mode."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from autodiff.engine.activity import active_values, varied_state
from autodiff.engine.reverse import vjp_region
from lowering.passes.dependence import dependents
from tracer import ops
from tracer.base import dtypes
from tracer.base.errors import DifferentiationError
from tracer.ir import Node, Region, Value, build_region, replay

_PRODUCTS = {ops.multiply, ops.strong_multiply, ops.dot_general, ops.convolution}
_QUOTIENTS = {ops.divide, ops.strong_divide}


def transposed(linear: Region, vectors: Sequence[Value]) -> list[Value]:
    """Apply the transpose of a region that is linear in its parameters: its derivative at zero."""
    inputs = [*map(ops.zeros_like, linear.parameters), *map(ops.conjugate, vectors)]
    results = replay(vjp_region(linear, range(len(vectors))), inputs)
    return list(map(ops.conjugate, results[len(vectors) :]))


def transposed_tangent_rule(linear: Region, vectors: Sequence[Value]) -> list[Value]:
    """The same for someone else's rule, without the host calls that it would make, on zeros."""
    if _is_steered(linear):
        return _by_columns(linear, vectors)
    return replay(build_region([], lambda: transposed(linear, vectors)).only_for_results(), [])


def transposed_adjoint_rule(linear: Region, vectors: Sequence[Value]) -> list[Value]:
    """The same for a `back`, whose seeds may pass through the host."""
    if not any(inner.op is ops.host_call for inner in linear.walk()):
        return (_by_columns if _is_steered(linear) else transposed)(linear, vectors)
    try:
        return transposed_tangent_rule(linear, vectors)
    except DifferentiationError:
        return _by_columns(linear, vectors)


def _is_steered(linear: Region) -> bool:
    """Whether it is linear only as a whole, as an iterative solver is. At zero that takes no step,
    so its derivative there says nothing."""
    return _has_steered_op(linear, linear.parameters, dependents(linear, linear.parameters))


def _has_steered_op(region: Region, variables: Collection[Value], seeded: set[Value]) -> bool:
    """Whether a derivative passes an op whose slope the `seeded` values choose."""
    active = active_values(region, variables, region.results)
    for node in region.nodes:
        if active.isdisjoint(node.results) or node.op is ops.custom_adjoint:
            continue
        if any(seeded.issuperset(values) for values in _steering(node)):
            return True
        given = active.intersection(node.inputs)
        for inner in node.regions:
            own = inner.parameters
            if node.op is ops.loop:
                own = tuple(own[i] for i in varied_state(node, given))
            if _has_steered_op(inner, [*given, *own], seeded):
                return True
    return False


def _steering(node: Node) -> list[Sequence[Value]]:
    """Groups of values. The node is not linear if all of one group depend on the seeds."""
    if node.op in _PRODUCTS:
        return [node.operands]
    if node.op in _QUOTIENTS:
        return [node.operands[1:]]
    if node.op is ops.loop:
        return [node.operands[:1], node.regions[0].results[:1]]
    return [[x] for x in node.operands if not (dtypes.is_inexact(x.dtype) or _tests_finiteness(x))]


def _tests_finiteness(x: Value) -> bool:
    """Such a condition is the same for zero as for any other number."""
    match x.producer:
        case Node(ops.is_finite):
            return True
        case Node(ops.compare, [a, b]):
            return a is b or ops.uniform_element(b) in (np.inf, -np.inf)
    return False


def _by_columns(linear: Region, vectors: Sequence[Value]) -> list[Value]:
    """For a region that can only be run: once for each element of a seed."""

    def pairings(seed: Value, unit: complex) -> Value:
        def step(i: Value, found: Value) -> list[Value]:
            is_own = ops.equal(
                ops.iota(shape=(seed.size,), dtype=i.dtype, iota_dimension=0),
                ops.broadcast_to(i, (seed.size,)),
            )
            basis = ops.select(is_own, ops.full((seed.size,), unit, seed.dtype), 0)
            seeds = [
                ops.reshaped(basis, x.shape) if x is seed else ops.zeros_like(x)
                for x in linear.parameters
            ]
            terms = map(ops.strong_multiply, replay(linear, seeds), vectors)
            sums = [ops.reduce_sum(x, dimensions=tuple(range(x.ndim))) for x in terms]
            reals = [ops.cast(ops.real(x) if x.kind == "c" else x, found.dtype) for x in sums]
            return [ops.with_item(found, i, sum(reals[1:], reals[0]))]

        empty = ops.full((seed.size,), 0, np.zeros((), seed.dtype).real.dtype)
        (found,) = (
            ops.repeat(ops.integer(seed.size), [empty], step, seed.size) if seed.size else [empty]
        )
        return ops.reshaped(found, seed.shape)

    return [
        ops.make_complex(pairings(x, 1), pairings(x, -1j)) if x.kind == "c" else pairings(x, 1)
        for x in linear.parameters
    ]
