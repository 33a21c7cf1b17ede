"""How derivatives flow through JAX's calls, branches and loops.

Each function takes `(mark, eqn, flows of the arguments)`, where `mark(jaxpr, flows)` gives the
marked jaxpr and the flows of its results. It returns new parameters, and the flows of the results.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from lowering.xla.jaxprs import Flow, Flows, joined

Mark = Callable[[Any, Flows], tuple[Any, Flows]]
Found = tuple[dict[str, Any], Flows]


def _call(mark: Mark, eqn: Any, flows: Flows) -> Found:
    key = "call_jaxpr" if "call_jaxpr" in eqn.params else "jaxpr"
    jaxpr, results = mark(eqn.params[key], flows)
    return {key: jaxpr}, results


def _cond(mark: Mark, eqn: Any, flows: Flows) -> Found:
    branches, results = zip(*(mark(b, flows[1:]) for b in eqn.params["branches"]), strict=True)
    return {"branches": branches}, list(map(joined, zip(*results, strict=True)))


def _to_a_fixed_point(mark: Mark, body: Any, flows: Flows, state: slice) -> tuple[Any, Flows]:
    """The inputs at `state` are carried: they come back as the body's first results."""
    flows = list(flows)
    while True:
        marked, results = mark(body, flows)
        carried = [old | new for old, new in zip(flows[state], results, strict=False)]
        if carried == flows[state]:
            return marked, [*carried, *results[len(carried) :]]
        flows[state] = carried


def _while(mark: Mark, eqn: Any, flows: Flows) -> Found:
    params = eqn.params
    own, state = flows[params["cond_nconsts"] :], slice(params["body_nconsts"], None)
    body, results = _to_a_fixed_point(mark, params["body_jaxpr"], own, state)
    test, _ = mark(params["cond_jaxpr"], [*flows[: params["cond_nconsts"]], *results])
    return {"body_jaxpr": body, "cond_jaxpr": test}, results


def _scan(mark: Mark, eqn: Any, flows: Flows) -> Found:
    params = eqn.params
    if "ft_in" in params:  # newer JAX
        constants, carried, _ = map(len, params["ft_in"].unpack())
    else:
        constants, carried = params["num_consts"], params["num_carry"]
    state = slice(constants, constants + carried)
    body, results = _to_a_fixed_point(mark, params["jaxpr"], flows, state)
    return {"jaxpr": body}, results


def _shard_map(mark: Mark, eqn: Any, flows: Flows) -> Found:
    """A rule in the body may name the mesh's axes, so it is traced where they are bound."""
    params = eqn.params
    with (
        jax._src.shard_map._extend_axis_env(params["mesh"], params["newly_manual_axes"]),
        jax._src.config._check_vma(params["check_vma"]),
    ):
        return _call(mark, eqn, flows)


def _any_other(mark: Mark, eqn: Any, flows: Flows) -> Found:
    """Each result, and each input of an inner jaxpr, may depend on all of the arguments."""
    flow: Flow = joined(flows)

    def marked(x: Any) -> Any:
        if isinstance(x, tuple) and any(isinstance(y, (core.Jaxpr, core.ClosedJaxpr)) for y in x):
            return getattr(x, "_make", tuple)(map(marked, x))
        if isinstance(x, (core.Jaxpr, core.ClosedJaxpr)):
            return mark(x, [flow] * len(getattr(x, "jaxpr", x).invars))[0]
        return x

    return {key: marked(x) for key, x in eqn.params.items()}, [flow] * len(eqn.outvars)


_CALLS = ("jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call")
_THROUGH = {
    "cond": _cond,
    "while": _while,
    "scan": _scan,
    "shard_map": _shard_map,
    **dict.fromkeys(_CALLS, _call),
}


def through(mark: Mark, eqn: Any, flows: Flows) -> Found:
    return _THROUGH.get(eqn.primitive.name, _any_other)(mark, eqn, flows)
