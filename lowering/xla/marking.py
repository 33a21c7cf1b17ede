"""Mark custom derivatives and `stop_gradient`, which would leave no trace in JAX's StableHLO.

Each such equation of a jaxpr is replaced by a composite that `autodiff/interop/jax_rules.py` reads.
JAX only traces the rules; it derives nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import ad, mlir

from lowering.xla.varying import share, total

Function = Callable[..., Any]
Arrays = Sequence[Any]

_RULE_DEPTH = 2
"""A rule often calls its own function. From this depth on, such a call loses its custom rule."""

_inline: Any = core.Primitive("stablehlo_autodiff_inline")
_inline.multiple_results = True
_inline.def_abstract_eval(lambda *_, function, results: results)
mlir.register_lowering(
    _inline, lambda context, *xs, function, results: mlir.lower_fun(function)(context, *xs)
)


def _is_float(x: Any) -> bool:
    return bool(jax.dtypes.issubdtype(x.dtype, jnp.inexact))


def _floats(arrays: Arrays) -> list[Any]:
    return list(filter(_is_float, arrays))


def _with_floats(floats: Arrays, like: Arrays, other: Function = lambda x: x) -> list[Any]:
    """`like`, with its float entries replaced by `floats` and the rest mapped by `other`."""
    remaining = iter(floats)
    return [next(remaining) if _is_float(x) else other(x) for x in like]


def _composite(name: str, function: Function, *groups: Arrays, depth: int = 0, **attrs: Any) -> Any:
    """Emit `function(*groups)` as a composite. Its constants go last; JAX would put them first."""
    traced = jax.make_jaxpr(function)(*groups)
    jaxpr, operands = marked(traced.jaxpr, depth), [x for group in groups for x in group]

    def decomposition(*inputs: Any, **_: Any) -> Any:
        return jax.core.eval_jaxpr(jaxpr, inputs[len(operands) :], *inputs[: len(operands)])

    return jax.lax.composite(decomposition, name, 1)(*operands, *traced.consts, **attrs)


def _without_a_rule(results: Arrays, sources: Arrays, what: str) -> list[Any]:
    """`results`, which cannot be differentiated with respect to `sources`."""
    if not (_floats(results) and _floats(sources)):
        return list(results)
    found = _composite(
        "ad.no_rule", lambda ys, _: ys, _floats(results), _floats(sources), what=what
    )
    return _with_floats(found, results)


def _bind(eqn: Any, args: Arrays, depth: int) -> list[Any]:
    if "call_jaxpr" in eqn.params:
        return list(core.jaxpr_as_fun(marked(eqn.params["call_jaxpr"], depth))(*args))
    results = eqn.primitive.bind(*args, **eqn.params)
    return list(results) if eqn.primitive.multiple_results else [results]


def _with_rule(name: str, rule: Function, eqn: Any, depth: int, *args: Any) -> list[Any]:
    """Evaluate `eqn`, and attach its derivative rule in a composite called `name`.

    In `rule(eqn, args, results, vectors)`, `vectors` are the arguments' tangents or the results'
    seeds.
    """
    results, fixed = _bind(eqn, args, depth), eqn.params.get("num_consts", 0)
    floats, variables = _floats(results), _floats(args[fixed:])
    if not (floats and variables):
        return results
    order = sorted(range(len(args)), key=lambda i: i < fixed or not _is_float(args[i]))

    def with_derivatives(vectors: Arrays, ys: Arrays, reordered: Arrays) -> list[Any]:
        own = [reordered[order.index(i)] for i in range(len(args))]
        return [*ys, *rule(eqn, own, _with_floats(ys, results, jnp.zeros_like), vectors)]

    vectors = list(map(jnp.zeros_like, floats if name == "ad.custom_adjoint" else variables))
    groups = vectors, floats, [args[i] for i in order]
    try:
        counts = {"count": len(floats), "variables": len(variables)}
        found = _composite(name, with_derivatives, *groups, depth=depth + 1, **counts)
    except Exception as error:  # a failing rule matters only if the derivative is wanted
        what = f"JAX's `{eqn.primitive.name}`, whose own rule raises {type(error).__name__},"
        return _without_a_rule(results, args, what)
    what = f"a value that JAX's `{eqn.primitive.name}` captures"
    return _without_a_rule(_with_floats(found[: len(floats)], results), args[:fixed], what)


def _zero(x: Any) -> Any:
    return jax.custom_derivatives.zero_from_primal(x)


def _dense(found: Arrays, like: Arrays) -> list[Any]:
    """For each float of `like`: its entry in `found`, which may be a symbolic zero."""
    return [
        jnp.zeros_like(x) if d is None or type(d) is ad.Zero else jnp.asarray(d, x.dtype)
        for d, x in zip(found, like, strict=True)
        if _is_float(x)
    ]


def _custom_jvp(eqn: Any, args: Arrays, results: Arrays, tangents: Arrays) -> list[Any]:
    primals = args[eqn.params["num_consts"] :]
    rule, constants, are_zero = eqn.params["jvp_jaxpr_fun"].call_wrapped(*[False] * len(primals))
    found = jax.core.eval_jaxpr(rule, constants, *primals, *_with_floats(tangents, primals, _zero))
    nonzero = iter(found[len(are_zero) :])
    return _dense([None if is_zero else next(nonzero) for is_zero in are_zero], results)


def _primitive_jvp(eqn: Any, args: Arrays, results: Arrays, tangents: Arrays) -> list[Any]:
    if type(eqn.params.get("_prim")).__name__ == "Ldexp":  # its rule works on the tangent's bits
        (scale,) = _bind(eqn, [jnp.ones_like(args[0]), *args[1:]], _RULE_DEPTH)
        return [tangents[0] * scale]
    given = _with_floats(tangents, args, lambda x: ad.Zero(jax.typeof(x).to_tangent_aval()))
    _, found = ad.primitive_jvps[eqn.primitive](args, given, **eqn.params)
    return _dense(found if eqn.primitive.multiple_results else [found], results)


def _custom_vjp(eqn: Any, args: Arrays, results: Arrays, seeds: Arrays) -> list[Any]:
    """Apply a `custom_vjp` rule. JAX's complex cotangent is the conjugate of our gradient."""
    primals = args[eqn.params["num_consts"] :]
    forward, constants = eqn.params["fwd_jaxpr_thunk"].call_wrapped(*map(_is_float, primals))
    computed = iter(jax.core.eval_jaxpr(forward, constants, *primals))
    _, _, forwarded = eqn.params["out_trees"]()
    residuals = [next(computed) if i is None else args[i] for i in forwarded]
    adjoints = _with_floats([jnp.conj(total(d)) for d in seeds], results, _zero)
    found = eqn.params["bwd"].call_wrapped(*residuals, *adjoints)
    found = found[0] if isinstance(found[0], (list, tuple)) else found  # newer JAX adds a log
    return [jnp.conj(share(d)) for d in _dense(found, primals)]


