"""Jacobians and Hessians, each as one batched sweep, and their products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from autodiff.api.arguments import Function, Variables
from autodiff.api.regions import require_derivatives_kept, trace_body, trace_function
from autodiff.api.zygote import grad, pushed
from autodiff.engine.forward import with_tangents
from autodiff.engine.reverse import with_gradients
from lowering.passes.batching import mapped
from lowering.runtime.staging import run_transform
from tracer import ops
from tracer.arrays.base import PYTHON_NUMBERS, PythonKind
from tracer.arrays.conversion import as_value, python_kind_of
from tracer.arrays.labels import unlabelled
from tracer.arrays.layout import C_ORDER
from tracer.arrays.result_tree import Slot
from tracer.arrays.traced import array_or_scalar, fresh
from tracer.base import dtypes
from tracer.base.errors import TracingTypeError
from tracer.base.source import definition_line
from tracer.frontend.interception import run_traced
from tracer.ir import Region, Value

SWEEP_BYTES = 2**30
"""A Jacobian whose batched intermediates would take more than this is computed in chunks."""
_LIVE_INTERMEDIATES = 4  # a guess at how many of the largest are alive at once
_MOST_CHUNKS = 64  # each is a copy of the program


def _chunk_length(body: Region, count: int) -> int:
    nodes = (inner for node in body.nodes for inner in node.walk())
    values = itertools.chain(body.parameters, *(node.results for node in nodes))
    largest = max(value.nbytes for value in values)
    fitting = SWEEP_BYTES // max(_LIVE_INTERMEDIATES * largest, 1)
    return max(fitting, math.ceil(count / _MOST_CHUNKS), 1)


def _unit_vectors(like: Value, count: int, first: int) -> Value:
    grid = (count, like.size)
    is_one = ops.equal(ops.positions(grid, 0) + first, ops.positions(grid, 1))
    return ops.reshaped(ops.cast(is_one, like.dtype), (count, *like.shape))


def _over_basis(
    sweep: Callable[..., Sequence[Value]], like: Sequence[Value], body: Region
) -> list[Value]:
    """`sweep` of each unit vector in the space of `like`, stacked."""
    offsets = list(itertools.accumulate((x.size for x in like), initial=0))
    count = offsets.pop()
    chunks: list[list[Value]] = []
    length = _chunk_length(body, count)
    for start in range(0, max(count, 1), length):
        size = min(length, count - start)
        units = [
            _unit_vectors(x, size, start - offset) for x, offset in zip(like, offsets, strict=True)
        ]
        if chunks:  # one after the other, or their intermediates would all be alive at once
            ops.require_repeatable(body.nodes, "each chunk of this Jacobian")
            guarded = ops.barrier.emit(*units, *chunks[-1])
            units, chunks[-1] = list(guarded[: len(units)]), list(guarded[len(units) :])
        chunks.append(list(mapped(sweep, *units)))
    return [ops.concatenate(*parts, dimension=0) for parts in zip(*chunks, strict=True)]


def _jacobians(f: Function, body: Region, variables: Sequence[Value]) -> list[Value]:
    (y,) = body.results
    has_complex_input = any(x.kind == "c" for x in variables)
    if y.kind == "c" and has_complex_input:
        raise TracingTypeError.at_line(
            "a complex function of complex numbers has no one Jacobian.",
            "Return `np.stack([y.real, y.imag])`, or take both parts as real arguments.",
            definition_line(f),
        )
    if y.kind == "c" or (sum(x.size for x in variables) <= y.size and not has_complex_input):
        (columns,) = _over_basis(lambda *ts: with_tangents(body, variables, ts)[1], variables, body)
        edges = itertools.pairwise(itertools.accumulate((x.size for x in variables), initial=0))
        blocks = [ops.moved_axis(ops.slice_axis(columns, 0, *ends), 0, -1) for ends in edges]
    else:
        blocks = _over_basis(lambda seed: with_gradients(body, variables, {0: seed})[1], [y], body)
    return [
        ops.cast(
            ops.reshaped(block, y.shape + x.shape),
            dtypes.with_imaginary_part(x.dtype) if y.kind == "c" else x.dtype,
        )
        for block, x in zip(blocks, variables, strict=True)
    ]


def jacobian(f: Function, *args: Any) -> tuple[Any, ...]:
    """For each argument, its tree with leaves of shape `f(*args).shape + leaf.shape`."""

    def one_array(*arguments: Any) -> Any:
        y = unlabelled(run_traced(f, *arguments))
        if type(y) not in PYTHON_NUMBERS and not python_kind_of(y):
            raise TracingTypeError.at_line(
                f"`jacobian` needs one array as the result, not a `{type(y).__name__}`.",
                "Join the results with `np.stack` or `np.concatenate`.",
                definition_line(f),
            )
        return fresh(as_value(y))

    def run(*given: Any) -> Any:
        variables = Variables(given)
        body, _ = trace_body(one_array, variables)
        require_derivatives_kept(body.results)

        def wrap(block: Value, slot: Slot) -> Any:
            return (
                fresh(block)
                if slot.python_kind is PythonKind.ARRAY
                else array_or_scalar(block, C_ORDER[block.ndim])
            )

        return variables.result_tree().unpack(_jacobians(f, body, variables.values), wrap)

    result: tuple[Any, ...] = run_transform(run, f, args)
    return result


def hessian(f: Function, x: Any) -> Any:
    """The second derivatives of the real scalar `f(x)`, of shape `x.shape + x.shape`."""
    if type(x) is not int and not python_kind_of(x):
        raise TracingTypeError.at_line(
            f"`hessian` takes one array or float, not a `{type(x).__name__}`.",
            "Join the parameters into one array, or use `hvp`, which takes trees.",
        )
    return jacobian(grad(f), x)[0]


def hvp(f: Function, x: Any, v: Any) -> Any:
    """The Hessian of `f` at `x` times `v`, without forming it. `x` and `v` may be trees."""

    def run(x: Any, v: Any) -> Any:
        variables = Variables((x,))
        body, results = trace_function(grad(f), variables)
        return pushed(body, results, variables.values, variables.result_tree(), (v,))

    return run_transform(run, f, (x, v))
