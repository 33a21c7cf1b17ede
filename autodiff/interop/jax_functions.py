"""JAX functions inside ours, and ours inside JAX's transforms."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.api.arguments import Function, any_on_device, for_later_derivatives
from autodiff.api.enzyme import Mode
from autodiff.interop import jax_rules  # noqa: F401  (registers how they are read)
from autodiff.interop.modules import call_region, derivative_of
from lowering.passes.batching import mapped
from lowering.passes.batching.transform import stacked_type
from lowering.platforms import prepare
from lowering.reading.loading import region_of
from lowering.runtime.cache import Table
from lowering.runtime.compiled import record
from lowering.runtime.program_key import ProgramKey, with_constants_for
from lowering.runtime.signature import Arguments
from lowering.runtime.staging import run_now
from lowering.writing.exporting import portable_text, without_checks
from lowering.xla import importing, primitive
from tracer import ops
from tracer.arrays.base import PythonKind
from tracer.arrays.conversion import argument, as_value, python_kind_of
from tracer.base import dtypes, trees
from tracer.control.effects import unwatched
from tracer.ir import Builder, Region, Tensor, Value, replay
from tracer.recording.trace import raise_if


def _narrowed(x: Value, type: Tensor) -> Value:
    narrow = ops.cast(x, type.dtype)
    if x.kind in dtypes.INTEGER and narrow is not x and x.size:
        cause = (
            f"an integer does not fit the {type.dtype} in which JAX takes it; enable its x64 mode."
        )
        raise_if(ops.not_equal(ops.cast(narrow, x.dtype), x), OverflowError, cause)
    return narrow


def from_jax(fn: Function) -> Function:
    """A JAX function as one of ours: JAX traces it at each call, and our pass differentiates it.

    Its `stop_gradient`, `custom_jvp` and `custom_vjp` are honoured.
    """

    @functools.wraps(fn, updated=())
    def imported(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        places = [i for i, leaf in enumerate(leaves) if python_kind_of(leaf)]

        def on_arrays(*arrays: Any) -> Any:
            given = dict(zip(places, arrays, strict=True))
            args, kwargs = trees.unflatten(
                structure, [given.get(i, x) for i, x in enumerate(leaves)]
            )
            return fn(*args, **kwargs)

        def call() -> Any:
            values = [argument(leaves[i]).read() for i in places]
            are_weak = [python_kind_of(leaves[i]) is PythonKind.NUMBER for i in places]
            with Builder(), unwatched():  # outside our trace, NumPy is itself again
                lowered = importing.lower(on_arrays, [x.type for x in values], are_weak)
                region = region_of(lowered.bytecode, "main", "<JAX>", is_trusted=True)
            operands = [*map(as_value, lowered.constants), *values]
            cast = [_narrowed(x, t) for x, t in zip(operands, region.parameter_types, strict=True)]
            results = call_region(region, cast)
            return trees.map_leaves(
                lambda y: results[y] if type(y) is importing.Result else y, lowered.results
            )

        return run_now(call, any_on_device(leaves))

    return imported


def is_from_optax(x: Any) -> bool:
    """For a transformation or a schedule, which works on JAX's arrays alone."""
    x = x.func if isinstance(x, functools.partial) else x
    return str(getattr(x, "__module__", "")).partition(".")[0] == "optax"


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
        twin = copy.copy(self)
        twin.text = functools.cache(functools.partial(portable_text, self.region))
        return twin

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

    @functools.wraps(fn, updated=())
    def as_jax_function(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        places = [i for i, leaf in enumerate(leaves) if primitive.is_array(leaf)]
        arrays = {i: primitive.as_jax_array(leaves[i]) for i in places}
        blanks = [_placeholder(*arrays[i]) if i in arrays else x for i, x in enumerate(leaves)]
        recording = record(
            for_later_derivatives(fn), Arguments(*trees.unflatten(structure, blanks))
        )
        traced = with_constants_for(recording.region, recording.captured)

        def body(*inputs: Value) -> list[Value]:
            cast = [
                ops.cast(x, t.dtype) for x, t in zip(inputs, traced.parameter_types, strict=True)
            ]
            results = replay(traced, cast)[len(recording.written) :]
            return [ops.cast(y, primitive.canonical(y.dtype)) for y in results]

        inputs = [array for array, _ in arrays.values()]
        region = Builder().build([Tensor(x.shape, x.dtype) for x in inputs], body)
        description = ProgramKey(region)
        key = description.key, description.bits()
        if (callee := _callees.get(key)) is None:
            _callees.put(key, callee := _Callee(region))
        return recording.result_tree.unpack(primitive.call(callee, inputs), lambda array, _: array)

    return as_jax_function