def _linear_solve(eqn: Any, args: Arrays, results: Arrays, seeds: Arrays) -> list[Any]:
    """The VJP by the transposed system. The solver's own inputs, such as a warm start, get zero."""
    lengths, jaxprs = eqn.params["const_lengths"], eqn.params["jaxprs"]
    remaining = iter(args)
    matvec, vecmat, solve, transpose_solve = ([next(remaining) for _ in range(n)] for n in lengths)
    count = len(args) - sum(lengths)
    sides = eqn.primitive.bind(
        *(*vecmat, *matvec, *transpose_solve, *solve, *map(jnp.conj, seeds[:count])),
        const_lengths=lengths.transpose(),
        jaxprs=jaxprs.transpose(),
    )
    gradients = list(map(jnp.conj, sides[:count]))

    def product(variables: Arrays, _: Arrays, constants: Arrays, solution: Arrays) -> list[Any]:
        found = core.jaxpr_as_fun(jaxprs.matvec)(*_with_floats(variables, constants), *solution)
        return [*map(jnp.zeros_like, variables), *found]

    variables = _floats(matvec)
    pulled = _composite(
        "ad.pullback", product, variables, gradients, matvec, results[:count], count=count
    )
    unused = map(jnp.zeros_like, _floats([*vecmat, *solve, *transpose_solve]))
    return [*(-d for d in pulled[: len(variables)]), *unused, *gradients]


def _stopped(eqn: Any, depth: int, x: Any) -> list[Any]:
    return list(_composite("ad.stop_gradient", lambda xs: xs, [x])) if _is_float(x) else [x]


def _ours(eqn: Any, depth: int, *args: Any) -> Any:
    return eqn.primitive.bind(*args, callee=eqn.params["callee"].portable())


_by_tangents = functools.partial(_with_rule, "ad.custom_tangent")
_by_adjoints = functools.partial(_with_rule, "ad.custom_adjoint")
_MARKERS: dict[str, Function] = {
    "stop_gradient": _stopped,
    "custom_jvp_call": functools.partial(_by_tangents, _custom_jvp),
    "call_hi_primitive": functools.partial(_by_tangents, _primitive_jvp),
    "random_gamma": functools.partial(_by_tangents, _primitive_jvp),
    "custom_vjp_call": functools.partial(_by_adjoints, _custom_vjp),
    "custom_linear_solve": functools.partial(_by_adjoints, _linear_solve),
    "stablehlo_autodiff_call": _ours,
}


def marked(x: Any, depth: int = 0) -> Any:
    """`x` with composites in it, if it is a jaxpr or a tuple of them."""
    if type(x) is tuple:
        return tuple(marked(item, depth) for item in x)
    if not isinstance(x, (core.Jaxpr, core.ClosedJaxpr)) or depth > _RULE_DEPTH:
        return x
    if not isinstance(x, core.Jaxpr):
        return x.replace(jaxpr=marked(x.jaxpr, depth))

    def replaced(eqn: Any) -> Any:
        # Always mark a solve: forward mode transposes at zero, where a solver takes no step.
        is_too_deep = depth == _RULE_DEPTH and eqn.primitive.name != "custom_linear_solve"
        if eqn.primitive.name not in _MARKERS or is_too_deep:
            return eqn.replace(params={key: marked(p, depth) for key, p in eqn.params.items()})
        function = functools.partial(_MARKERS[eqn.primitive.name], eqn, depth)
        params = {"function": function, "results": tuple(y.aval for y in eqn.outvars)}
        return eqn.replace(primitive=_inline, params=params)

    return x.replace(eqns=list(map(replaced, x.eqns)))
