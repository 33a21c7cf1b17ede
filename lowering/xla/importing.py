"""Have JAX trace and lower a function of its own."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lowering.xla import environment
from lowering.xla.marking import marked
from lowering.xla.settings import our_settings
from tracer.ir import Tensor

Function = Callable[..., Any]


class Lowered(NamedTuple):
    bytecode: bytes
    constants: list[Any]
    """The arrays that the function captured. The module takes them first."""
    results: Any
    """What the function returned, with the number of each array in its place."""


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


def lower(function: Function, types: Sequence[Tensor], are_weak: Sequence[bool]) -> Lowered:
    """It works in 64 bits only for 64-bit floats, as JAX's dtypes and random draws depend on it."""
    floats = [t for t, weak in zip(types, are_weak, strict=True) if t.kind in "fc" and not weak]
    deciding = floats or types
    shapes: list[Any] = []

    def arrays_only(*inputs: Any) -> list[Any]:
        leaves, structure = jax.tree.flatten(function(*inputs))
        places = [i for i, y in enumerate(leaves) if isinstance(y, jax.Array)]
        numbered = {place: Result(number) for number, place in enumerate(places)}
        shapes.append(structure.unflatten([numbered.get(i, y) for i, y in enumerate(leaves)]))
        return [leaves[i] for i in places]

    with _wide_enough(deciding):
        inputs = [
            jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype), weak_type=is_weak)
            for (shape, dtype), is_weak in zip(types, are_weak, strict=True)
        ]
        traced = jax.make_jaxpr(arrays_only)(*inputs)
        jaxpr, captured = marked(traced.jaxpr), traced.consts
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
    file = io.BytesIO()
    module.operation.write_bytecode(file)
    return Lowered(file.getvalue(), constants, shapes[0])
