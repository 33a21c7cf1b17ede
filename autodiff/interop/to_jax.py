"""One of our functions inside JAX's transforms."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.api.arguments import Function
from autodiff.api.enzyme import Mode
from autodiff.api.regions import for_later_derivatives
from autodiff.interop.modules import derivative_of
from lowering.passes.batching import mapped
from lowering.passes.batching.transform import stacked_type
from lowering.passes.constants import with_constants_for
from lowering.passes.optimiser import without_checks
from lowering.platforms import portable_text, prepare
from lowering.runtime.cache import Table
from lowering.runtime.calls import record_call
from lowering.runtime.program_key import ProgramKey
from lowering.runtime.signature import Arguments
from lowering.xla import primitive
from tracer import ops
from tracer.base import dtypes, trees
from tracer.base.transformed import result_of
from tracer.ir import Builder, Region, Tensor, Value, replay


class _Callee:
    """A program, and the programs that JAX's transforms have asked for so far."""

    def __init__(
        self, region: Region, primal: tuple[_Callee, tuple[int, ...]] | None = None
    ) -> None:
        self.region = without_checks(region)
        self.result_types = region.result_types
        self._primal = primal
        """For a tangent: of which program, and along which of its inputs."""
        self.text = functools.cache(self._text)
        self.tangent = functools.cache(self._tangent)
        self.transposed = functools.cache(self._transposed)
        self.batched = functools.cache(self._batched)

    def _text(self, platform: str) -> str:
        return prepare(self.region, platform, can_set_options=False).text

    def portable(self) -> _Callee:
        """The same, written so that our reader finds its derivative again."""
        portable = copy.copy(self)
        portable.text = functools.cache(functools.partial(portable_text, self.region))
        return portable

    def _tangent(self, varied: tuple[int, ...]) -> _Callee:
        return _Callee(derivative_of(self.region, varied, Mode.Forward), (self, varied))

    def _transposed(self, linear: tuple[int, ...]) -> _Callee:
        parameters = self.region.parameters
        known = [x for i, x in enumerate(parameters) if i not in linear]
        if self._primal and len(known) == len(self._primal[0].region.parameters) == linear[0]:
            reverse = derivative_of(self._primal[0].region, self._primal[1], Mode.Reverse)
            places: Sequence[int] = range(len(known))
        else:
            reverse = derivative_of(self.region, linear, Mode.Reverse)
            places = [i for i in range(len(parameters)) if i not in linear]
        seeds = [y for y in self.region.results if y.kind in dtypes.INEXACT]

        def body(*inputs: Value) -> list[Value]:
            given = dict(zip(places, inputs, strict=False))
            point = reverse.parameters[: len(reverse.parameters) - len(seeds)]
            at = [given[i] if i in given else ops.zeros_like(x) for i, x in enumerate(point)]
            gradients = replay(reverse, [*at, *map(ops.conjugate, inputs[len(known) :])])
            return list(map(ops.conjugate, gradients))  # JAX's adjoint is a plain transpose

        return _Callee(Builder().build([x.type for x in (*known, *seeds)], body))

    def _batched(self, size: int, stacked: tuple[int, ...]) -> _Callee:
        def body(*inputs: Value) -> Sequence[Value]:
            def one(*items: Value) -> list[Value]:
                given = dict(zip(stacked, items, strict=True))
                return replay(self.region, [given.get(i, x) for i, x in enumerate(inputs)])

            return mapped(one, *(inputs[i] for i in stacked))

        types = [
            stacked_type(x.type, size) if i in stacked else x.type
            for i, x in enumerate(self.region.parameters)
        ]
        return _Callee(Builder().build(types, body))


_callees: Table[_Callee] = Table(128)
_handles: list[Any] = []
"""Of host calls. We cannot tell when JAX has dropped the last executable that uses one."""


def _placeholder(array: Any, is_weak: bool) -> Any:
    """A host value of the same type, which takes no memory."""
    if is_weak and not array.ndim and array.dtype.kind in "fc":
        return np.zeros((), array.dtype).item()
    blank = np.empty(array.shape, array.dtype)
    return blank if array.ndim else blank[()]


def to_jax(fn: Function) -> Function:
    """`fn` as a JAX function, for `jax.jit`, `jax.grad`, `jax.vmap` and their kin.

    It is traced as under `compile`, and our pass supplies its derivatives. JAX's arrays cannot
    change, so `fn` writes into private copies. An index is clamped, not checked.
    """

    @result_of(to_jax, fn)
    def as_jax_function(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        places = [i for i, leaf in enumerate(leaves) if primitive.is_array(leaf)]
        arrays = {i: primitive.as_jax_array(leaves[i]) for i in places}
        blanks = [_placeholder(*arrays[i]) if i in arrays else x for i, x in enumerate(leaves)]
        recording = record_call(
            for_later_derivatives(fn), Arguments(*trees.unflatten(structure, blanks))
        )
        traced = with_constants_for(recording.region, recording.captured)
        _handles.extend(ops.handles_among(recording.captured.values()))

        def body(*inputs: Value) -> list[Value]:
            cast = [
                ops.cast(x, t.dtype) for x, t in zip(inputs, traced.parameter_types, strict=True)
            ]
            results = replay(traced, cast)[len(recording.written) :]
            return [ops.cast(y, primitive.canonical(y.dtype)) for y in results]

        inputs = [array for array, _ in arrays.values()]
        region = Builder().build([Tensor(x.shape, x.dtype) for x in inputs], body)
        description = ProgramKey(region)
        key = description.structure, description.bits()
        if (callee := _callees.get(key)) is None:
            _callees.put(key, callee := _Callee(region))
        return recording.results.unpack(primitive.call(callee, inputs), lambda array, _: array)

    return as_jax_function
