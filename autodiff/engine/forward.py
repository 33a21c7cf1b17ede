"""Forward mode: from a region to one that carries tangents along."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from autodiff.engine.activity import active_values, varied_state
from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules import rule_for
from autodiff.engine.rules.registry import Rule, Tangents
from autodiff.engine.transposing import transposed, transposed_adjoint_rule
from tracer import ops
from tracer.ir import (
    Builder,
    Copies,
    Node,
    Pass,
    Region,
    Trait,
    Value,
    build_region,
    checked,
    current,
    op,
    replay,
    require,
)

_Found = tuple[Sequence[Value], Mapping[int, Value | None]]
"""The results of a node, and their tangents by place."""


class _Jvp(Pass):
    """Copies one region, with each node followed by its tangent."""

    def __init__(self, region: Region, tangents: dict[Value, Value], copies: Copies) -> None:
        """`tangents` are new values, for the old parameters and captures that have one."""
        super().__init__(copies)
        self._region, self._tangents = region, tangents
        self._active = active_values(region, tangents, region.results)

    def emit(self, arguments: Sequence[Value], places: Sequence[int]) -> list[Value]:
        """The results of the region, and then the tangents of those at `places`."""
        results, old = self.inline(self._region, arguments), self._region.results
        return [*results, *(self._tangent(old[i]) for i in places)]

    def _tangent(self, x: Value) -> Value:
        return self._tangents[x] if x in self._tangents else ops.zeros_like(x)

    def _captured_tangents(self, region: Region) -> dict[Value, Value]:
        return {x: self._tangents[x] for x in region.captures if x in self._tangents}

    def visit(self, node: Node) -> Sequence[Value]:
        wanted = [i for i, y in enumerate(node.results) if y in self._active]
        if not wanted or self._tangents.keys().isdisjoint(node.inputs):
            return Pass(self.copies).copy(node)
        rule = {ops.loop: self._loop, ops.case: self._case}.get(node.op, self._by_rule)
        results, tangents = rule(node, wanted)
        for i in wanted:
            if (tangent := tangents.get(i)) is not None:
                self._tangents[node.results[i]] = tangent
                if node.origin.settings.config.debug_nans:
                    ops.check_for_nan(tangent, node.op.name, "forward", node.source)
        return results[: len(node.results)]

    def _by_rule(self, node: Node, wanted: Sequence[int]) -> _Found:
        rule, results = rule_for(node), Pass(self.copies).copy(node)
        new, given = results[0].producer, [self._tangents.get(x) for x in node.operands]
        assert new is not None
        if rule.forward is None:
            return results, _by_transposition(rule, new, given, wanted)
        return results, dict(enumerate(rule.forward(new, given)))

    def _loop(self, node: Node, wanted: Sequence[int]) -> _Found:
        """One loop that carries the tangents beside the state."""
        (body,), count = node.regions, len(node.operands)
        varied = varied_state(node, self._tangents.keys() & node.inputs)

        def step(*carried: Value) -> list[Value]:
            own = dict(zip((body.parameters[i] for i in varied), carried[count:], strict=True))
            inner = _Jvp(body, self._captured_tangents(body) | own, self.copies)
            return inner.emit(carried[:count], varied)

        operands = self.copies_of(node.operands) + [self._tangent(node.operands[i]) for i in varied]
        both = build_region([x.type for x in operands], step)
        results = ops.loop.emit(*operands, regions=(both,), **node.attrs)
        return results, dict(zip(varied, results[count:], strict=True))

    def _case(self, node: Node, wanted: Sequence[int]) -> _Found:
        inner = (_Jvp(b, self._captured_tangents(b), self.copies) for b in node.regions)
        branches = tuple(build_region([], functools.partial(jvp.emit, [], wanted)) for jvp in inner)
        results = ops.case.emit(*self.copies_of(node.operands), regions=branches)
        return results, dict(zip(wanted, results[len(node.results) :], strict=True))


def _by_transposition(
    rule: Rule, node: Node, tangents: Tangents, wanted: Sequence[int]
) -> dict[int, Value]:
    """A reverse rule is linear in its seeds, and the forward rule is its transpose."""
    given = {x: t for x, t in zip(node.operands, tangents, strict=True) if t is not None}

    def backwards(*seeds: Value) -> list[Value]:
        adjoints, by_place = Adjoints(set(given)), dict(zip(wanted, seeds, strict=True))
        rule.reverse(adjoints, node, [by_place.get(i) for i in range(len(node.results))])
        return [adjoints.total(x) for x in given]

    linear = build_region([node.results[i].type for i in wanted], backwards)
    transpose = transposed_adjoint_rule if node.op is ops.custom_adjoint else transposed
    return dict(zip(wanted, transpose(linear, list(given.values())), strict=True))


def jvp_region(region: Region) -> Region:
    """A region that also takes a tangent for each parameter, and returns one for each result."""
    count = len(region.parameters)

    def body(*parameters: Value) -> list[Value]:
        tangents = dict(zip(region.parameters, parameters[count:], strict=True))
        return _Jvp(region, tangents, {}).emit(parameters[:count], range(len(region.results)))

    return checked(
        "forward mode", Builder(current()).build(region.parameter_types * 2, body), region
    )


def _expand(*inputs: Any) -> list[Value]:
    *operands, body = inputs
    return replay(jvp_region(body), operands)


@op("ad.forward", None, Trait.DERIVATIVE, expand=_expand)
def forward(*inputs: Any) -> list[Any]:
    """`jvp_region(body)`, applied to the operands."""
    *operands, body = inputs
    require(operands == body.parameter_types * 2, "the body's arguments, then their tangents")
    return [*body.result_types, *body.result_types]


def with_tangents(
    body: Region, arguments: Sequence[Value], tangents: Sequence[Value]
) -> tuple[Sequence[Value], Sequence[Value]]:
    """The results of `body`, and their tangents."""
    results = forward.emit(*arguments, *tangents, regions=(body,))
    return results[: len(body.results)], results[len(body.results) :]
