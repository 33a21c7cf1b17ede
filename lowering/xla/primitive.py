"""A program of ours as an operation of JAX's. JAX's transforms ask us for its derivatives."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from lowering.xla.runtime import call_module
from tracer.base.dtypes import INEXACT, DType
from tracer.ir import Tensor


class Callee(Protocol):
    @property
    def result_types(self) -> Sequence[Tensor]: ...

    def text(self, platform: str) -> str: ...

    def tangent(self, varied: tuple[int, ...]) -> Callee:
        """From the inputs and a tangent for each `varied` one, to one for each float result."""

    def transposed(self, linear: tuple[int, ...]) -> Callee:
        """From the other inputs and an adjoint for each float result, to those of the `linear`."""

    def batched(self, size: int, stacked: tuple[int, ...]) -> Callee:
        """With a leading axis on the `stacked` inputs and on all results."""


@functools.cache
def _primitive() -> Any:
    """Made on first use: JAX's tables of rules are unstable, and only `to_jax` needs them."""
    primitive: Any = core.Primitive("stablehlo_autodiff_call")
    primitive.multiple_results = True
    primitive.def_abstract_eval(
        lambda *_, callee: [jax.core.ShapedArray(*type) for type in callee.result_types]
    )
    primitive.def_impl(_run_alone)
    for platform in ("cpu", "cuda", "rocm", "tpu"):
        mlir.register_lowering(primitive, functools.partial(_lower, platform), platform=platform)
    ad.primitive_jvps[primitive] = _forward
    ad.primitive_transposes[primitive] = _transpose
    batching.primitive_batchers[primitive] = _batch
    return primitive


def call(callee: Callee, inputs: Sequence[Any]) -> list[Any]:
    return list(_primitive().bind(*inputs, callee=callee))


_jitted_call = jax.jit(call, static_argnums=0)


def _run_alone(*inputs: Any, callee: Callee) -> Any:
    with jax.disable_jit(False):  # or the call would come straight back here
        return _jitted_call(callee, inputs)


def _lower(platform: str, context: Any, *operands: Any, callee: Callee) -> Any:
    return call_module(context, callee.text(platform), operands)


def _forward(inputs: Sequence[Any], tangents: Sequence[Any], *, callee: Callee) -> Any:
    results = call(callee, inputs)
    varied = tuple(
        i for i, t in enumerate(tangents) if type(t) is not ad.Zero and t.dtype != jax.dtypes.float0
    )
    zeros = [ad.Zero(jax.typeof(y).to_tangent_aval()) for y in results]
    if not varied:
        return results, zeros
    found = iter(call(callee.tangent(varied), [*inputs, *(tangents[i] for i in varied)]))
    pairs = zip(callee.result_types, zeros, strict=True)
    return results, [next(found) if type.kind in INEXACT else zero for type, zero in pairs]


def _transpose(seeds: Sequence[Any], *inputs: Any, callee: Callee) -> list[Any]:
    linear = tuple(i for i, x in enumerate(inputs) if ad.is_undefined_primal(x))
    known = [x for i, x in enumerate(inputs) if i not in linear]
    given = [
        ad.instantiate_zeros(d)
        for d, t in zip(seeds, callee.result_types, strict=True)
        if t.kind in INEXACT
    ]
    found = dict(zip(linear, call(callee.transposed(linear), [*known, *given]), strict=True))
    return [found.get(i) for i in range(len(inputs))]


def _batch(inputs: Sequence[Any], axes: Sequence[int | None], *, callee: Callee) -> Any:
    stacked = tuple(i for i, axis in enumerate(axes) if axis is not None)
    moved = [
        x if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(inputs, axes, strict=True)
    ]
    results = call(callee.batched(len(moved[stacked[0]]), stacked), moved)
    return results, [0] * len(results)


def is_array(x: Any) -> bool:
    """Also for one of JAX's tracers."""
    if isinstance(x, jax.Array):
        return not jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended)
    return isinstance(x, (np.ndarray, np.generic, float, complex))


def as_jax_array(x: Any) -> tuple[Any, bool]:
    """`x` as JAX takes it, and whether it gives way in promotion as a Python number does."""
    array = jnp.asarray(x)
    return array, bool(jax.typeof(array).weak_type)


def canonical(dtype: DType) -> DType:
    """Narrowed, unless JAX works in 64 bits just now."""
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))
