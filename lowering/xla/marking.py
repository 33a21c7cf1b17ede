"""Mark custom derivatives and `stop_gradient`, which would leave no trace in JAX's StableHLO.

Each such equation that a derivative reaches is replaced by a composite, which
`autodiff/interop/jax_rules.py` reads. A rule is a jaxpr too, and is marked for the next derivative.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from lowering.xla import custom_rules, jaxprs
from lowering.xla.custom_rules import Places, Traced
from lowering.xla.flows import through
from lowering.xla.jaxprs import (
    Arrays,
    Flow,
    Flows,
    Function,
    at,
    floats,
    joined,
    replaced,
    types_of,
)


class _Rule(NamedTuple):
    function: Function
    is_adjoint: bool


_PRIMITIVE_JVP = _Rule(custom_rules.primitive_jvp, is_adjoint=False)
_TRANSPOSE = _Rule(custom_rules.primitive_transpose, is_adjoint=True)
_CUSTOM_RULES = {
    "custom_jvp_call": _Rule(custom_rules.custom_jvp, is_adjoint=False),
    "custom_vjp_call": _Rule(custom_rules.custom_vjp, is_adjoint=True),
    "call_hi_primitive": _PRIMITIVE_JVP,
    "random_gamma": _PRIMITIVE_JVP,
    **dict.fromkeys(custom_rules.SLOPES, _Rule(custom_rules.by_slopes, is_adjoint=False)),
}


class _Level(NamedTuple):
    """Where a jaxpr lies among the rules."""

    depth: int = 0
    """How many derivatives it is a part of."""
    is_tangent: bool = False
    """Whether it is in a tangent rule, which we transpose as we read it."""


class _Derivative(NamedTuple):
    """What an equation gets in place of the derivative of its computation."""

    rule: Traced | None
    refusals: dict[str, Places]
    """The arguments that have no derivative, by the words for the error."""


def _name_of(eqn: Any) -> str:
    if "call_jaxpr" in eqn.params:
        function = eqn.params["call_jaxpr"].jaxpr.debug_info.func_name
        return f"JAX's `{eqn.primitive.name.removesuffix('_call')}` function `{function}`"
    return f"the JAX primitive `{eqn.primitive.name}`"


def _raising(eqn: Any, error: Exception) -> str:
    # The text ends up in a string of MLIR.
    message = str(error).strip().partition("\n")[0][:200].replace('"', "'").replace("\\", "/")
    return f"{_name_of(eqn)}, whose own rule raises {type(error).__name__} ({message}),"


def _attempted(rule: _Rule, eqn: Any, varied: Places) -> Traced | Exception:
    try:
        return custom_rules.trace(rule.function, eqn, varied, is_adjoint=rule.is_adjoint)
    except Exception as error:  # this matters only if the derivative turns out to be needed
        return error


def _derivative(rule: _Rule, eqn: Any, varied: Places) -> _Derivative:
    """Trace `rule` for as many of the `varied` arguments as it accepts."""
    fixed = eqn.params.get("num_consts", 0)
    refusals: dict[str, Places] = {
        f"a value that {_name_of(eqn)} captures": [i for i in varied if i < fixed]
    }
    varied = [i for i in varied if i >= fixed]
    found = _attempted(rule, eqn, varied) if varied else None
    if isinstance(found, Exception):
        what = _raising(eqn, found)
        alone = (i for i in varied if isinstance(_attempted(rule, eqn, [i]), Traced))
        accepted = list(alone) if len(varied) > 1 else []
        found = _attempted(rule, eqn, accepted) if accepted else None
        found = found if isinstance(found, Traced) else None
        refusals[what] = [i for i in varied if not found or i not in accepted]
    return _Derivative(found, {what: places for what, places in refusals.items() if places})


def _flow_of(x: Any, known: dict[Any, Flow]) -> Flow:
    if not isinstance(x.aval, jax.core.ShapedArray):  # a mutable array may be given anything
        return Flow.VARIED
    return Flow.NONE if isinstance(x, core.Literal) else known.get(x, Flow.NONE)


def _takes_bits_as_constant(eqn: Any) -> bool:
    """JAX's special functions scale by a float's own exponent, and count on a zero derivative.

    Anyone else's use of the bits is refused, since it would lose a derivative silently.
    """
    return eqn.primitive.name == "bitcast_convert_type" and jaxprs.is_written_in("scipy", eqn)


def _sums_unchecked(jaxpr: Any) -> bool:
    """Then each device has a seed of its own, for which the solver's products are not linear."""
    return jaxprs.has_equation(jaxpr, lambda eqn: eqn.primitive.name == "psum")


