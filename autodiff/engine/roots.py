"""The implicit function theorem, as the rule for `ad.root`. Importing this registers it.

Each mode solves one linear system. That solution is a root again, of the linearised equation and
with the same solvers, so the rule covers every order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.forward import jvp_region
from autodiff.engine.reverse import vjp_region
from autodiff.engine.rules.registry import RULES, Rule, Tangents
from tracer import ops
from tracer.ir import Node, Region, Value, build_region, replay


def _point(node: Node) -> list[Value]:
    """The residual's arguments. The solution is the node's result, which has a derivative."""
    return [*node.results, *node.operands[1:]]


def _residual_of(node: Node, places: Sequence[int]) -> tuple[Region, list[Value]]:
    """The residual as a function of only some of its arguments, and their values."""
    point = _point(node)

    def body(*own: Value) -> list[Value]:
        arguments = dict(enumerate(point)) | dict(zip(places, own, strict=True))
        return replay(node.regions[0], list(arguments.values()))

    variables = [point[i] for i in places]
    return build_region([x.type for x in variables], body), variables


def _pushed(node: Node, tangents: dict[int, Value]) -> Value:
    residual, variables = _residual_of(node, list(tangents))
    return replay(jvp_region(residual), [*variables, *tangents.values()])[1]


def _pulled(node: Node, places: Sequence[int], d: Value) -> list[Value]:
    """A plain transpose, as adjoints are inside a sweep."""
    residual, variables = _residual_of(node, places)
    gradients = replay(vjp_region(residual, [0]), [*variables, ops.conjugate(d)])[1:]
    return list(map(ops.conjugate, gradients))


def _solved(product: Callable[[Value], Value], b: Value, solvers: Sequence[Region]) -> Value:
    def solve(v: Value, is_transposed: bool) -> Value:
        return replay(solvers[is_transposed], [v])[0]

    return ops.as_root(solve(ops.stop_gradient(b), False), lambda x: product(x) - b, solve)


def _reverse(adjoints: Adjoints, node: Node, seeds: Tangents) -> None:
    (d,), operands = seeds, node.operands
    assert d is not None
    multiplier = _solved(lambda x: _pulled(node, [0], x)[0], -d, node.regions[:0:-1])
    places = [i for i, x in enumerate(operands) if i and adjoints.wants(x)]
    for i, gradient in zip(places, _pulled(node, places, multiplier), strict=True):
        adjoints.add(operands[i], gradient)


def _forward(node: Node, tangents: Tangents) -> Tangents:
    change = _pushed(node, {i: t for i, t in enumerate(tangents) if i and t is not None})
    return [_solved(lambda x: _pushed(node, {0: x}), -change, node.regions[1:])]


RULES[ops.root] = Rule(_reverse, _forward)
