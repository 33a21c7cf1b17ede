"""Compiling and running a module."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.extend
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir

from lowering.xla.callbacks import with_callbacks
from lowering.xla.forking import require_own_process
from lowering.xla.modules import load_lapack
from lowering.xla.persistence import compile_or_load
from lowering.xla.placement import RawArray, Sharding, explained, platform_of, put
from lowering.xla.recycling import Recycler, worth_recycling
from lowering.xla.settings import our_settings
from tracer.base import memory
from tracer.ir import Tensor

JAX_VERSION = jax.__version_info__


@dataclass(frozen=True, eq=False)
class _Module:
    text: str
    result_types: Sequence[Tensor]


# Our module is spliced into `jax.jit` as one primitive. That gives it JAX's fast dispatch,
# sharding and persistent cache, all of which a direct compile would bypass.
_splice: Any = jax.extend.core.Primitive("stablehlo_autodiff")
_splice.multiple_results = True


def _abstract_results(*_: Any, module: _Module) -> list[Any]:
    return [jax.core.ShapedArray(*type) for type in module.result_types]


def call_module(context: Any, text: str, operands: Sequence[Any]) -> Any:
    """While JAX lowers a function: add our module to JAX's, and call it."""
    host = context.module_context
    if "lapack_" in text:
        load_lapack()
    allowed = host.context.allow_unregistered_dialects
    host.context.allow_unregistered_dialects = False  # XLA would crash on an op of one
    try:
        parsed = ir.Module.parse(with_callbacks(text, host))
    except ir.MLIRError as error:
        raise explained(" ".join(str(error).splitlines()[1:2]), "compile") from error
    finally:
        host.context.allow_unregistered_dialects = allowed
    main: Any = ir.SymbolTable(parsed.operation)["main"]
    types = main.type.results
    name = mlir.merge_mlir_modules(host.module, "program", parsed, dst_symtab=host.symbol_table)
    return func.CallOp(types, ir.FlatSymbolRefAttr.get(name), list(operands)).results


_splice.def_abstract_eval(_abstract_results)
mlir.register_lowering(_splice, lambda context, *xs, module: call_module(context, module.text, xs))


class Loaded:
    """A module that XLA has compiled for its inputs' devices."""

    def __init__(
        self,
        text: str,
        parameter_types: Sequence[Tensor],
        result_types: Sequence[Tensor],
        shardings: Sequence[Sharding | None],
        options: dict[str, Any],
        donated: tuple[int, ...],
    ) -> None:
        require_own_process()
        module = _Module(text, result_types)
        self._wide = [i for i, type in enumerate(parameter_types) if type.dtype.itemsize > 4]
        self._large = [i for i, t in enumerate(parameter_types) if t.nbytes >= memory.LARGE_BYTES]
        if self._large and platform_of(shardings) != "cpu":
            self._large = []
        # A caller who donates looks after the memory.
        recycled = {} if donated else worth_recycling(result_types, shardings)
        count = len(parameter_types)
        donated += tuple(range(count, count + len(recycled)))
        parameter_types = [*parameter_types, *recycled.values()]
        shardings = [*shardings, *[next(iter(shardings), None)] * len(recycled)]

        def program(*inputs: Any) -> Any:
            return _splice.bind(*inputs[:count], module=module)

        with our_settings():
            inputs = [
                jax.ShapeDtypeStruct(*type, sharding=sharding)
                for type, sharding in zip(parameter_types, shardings, strict=True)
            ]
            try:
                with warnings.catch_warnings() if donated else contextlib.nullcontext():
                    if donated:
                        warnings.filterwarnings("ignore", "Some donated buffers were not usable")
                    jitted = jax.jit(program, keep_unused=True, donate_argnums=donated)
                    lowered = jitted.lower(*inputs)
                self._compiled = compile_or_load(lowered, text, shardings, options)
            except jax.errors.JaxRuntimeError as error:
                raise explained(error, "compile") from error
        self.recycler = (
            Recycler(recycled, self._compiled.input_shardings[0][-1]) if recycled else None
        )

    def run(self, inputs: Sequence[Any]) -> list[RawArray]:
        require_own_process()
        if self._large:
            inputs = list(inputs)
            for i in (i for i in self._large if type(inputs[i]) is np.ndarray):
                inputs[i] = memory.shareable(inputs[i])
        if self.recycler is None:
            return self._run(inputs)
        outputs = self._run([*inputs, *self.recycler.spares()])
        self.recycler.watch(outputs)
        return outputs

    def _run(self, inputs: Sequence[Any]) -> list[RawArray]:
        # JAX would narrow a 64-bit array from the host, though not one that is on a device.
        has_wide = self._wide and np.ndarray in [type(inputs[i]) for i in self._wide]
        # After a first call, JAX keeps an entry point that runs none of its Python.
        call = getattr(self._compiled, "_call", None) or self._compiled
        try:
            if jax.config.jax_disable_jit:
                with our_settings():
                    return list(call(*inputs))
            if has_wide:
                with jax.enable_x64(True):  # the cheaper half of our settings
                    return list(call(*inputs))
            return list(call(*inputs))
        except jax.errors.JaxRuntimeError as error:
            raise explained(error) from None

    def placed(self, inputs: Sequence[Any], first: int) -> list[RawArray]:
        """Copies of the inputs from number `first` on, where the executable wants them."""
        wanted = self._compiled.input_shardings[0][first : first + len(inputs)]
        return [
            put(array, sharding, may_alias=False)
            for array, sharding in zip(inputs, wanted, strict=True)
        ]

    def flops(self) -> float:
        return float((self._compiled.cost_analysis() or {}).get("flops", 0.0))

    def temp_bytes(self) -> int:
        analysis: Any = self._compiled.memory_analysis()
        return int(analysis.temp_size_in_bytes)

    def text(self) -> str:
        return self._compiled.as_text() or ""
