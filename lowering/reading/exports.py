"""A `jax.export.Exported` as a region with its own signature and its own derivative."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lowering.passes.optimiser import Optimiser
from lowering.reading.composites import ruled
from lowering.runtime.cache import Table
from lowering.xla import exported
from lowering.xla.syntax import Specialisation
from tracer import ops
from tracer.base import dtypes
from tracer.base.errors import ModuleError
from tracer.ir import Builder, Region, Shape, Tensor, Value, replay

Read = Callable[[bytes, Specialisation | None], Region]

_regions: Table[Region] = Table(32)


def _cached(build: Callable[..., Region], *arguments: Any) -> Region:
    if (region := _regions.get(key := (build, *arguments))) is None:
        _regions.put(key, region := build(*arguments))
    return region


def _types(
    parameters: Sequence[exported.Parameter], shapes: Sequence[Shape] | None
) -> list[Tensor]:
    if not any(None in x.shape for x in parameters):
        return [Tensor(*x) for x in parameters]  # type: ignore[arg-type]
    wanted = ", ".join(str(x.shape).replace("None", "?") for x in parameters)
    if shapes is None or len(shapes) != len(parameters):
        cause = f"the module takes {len(parameters)} inputs with the dynamic shapes {wanted}."
        raise ModuleError.at_line(cause, "Give the shape of each, as `shapes` or `--shapes`.")
    for i, ((pattern, _), shape) in enumerate(zip(parameters, shapes, strict=True)):
        sizes = zip(pattern, shape, strict=False)
        if len(pattern) != len(shape) or any(a not in (None, b) for a, b in sizes):
            cause = f"input {i} has the shape {shape}, but the module's shapes are {wanted}."
            raise ModuleError.at_line(cause, "")
    return [Tensor(shape, x.dtype) for x, shape in zip(parameters, shapes, strict=True)]


def _with_all_arguments(
    main: Region, types: tuple[Tensor, ...], kept: tuple[int, ...], platform: int | None
) -> Region:
    """JAX drops unused arguments, and may add a platform index."""

    def body(*arguments: Value) -> Sequence[Value]:
        choice = [] if platform is None else [ops.constant(platform, main.parameters[0].dtype)]
        return replay(main, [*choice, *(arguments[i] for i in kept)])

    return Optimiser().build(types, body)


def _floats(values: Sequence[Value]) -> list[int]:
    return [i for i, x in enumerate(values) if dtypes.is_inexact(x.dtype)]


def _with_rule(primal: Region, vjp: Region | str) -> Region:
    """`vjp` is the exported one, or why that cannot be read."""
    inputs, outputs = _floats(primal.parameters), _floats(primal.results)

    def back(arguments: Sequence[Value], *given: Value) -> list[Value]:
        assert isinstance(vjp, Region)
        seeds = dict(zip(outputs, map(ops.conjugate, given), strict=False))
        types = enumerate(vjp.parameter_types[len(arguments) :])
        cotangents = [seeds[i] if i in seeds else ops.full(t.shape, 0, t.dtype) for i, t in types]
        results = replay(vjp, [*arguments, *cotangents])
        return [ops.conjugate(results[i]) for i in inputs]

    def body(*arguments: Value) -> Sequence[Value]:
        results, variables = replay(primal, arguments), [arguments[i] for i in inputs]
        floats: Sequence[Value] = [results[i] for i in outputs]
        if isinstance(vjp, Region):
            floats = ruled(floats, variables, functools.partial(back, arguments))
        else:
            floats = [ops.no_rule(y, *variables, what=vjp) for y in floats]
        found = dict(zip(outputs, floats, strict=True))
        return [found.get(i, y) for i, y in enumerate(results)]

    return Builder().build(primal.parameter_types, body)


def region_of_export(module: Any, read: Read, shapes: Sequence[Shape] | None, order: int) -> Region:
    """Its derivatives up to that `order` go by its VJP, as far as it has one."""
    parameters, kept, platform = exported.signature(module)
    types = tuple(_types(parameters, shapes))
    own = (*[()] * (platform is not None), *(types[i].shape for i in kept))
    main = read(module.mlir_module_serialized, Specialisation(own, platform))
    primal = _cached(_with_all_arguments, main, types, kept, platform)
    if not (order and _floats(primal.parameters) and _floats(primal.results)):
        return primal
    ranks = zip(primal.results, exported.result_ranks(module), strict=True)
    given = [*(x.shape for x in types), *(y.shape[:rank] for y, rank in ranks)]
    try:
        with Builder():  # outside our trace, NumPy is itself again in the user's rules
            vjp = exported.vjp_of(module)
        rule: Region | str | None = vjp and region_of_export(vjp, read, given, order - 1)
    except ModuleError as error:
        rule = f"an export with an unreadable VJP ({error})"
    return _cached(_with_rule, primal, rule) if rule else primal
