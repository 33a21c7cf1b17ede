"""Helpers for JAX's programs: which values a derivative reaches, and composites to emit."""

from __future__ import annotations

import enum
import functools
import itertools
import operator
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core, source_info_util
from jax.interpreters import mlir

Function = Callable[..., Any]
Arrays = Sequence[Any]

# JAX gives each op the innermost line that is not its own, and an error should not name ours.
source_info_util.register_exclusion(os.path.dirname(__file__))


class Flow(enum.Flag):
    """What a value depends on."""

    NONE = 0
    VARIED = enum.auto()
    """On something that is differentiated."""
    LINEAR = enum.auto()
    """On the tangents or the seeds of the rule that computes it."""


Flows = Sequence[Flow]


def joined(flows: Iterable[Flow]) -> Flow:
    return functools.reduce(operator.or_, flows, Flow.NONE)


def is_float(x: Any) -> bool:
    return hasattr(x, "dtype") and bool(jax.dtypes.issubdtype(x.dtype, jnp.inexact))


def floats(arrays: Arrays) -> list[int]:
    return [i for i, x in enumerate(arrays) if is_float(x)]


def at(places: Iterable[int], items: Arrays) -> list[Any]:
    return [items[i] for i in places]


def replaced(items: Arrays, places: Iterable[int], new: Arrays) -> list[Any]:
    given = dict(zip(places, new, strict=True))
    return [given.get(i, x) for i, x in enumerate(items)]


def types_of(variables: Arrays) -> list[Any]:
    return [x.aval for x in variables]


def has_equation(jaxpr: Any, test: Callable[[Any], bool]) -> bool:
    """At any depth."""
    return any(map(test, jaxpr.eqns)) or any(has_equation(x, test) for x in core.subjaxprs(jaxpr))


def is_written_in(folder: str, eqn: Any) -> bool:
    """Whether this folder of JAX's own source made the equation, and no function that it called."""
    root, traceback = os.path.dirname(jax._src.__file__), eqn.source_info.traceback
    files = (frame.file_name for frame in (traceback.frames if traceback else ()))
    own = itertools.takewhile(lambda file: file.startswith(root), files)
    return any(file.startswith(os.path.join(root, folder)) for file in own)


def bind(eqn: Any, *args: Any) -> list[Any]:
    """Evaluate an equation. A function with a custom rule is just called."""
    if "call_jaxpr" in eqn.params:
        return list(core.jaxpr_as_fun(eqn.params["call_jaxpr"])(*args))
    results = eqn.primitive.bind(*args, **eqn.params)
    return list(results) if eqn.primitive.multiple_results else [results]


_inline: Any = core.Primitive("stablehlo_autodiff_inline")
_inline.multiple_results = True
_inline.def_effectful_abstract_eval(lambda *_, function, results, does: (results, does))
mlir.register_lowering(
    _inline, lambda context, *xs, function, **_: mlir.lower_fun(function)(context, *xs)
)


def computed_by(function: Function, eqn: Any) -> Any:
    """`eqn`, as a call of `function`, which JAX traces only when it lowers the program."""
    kept = frozenset(e for e in eqn.effects if not isinstance(e, jax._src.effects.JaxprInputEffect))
    params = {"function": function, "results": tuple(types_of(eqn.outvars)), "does": kept}
    return eqn.replace(primitive=_inline, params=params, effects=kept)


def composite(name: str, traced: Any, operands: Arrays, **attrs: Any) -> list[Any]:
    """Emit a closed jaxpr as a composite. Its constants go last; JAX would put them first."""
    count = len(operands)

    def decomposition(*inputs: Any, **_: Any) -> Any:
        return jax.core.eval_jaxpr(traced.jaxpr, inputs[count:], *inputs[:count])

    return list(jax.lax.composite(decomposition, name, 1)(*operands, *traced.consts, **attrs))


def stopped(x: Any) -> Any:
    return composite("ad.stop_gradient", jax.make_jaxpr(lambda x: x)(x), [x])[0]


def without_a_rule(results: Arrays, sources: Arrays, what: str) -> list[Any]:
    """`results`, which cannot be differentiated with respect to `sources`."""
    places = floats(results)
    if not (places and sources):
        return list(results)
    ys = at(places, results)
    traced = jax.make_jaxpr(lambda ys, _: ys)(ys, sources)
    return replaced(results, places, composite("ad.no_rule", traced, [*ys, *sources], what=what))


def unordered(found: Any) -> Any:
    """A set of effects, with none that needs a token. Our own pass keeps callbacks in order."""
    is_ordered = jax._src.effects.ordered_effects.contains
    return frozenset(jax._src.debugging.debug_effect if is_ordered(e) else e for e in found)


def unordered_params(eqn: Any) -> dict[str, Any]:
    """Those that make a callback need no token."""
    callbacks: dict[str, dict[str, Any]] = {
        "io_callback": {"ordered": False},
        "debug_print": {"ordered": False},
        "debug_callback": {"effect": jax._src.debugging.debug_effect},
    }
    return callbacks.get(eqn.primitive.name, {})
