"""Shardings over explicit axes. They are part of an array's type in JAX, so a function's meaning
can depend on them: a `shard_map` with no `in_specs` takes those of its arguments."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax.extend import core

from lowering.xla.jaxprs import has_equation
from lowering.xla.placement import Sharding
from tracer.base.errors import TracingError
from tracer.base.source import user_line

Function = Callable[..., Any]
UNKNOWN = object()
"""In place of the sharding of an array that NumPy code has computed from split ones."""


def is_split(sharding: Sharding) -> bool:
    """Whether JAX's type of an array shows that it is so placed."""
    is_named = isinstance(sharding, jax.NamedSharding)
    return is_named and not set(jax.tree.leaves(tuple(sharding.spec))).isdisjoint(
        sharding.mesh.explicit_axes
    )


def _is_explicit_map(eqn: Any) -> bool:
    return eqn.primitive.name == "shard_map" and bool(eqn.params["mesh"].explicit_axes)


def _reaches_explicit_map(jaxpr: Any, chosen: Iterable[bool]) -> bool:
    """Whether one of the `chosen` inputs does, with no `reshard` on the way."""
    found = set(itertools.compress(jaxpr.invars, chosen))
    for eqn in jaxpr.eqns:
        reached = [isinstance(x, core.Var) and x in found for x in eqn.invars]
        if any(reached) and eqn.primitive.name != "reshard":
            inputs = reached if eqn.primitive.name == "jit" else itertools.repeat(True)
            inner = core.jaxprs_in_params(eqn.params)
            if _is_explicit_map(eqn) or any(_reaches_explicit_map(x, inputs) for x in inner):
                return True
            found.update(eqn.outvars)
    return False


def _jaxpr(function: Function, arrays: Sequence[Any]) -> Any:
    def arrays_only(*xs: Any) -> list[Any]:
        return [y for y in jax.tree.leaves(function(*xs)) if isinstance(y, jax.Array)]

    return jax.make_jaxpr(arrays_only)(*arrays).jaxpr


def _needs_shardings(function: Function, arrays: Sequence[Any]) -> bool:
    """Most functions do not, and JAX would refuse many of those for lack of an `out_sharding`."""
    try:
        return has_equation(_jaxpr(function, arrays), _is_explicit_map)
    except Exception:  # if their lack is not the cause, the next trace raises it again
        return True


def with_shardings(function: Function, shardings: Sequence[Any]) -> Function:
    """`function`, for arguments that have lost their `shardings` on the way through our trace."""
    are_unknown, source = [sharding is UNKNOWN for sharding in shardings], user_line()

    def restored(*arrays: Any) -> Any:
        if not _needs_shardings(function, arrays):
            return function(*arrays)
        pairs = zip(arrays, shardings, strict=True)
        typed = [jax.reshard(x, sharding) if is_split(sharding) else x for x, sharding in pairs]
        if any(are_unknown) and _reaches_explicit_map(_jaxpr(function, typed), are_unknown):
            raise TracingError.at_line(
                "a `shard_map` over explicit axes depends on the sharding of an argument, which "
                "is not known for an array that was computed outside the JAX function.",
                "Call `jax.reshard` on that argument first thing in the function.",
                source,
            )
        return function(*typed)

    return restored
