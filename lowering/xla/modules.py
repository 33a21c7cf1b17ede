"""Module text that only jaxlib can write: library calls, the usual syntax, artifacts."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.extend
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, stablehlo
from jax.interpreters import mlir

from lowering.xla.settings import our_settings
from tracer.base import dtypes
from tracer.ir import Tensor

ARTIFACT_VERSION = "1.15.0"
"""Fixed, so that what the newest jaxlib writes opens under the oldest that we support."""


class Routine(NamedTuple):
    """A function of `jax.lax.linalg`, which calls LAPACK or cuSOLVER."""

    name: str
    operand_types: tuple[Tensor, ...]
    options: tuple[tuple[str, bool], ...]

    @property
    def symbol(self) -> str:
        types = [f"{'x'.join(map(str, shape))}x{dtype}" for shape, dtype in self.operand_types]
        return "_".join([self.name, *(option for option, on in self.options if on), *types])


@functools.lru_cache(maxsize=256)
def definition(routine: Routine, platform: str) -> str:
    """`routine` as private functions. Lowering it also loads the library, as XLA needs."""
    function = functools.partial(getattr(jax.lax.linalg, routine.name), **dict(routine.options))
    with our_settings():
        inputs = [jax.ShapeDtypeStruct(*type) for type in routine.operand_types]
        text = jax.jit(function).trace(*inputs).lower(lowering_platforms=(platform,)).as_text()
    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        functions: list[Any] = [op for op in module.body.operations if isinstance(op, func.FuncOp)]
        for defined in functions:
            old = defined.name.value
            new = routine.symbol if old == "main" else f"{routine.symbol}_{old}"
            ir.SymbolTable.replace_all_symbol_uses(old, new, module.operation)
            ir.SymbolTable.set_symbol_name(defined, new)
            ir.SymbolTable.set_visibility(defined, "private")
        return "\n".join(map(str, functions))


def load_lapack() -> None:
    """A call of LAPACK crashes the process unless JAX has lowered one before."""
    definition(Routine("cholesky", (Tensor((2, 2), dtypes.float32),), ()), "cpu")


def context() -> Any:
    """One in which ops of unknown dialects parse, so that they can pass through."""
    made = mlir.make_ir_context()
    made.allow_unregistered_dialects = True
    return made


def pretty(text: str) -> str:
    """The module in StableHLO's usual syntax, verified."""
    with context():
        return str(ir.Module.parse(text))


def artifact(text: str) -> bytes:
    return bytes(jax.extend.mlir.serialize_portable_artifact(text, ARTIFACT_VERSION))


def newest_version() -> str:
    return str(stablehlo.get_current_version())