def _ours(eqn: Any, *args: Any) -> Any:
    return eqn.primitive.bind(*args, callee=eqn.params["callee"].portable())


class Marker:
    def __init__(self, order: int) -> None:
        """Rules are kept for derivatives up to `order`."""
        self._order = order
        self._jaxprs: dict[Any, tuple[Any, Flows]] = {}
        self._derivatives: dict[Any, _Derivative] = {}

    def marked(self, jaxpr: Any, varied: Places) -> Any:
        """`jaxpr`, for derivatives with respect to the inputs at `varied`."""
        flows = [Flow.VARIED if i in varied else Flow.NONE for i in range(len(jaxpr.invars))]
        return self._jaxpr(_Level(), jaxpr, flows)[0]

    def _jaxpr(self, level: _Level, jaxpr: Any, flows: Flows) -> tuple[Any, Flows]:
        if not isinstance(jaxpr, core.Jaxpr):
            inner, results = self._jaxpr(level, jaxpr.jaxpr, flows)
            return jaxpr.replace(jaxpr=inner), results
        if (key := (level, jaxpr, *flows)) not in self._jaxprs:
            known: dict[Any, Flow] = {}

            def note(variables: Arrays, found: Flows) -> None:
                pairs = zip(variables, found, strict=True)
                known.update((x, flow) for x, flow in pairs if jaxprs.is_float(x.aval))

            def flows_of(atoms: Arrays) -> Flows:
                return [_flow_of(x, known) for x in atoms]

            note(jaxpr.invars, flows)
            eqns = []
            for place, eqn in enumerate(jaxpr.eqns):
                with eqn.ctx.manager:
                    new, results = self._equation(level, eqn, flows_of(eqn.invars), (jaxpr, place))
                note(eqn.outvars, results)
                eqns.append(new)
            marked = jaxpr.replace(eqns=eqns, effects=jaxprs.unordered(jaxpr.effects))
            self._jaxprs[key] = marked, flows_of(jaxpr.outvars)
        return self._jaxprs[key]

    def _through(self, level: _Level, eqn: Any, flows: Flows) -> tuple[Any, Flows]:
        """`eqn`, to be differentiated by way of its computation."""
        params, results = through(functools.partial(self._jaxpr, level), eqn, flows)
        params = eqn.params | params | jaxprs.unordered_params(eqn)
        return eqn.replace(params=params, effects=jaxprs.unordered(eqn.effects)), results

    def _equation(self, level: _Level, eqn: Any, flows: Flows, site: Any) -> tuple[Any, Flows]:
        name, flow, count = eqn.primitive.name, joined(flows), len(eqn.outvars)
        if name == "stablehlo_autodiff_call":
            return jaxprs.computed_by(functools.partial(_ours, eqn), eqn), [flow] * count
        if flow and (name == "stop_gradient" or _takes_bits_as_constant(eqn)):
            held = jaxprs.computed_by(lambda x: jaxprs.bind(eqn, jaxprs.stopped(x)), eqn)
            return held, [Flow.NONE]
        if flow and eqn.params.get("accuracy") is not None:  # or it may be lowered to work on bits
            eqn = eqn.replace(params=eqn.params | {"accuracy": None})
        custom = _CUSTOM_RULES.get(name) if level.depth < self._order else None
        if name == "custom_jvp_call" and level.is_tangent and Flow.LINEAR in flow:
            custom = None  # JAX too transposes such a function's body
        is_solver = name == "custom_linear_solve" or (flow and custom_rules.is_a_librarys(eqn))
        if not (flow and (custom or is_solver) and floats(types_of(eqn.outvars))):
            return self._through(level, eqn, flows)
        if (key := (level, site, *flows)) not in self._derivatives:
            self._derivatives[key] = (
                _derivative(custom, eqn, [i for i, flow in enumerate(flows) if flow])
                if custom and not is_solver
                else self._of_a_solver(level, eqn, flows)
            )
        derivative = self._derivatives[key]
        bare, _ = self._through(level, eqn, [Flow.NONE] * len(flows))
        function = functools.partial(self._emit, level, bare, flows, derivative)
        rule, refusals = derivative
        reached = rule.outputs if rule and not refusals else range(count)
        results = [flow if i in reached else Flow.NONE for i in range(count)]
        return jaxprs.computed_by(function, bare), results

    def _of_a_solver(self, level: _Level, eqn: Any, flows: Flows) -> _Derivative:
        """For an equation whose computation must never be differentiated.

        We transpose a rule by a derivative at zero, where an iterative solver takes no step. So a
        solve inside a rule needs a rule too. Forward mode transposes once more, and so each order
        may take two levels.
        """
        varied = [i for i, flow in enumerate(flows) if flow]
        linear = [i for i in varied if Flow.LINEAR in flows[i]]
        last, what = 2 * self._order - 1, f"{_name_of(eqn)}, in a derivative of this order,"
        is_transposed = linear and (level.is_tangent or level.depth == last)
        if level.depth >= last and not is_transposed:
            return _Derivative(None, {what: varied})
        if eqn.primitive.name == "custom_linear_solve":
            if self._order > 1 and _sums_unchecked(eqn.params["jaxprs"].matvec.jaxpr):
                what = "a solve with `psum` under `check_vma=False`, in a second derivative,"
                return _Derivative(None, {what: varied})
            mark = functools.partial(self._product, level)
            rule = _Rule(functools.partial(custom_rules.linear_solve, mark), is_adjoint=True)
        else:
            rule = _TRANSPOSE if is_transposed else _PRIMITIVE_JVP
        found = _derivative(rule, eqn, linear if is_transposed else varied)
        rest = [i for i in varied if is_transposed and i not in linear]
        return found._replace(refusals=found.refusals | {what: rest}) if rest else found

    def _product(self, level: _Level, traced: Any, count: int) -> Any:
        flows = [Flow.VARIED] * count + [Flow.NONE] * (len(traced.in_avals) - count)
        return self._jaxpr(_Level(min(level.depth, self._order - 1)), traced, flows)[0]

    def _emit(
        self, level: _Level, eqn: Any, flows: Flows, derivative: _Derivative, *args: Any
    ) -> list[Any]:
        results, rule = jaxprs.bind(eqn, *args), derivative.rule
        ruled = rule.outputs if rule else []
        rest = [i for i in floats(results) if i not in ruled]
        results = replaced(results, rest, list(map(jaxprs.stopped, at(rest, results))))
        if rule and ruled:
            found = self._with_rule(level, rule, flows, args, at(ruled, results))
            results = replaced(results, ruled, found)
        for what, places in derivative.refusals.items():
            results = jaxprs.without_a_rule(results, at(places, args), what)
        return results

    def _with_rule(
        self, level: _Level, rule: Traced, flows: Flows, args: Arrays, results: Arrays
    ) -> list[Any]:
        """`results`, by way of a composite from `(vectors, results, args)` that holds `rule`."""
        order = sorted(range(len(args)), key=lambda i: i not in rule.varied)
        vectors = results if rule.is_adjoint else at(rule.varied, args)
        inner = [Flow.VARIED | Flow.LINEAR] * len(vectors)
        inner += [Flow.VARIED] * len(results) * rule.is_adjoint
        inner += [Flow.VARIED if flow else Flow.NONE for flow in at(order, flows)]
        # To transpose a part of a tangent rule is no further derivative.
        is_free = level.is_tangent and Flow.LINEAR in joined(flows)
        deeper = _Level(level.depth + (not is_free), is_tangent=not rule.is_adjoint)
        marked = core.jaxpr_as_fun(self._jaxpr(deeper, rule.jaxpr, inner)[0])

        def with_derivatives(vectors: Arrays, ys: Arrays, xs: Arrays) -> list[Any]:
            return [*ys, *marked(*vectors, *(ys if rule.is_adjoint else ()), *xs)]

        groups = [jnp.zeros_like(x, x.dtype) for x in vectors], results, at(order, args)
        return jaxprs.composite(
            "ad.custom_adjoint" if rule.is_adjoint else "ad.custom_tangent",
            jax.make_jaxpr(with_derivatives)(*groups),
            [x for group in groups for x in group],
            count=len(results),
            variables=len(rule.varied),
        )[: len(results)]
