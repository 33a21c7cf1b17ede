"""Trace the derivative rules that JAX's users and libraries have written. JAX derives nothing.

A rule takes `(eqn, args, results, varied, vectors)`. `varied` are the places of the differentiated
arguments: as in JAX, a rule sees symbolic zeros for the others. A tangent rule maps a vector for
each of `varied` to a list with an entry for each result. An adjoint rule maps a vector for each
float result to a list with an entry for each argument. An entry may be a symbolic zero.
"""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import ad

from lowering.xla.jaxprs import (
    Arrays,
    Function,
    at,
    bind,
    composite,
    floats,
    is_float,
    replaced,
    types_of,
)
from lowering.xla.varying import share, total

Places = Sequence[int]


_zero = jax.custom_derivatives.zero_from_primal


def _symbolic_zero(x: Any) -> Any:
    return ad.Zero(jax.typeof(x).to_tangent_aval())


def _is_zero(d: Any) -> bool:
    return d is None or d is ad.Zero or type(d) is ad.Zero


def _conjugated(vectors: Arrays) -> list[Any]:
    """JAX's complex cotangent is the conjugate of our gradient."""
    return [None if _is_zero(d) else jnp.conj(d) if is_float(d) else d for d in vectors]


def custom_jvp(eqn: Any, args: Arrays, _: Arrays, varied: Places, tangents: Arrays) -> list[Any]:
    own = range(eqn.params["num_consts"], len(args))
    given = at(own, replaced(list(map(_zero, args)), varied, tangents))
    are_zero = [eqn.params["symbolic_zeros"] and i not in varied for i in own]
    rule, constants, gives_zero = eqn.params["jvp_jaxpr_fun"].call_wrapped(*are_zero)
    nonzero = (t for t, is_zero in zip(given, are_zero, strict=True) if not is_zero)
    found = iter(jax.core.eval_jaxpr(rule, constants, *at(own, args), *nonzero)[len(gives_zero) :])
    return [None if is_zero else next(found) for is_zero in gives_zero]


def primitive_jvp(eqn: Any, args: Arrays, _: Arrays, varied: Places, tangents: Arrays) -> list[Any]:
    if type(eqn.params.get("_prim")).__name__ == "Ldexp":  # its rule works on the tangent's bits
        (scale,) = bind(eqn, jnp.ones_like(args[0]), *args[1:])
        return [tangents[0] * scale]
    given = replaced(list(map(_symbolic_zero, args)), varied, tangents)
    _, found = ad.primitive_jvps[eqn.primitive](tuple(args), tuple(given), **eqn.params)
    return list(found) if eqn.primitive.multiple_results else [found]


SLOPES: dict[str, Function] = {
    "sinpi": lambda x: [jnp.pi * jnp.cos(jnp.pi * x)],
    "cospi": lambda x: [-jnp.pi * jnp.sin(jnp.pi * x)],
    "tanpi": lambda x: [jnp.pi / jnp.cos(jnp.pi * x) ** 2],
    "asinpi": lambda x: [1 / (jnp.pi * jnp.sqrt((1 - x) * (1 + x)))],
    "acospi": lambda x: [-1 / (jnp.pi * jnp.sqrt((1 - x) * (1 + x)))],
    "atanpi": lambda x: [1 / (jnp.pi * (1 + x * x))],
    "atan2pi": lambda y, x: [z / (jnp.pi * (x * x + y * y)) for z in (x, -y)],
    "exp2m1": lambda x: [math.log(2) * jnp.exp2(x)],
    "log2p1": lambda x: [1 / (math.log(2) * (1 + x))],
    "erf_inv": lambda x: [math.sqrt(math.pi) / 2 * jnp.exp(jax.lax.erf_inv(x) ** 2)],
}
"""Newer JAX lowers these to formulas that work on a float's bits, and so have no derivative."""


def by_slopes(eqn: Any, args: Arrays, _: Arrays, varied: Places, tangents: Arrays) -> list[Any]:
    slopes = SLOPES[eqn.primitive.name](*args)
    return [sum(slopes[i] * tangent for i, tangent in zip(varied, tangents, strict=True))]


def primitive_transpose(
    eqn: Any, args: Arrays, results: Arrays, varied: Places, seeds: Arrays
) -> list[Any]:
    inputs = replaced(args, varied, [ad.UndefinedPrimal(jax.typeof(x)) for x in at(varied, args)])
    given = replaced(list(map(_symbolic_zero, results)), floats(results), _conjugated(seeds))
    transpose = ad.primitive_transposes[eqn.primitive]
    return _conjugated(
        transpose(given if eqn.primitive.multiple_results else given[0], *inputs, **eqn.params)
    )


def _traced_forward(thunk: Any, are_varied: Sequence[bool]) -> Any:
    """Before 0.12, JAX memoises the forward pass but not the structure of its residuals, which is
    always that of the latest trace. So we neither use an entry of the memo nor leave one."""
    is_faulty = jax.__version_info__ < (0, 12) and inspect.isfunction(thunk.f)
    memo = inspect.getclosurevars(thunk.f).nonlocals.get("cells", {}) if is_faulty else {}
    memo.clear()
    try:
        return thunk.call_wrapped(*are_varied)
    finally:
        memo.clear()


