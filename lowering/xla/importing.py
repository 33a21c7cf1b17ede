"""Have JAX trace and lower a function of its own."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import ir

from lowering.xla import environment
from lowering.xla.callbacks import IMPORTED_CALLBACK, Callback
from lowering.xla.marking import Marker
from lowering.xla.settings import our_settings
from tracer.base.dtypes import NDArray
from tracer.ir import Tensor

Function = Callable[..., Any]


class Argument(NamedTuple):
    type: Tensor
    is_weak: bool
    is_varied: bool
    """Whether it may be differentiated."""


class Lowered(NamedTuple):
    bytecode: bytes
    constants: list[Any]
    """The arrays that the function captured. The module takes them first."""
    results: Any
    """What the function returned, with the number of each array in its place."""
    callbacks: list[Callback]
    """The functions of its callbacks into Python, by their index."""


class Result(int):
    """The place of an array among the results of a module."""


def _wide_enough(types: Sequence[Tensor]) -> Any:
    environment.apply_all()
    is_wide = any(type.dtype.itemsize > (8 if type.kind == "c" else 4) for type in types)
    return our_settings(x64=is_wide or jax.enable_x64.value)


def call_on_host(function: Function, tree: Any) -> Any:
    """Have JAX run `function` on a tree of ndarrays, and return one."""
    with _wide_enough([Tensor(x.shape, x.dtype) for x in jax.tree.leaves(tree)]):
        result = function(jax.tree.map(jnp.array, tree))
    return jax.tree.map(lambda y: np.array(y)[()] if _is_plain_array(y) else y, result)


def _is_plain_array(x: Any) -> bool:
    return isinstance(x, jax.Array) and not jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended)


def _call_back(callback: Function, is_wide: bool, *arrays: NDArray) -> list[NDArray]:
    """XLA calls this on a thread of its own, and only lends it the arrays."""
    with our_settings(x64=is_wide):
        return [np.array(y, order="C") for y in callback(*map(np.array, arrays))]


def _claim_callback(op: Any) -> Any:
    target = op.attributes["call_target_name"].value if op.name == "stablehlo.custom_call" else ""
    if target.endswith("_python_cpu_callback"):
        op.attributes["call_target_name"] = ir.StringAttr.get(IMPORTED_CALLBACK, op.context)
    return ir.WalkResult.ADVANCE


def lower(function: Function, arguments: Sequence[Argument], order: int) -> Lowered:
    """Lower `function` with the custom rules that its derivatives need, up to `order`.

    It works in 64 bits only for 64-bit floats, as JAX's dtypes and random draws depend on it.
    """
    floats = [x.type for x in arguments if x.type.kind in "fc" and not x.is_weak]
    deciding = floats or [x.type for x in arguments]
    shapes: list[Any] = []

    def arrays_only(*inputs: Any) -> list[Any]:
        leaves, structure = jax.tree.flatten(function(*inputs))
        places = [i for i, y in enumerate(leaves) if isinstance(y, jax.Array)]
        numbered = {place: Result(number) for number, place in enumerate(places)}
        shapes.append(structure.unflatten([numbered.get(i, y) for i, y in enumerate(leaves)]))
        return [leaves[i] for i in places]

    # Without that setting, a `checkify.check` that nothing has made functional cannot be lowered.
    with _wide_enough(deciding), jax._src.config.xla_runtime_errors(True):
        is_wide = jax.enable_x64.value
        inputs = [
            jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype), weak_type=is_weak)
            for (shape, dtype), is_weak, _ in arguments
        ]
        traced = jax.make_jaxpr(arrays_only)(*inputs)
        varied = [i for i, x in enumerate(arguments) if x.is_varied]
        jaxpr, captured = Marker(order).marked(traced.jaxpr, varied), traced.consts
        hoisted = [
            i
            for i, x in enumerate(captured)
            if not jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended)
        ]

        def program(*values: Any) -> Any:
            given = dict(zip(hoisted, values, strict=False))
            constants = [given.get(i, x) for i, x in enumerate(captured)]
            return jax.core.eval_jaxpr(jaxpr, constants, *values[len(hoisted) :])

        constants = [
            x if isinstance(x, jax.Array) else np.asarray(x) for x in (captured[i] for i in hoisted)
        ]
        lowered = jax.jit(program, keep_unused=True).trace(*constants, *inputs)
        staged: Any = lowered.lower(lowering_platforms=("cpu",))
    # Newer JAX also makes arguments of the large constants in inner functions.
    constants = [*map(np.asarray, getattr(staged._lowering, "const_args", ())), *constants]
    module = staged.compiler_ir()
    functions = staged._lowering.compile_args["host_callbacks"]
    if callbacks := [functools.partial(_call_back, f, is_wide) for f in functions]:
        module.operation.walk(_claim_callback)
    file = io.BytesIO()
    module.operation.write_bytecode(file)
    return Lowered(file.getvalue(), constants, shapes[0], [*callbacks])