def custom_vjp(eqn: Any, args: Arrays, results: Arrays, varied: Places, seeds: Arrays) -> list[Any]:
    own = range(eqn.params["num_consts"], len(args))
    forward, constants = _traced_forward(eqn.params["fwd_jaxpr_thunk"], [i in varied for i in own])
    computed = iter(jax.core.eval_jaxpr(forward, constants, *at(own, args)))
    _, _, forwarded = eqn.params["out_trees"]()
    residuals = [next(computed) if i is None else args[i] for i in forwarded]
    zeros = [_zero(y, symbolic_zeros=eqn.params["symbolic_zeros"]) for y in results]
    given = replaced(zeros, floats(results), _conjugated(list(map(total, seeds))))
    found = eqn.params["bwd"].call_wrapped(*residuals, *given)
    found = found[0] if isinstance(found[0], (list, tuple)) else found  # newer JAX adds a log
    shares = [share(d) if is_float(d) else d for d in _conjugated(found)]
    return [*[None] * own.start, *shares]


def linear_solve(
    mark: Function, eqn: Any, args: Arrays, results: Arrays, varied: Places, seeds: Arrays
) -> list[Any]:
    """The VJP by the transposed system. The solver's own inputs, such as a warm start, get zero.

    `mark(jaxpr, count)` prepares the product for a derivative in its first `count` inputs.
    """
    lengths, jaxprs = eqn.params["const_lengths"], eqn.params["jaxprs"]
    remaining = iter(args)
    matvec, vecmat, solve, transpose_solve = ([next(remaining) for _ in range(n)] for n in lengths)
    count = len(args) - sum(lengths)
    sides = eqn.primitive.bind(
        *(*vecmat, *matvec, *transpose_solve, *solve, *_conjugated(seeds[:count])),
        const_lengths=lengths.transpose(),
        jaxprs=jaxprs.transpose(),
    )
    gradients, places = _conjugated(sides[:count]), [i for i in varied if i < len(matvec)]
    found = [*[None] * sum(lengths), *gradients]
    if not places:
        return found

    def product(variables: Arrays, _: Arrays, constants: Arrays, solution: Arrays) -> list[Any]:
        inputs = [*replaced(constants, places, variables), *solution]
        return [*map(jnp.zeros_like, variables), *core.jaxpr_as_fun(jaxprs.matvec)(*inputs)]

    groups = at(places, matvec), gradients, matvec, results[:count]
    traced = mark(jax.make_jaxpr(product)(*groups), len(places))
    pulled = composite("ad.pullback", traced, [x for xs in groups for x in xs], count=count)
    return replaced(found, places, [-d for d in pulled[: len(places)]])


@functools.lru_cache(maxsize=1)
def _primitives_of_jax(modules_loaded: int) -> set[Any]:
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("jax.")]
    return {x for module in modules for x in vars(module).values() if type(x) is core.Primitive}


_AS_THEY_ARE_LOWERED = {"select_if_vmap", "maybe_set", "nontraceable"}
"""Equinox's. Its transposes of these hold only in the order in which JAX applies them."""


def is_a_librarys(eqn: Any) -> bool:
    """Whether this is a primitive that was defined outside JAX, with a derivative rule."""
    primitive, inner, params = eqn.primitive, eqn.primitive, eqn.params
    while inner.name == "vprim":  # Equinox's wrapper for a batch of another primitive
        inner, params = params["prim"], dict(params["params"])
    is_plain = type(primitive) is core.Primitive or not type(primitive).__module__.startswith(
        "jax."
    )
    return (
        is_plain
        and primitive in ad.primitive_jvps
        and inner.name not in _AS_THEY_ARE_LOWERED
        and primitive not in _primitives_of_jax(len(sys.modules))
    )


class Traced(NamedTuple):
    """A rule as a jaxpr, from `(vectors, results, varied arguments, other arguments)` to the
    derivatives. Only an adjoint rule takes the results."""

    jaxpr: Any
    is_adjoint: bool
    varied: Places
    outputs: Places
    """The places of the results that have a derivative."""


def trace(rule: Function, eqn: Any, varied: Places, *, is_adjoint: bool) -> Traced:
    args, results = types_of(eqn.invars), types_of(eqn.outvars)
    others, outputs = [i for i in range(len(args)) if i not in varied], floats(results)

    def with_derivatives(vectors: Arrays, ys: Arrays, reordered: Arrays) -> list[Any]:
        xs = replaced(args, [*varied, *others], reordered)
        if is_adjoint:
            ys = replaced(list(map(ad.zeros_like_aval, results)), outputs, ys)
        found = rule(eqn, xs, ys, varied, vectors)
        if not is_adjoint:
            outputs[:] = [i for i in outputs if not _is_zero(found[i])]
        places, like = (varied, args) if is_adjoint else (outputs, results)
        return [
            ad.zeros_like_aval(x) if _is_zero(d) else jnp.asarray(d, x.dtype)
            for d, x in zip(at(places, found), at(places, like), strict=True)
        ]

    ys = at(outputs, results) if is_adjoint else []
    vectors = [x.update(weak_type=False) for x in ys or at(varied, args)]
    jaxpr = jax.make_jaxpr(with_derivatives)(vectors, ys, at([*varied, *others], args))
    return Traced(jaxpr, is_adjoint, varied, outputs)
