"""Emit one batched op for each pack, if that makes the program much shorter.

XLA takes milliseconds to compile each op, however small, and so many seconds over the thousands
that a recursion or a list of small matrices leaves.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lowering.passes.batching import BATCHING_RULES, batch
from lowering.passes.batching.transform import Operand
from lowering.passes.packing.scheduling import packs_of
from lowering.passes.packing.wiring import Layout, Wiring, has_addresses
from tracer import ops
from tracer.ir import Builder, Node, Pass, Region, Trait, Value, active_builder, checked, current

FEWEST_OPS = 200
LEAST_GAIN = 2.0
_OPS_PER_PACK = 2.5
"""With those that fetch its operands, at the least."""
_LARGEST_BATCH = 64


class _Emitter:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring, self._layout = wiring, Layout(wiring)

    def emit(
        self, region: Region, packs: Sequence[Sequence[Node]], arguments: Sequence[Value]
    ) -> list[Value]:
        self._place(region.parameters, arguments)
        for pack in packs:
            current().origin = pack[0].origin
            if len(pack) > 1:
                self._batched(pack)
            else:
                (node,) = pack
                copies = {x: self._value(x) for x in node.inputs}
                self._place(node.results, Pass(copies).copy(node))
        return list(map(self._value, region.results))

    def _place(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        self._layout.homes.update((x, (y, 0)) for x, y in zip(old, new, strict=True))

    def _value(self, x: Value) -> Value:
        if has_addresses(x):
            return self._layout.fetch(self._wiring.addresses(x))
        return self._layout.home_of(x)[0]

    def _operand(self, lanes: Sequence[Value]) -> Operand:
        addresses = np.array(list(map(self._wiring.addresses, lanes)))
        if (addresses == addresses[0]).all():
            return Operand(self._value(lanes[0]), False, len(lanes))
        return Operand(self._layout.fetch(addresses), True, len(lanes))

    def _batched(self, pack: Sequence[Node]) -> None:
        first = pack[0]
        operands = map(self._operand, zip(*(node.operands for node in pack), strict=True))
        result = BATCHING_RULES[first.op][0](*operands, **first.attrs)
        stack = result if isinstance(result, Value) else result[0]
        for lane, node in enumerate(pack):
            self._layout.homes[node.results[0]] = stack, lane * first.results[0].size


def _length(region: Region) -> int:
    return sum(len(node.operands) for node in region.nodes)


def _may_be_reordered(region: Region) -> bool:
    """A checkpoint is a stretch of ops, and a NaN is blamed on the line of one op."""
    settings = {node.origin.settings for node in region.nodes}
    is_one_stretch = len({each.checkpoints for each in settings}) <= 1
    return is_one_stretch and not any(each.config.debug_nans for each in settings)


def _packed(region: Region, outputs: Sequence[Value] | None) -> Region:
    if len(region.nodes) < FEWEST_OPS or not _may_be_reordered(region):
        return region
    wiring = Wiring()
    packs = packs_of(region, wiring, outputs)
    if LEAST_GAIN * _OPS_PER_PACK * len(packs) > len(region.nodes):
        return region
    new = Builder(active_builder()).build(
        region.parameter_types, lambda *xs: _Emitter(wiring).emit(region, packs, xs)
    )
    is_shorter = LEAST_GAIN * _length(new) <= _length(region)
    return checked("Pack", new, before=region) if is_shorter else region


def _repeats(outer: Node, derivative: Node) -> bool:
    """Whether `outer` runs the body many times. Its ops then fuse better than gathers would."""
    if outer.op is not batch:
        return outer.op is ops.loop
    (body,) = derivative.regions
    primals = *derivative.operands[: len(body.parameters)], *body.captures
    is_jacobian = set(primals) <= set(outer.regions[0].captures)
    return not is_jacobian and outer.operands[0].shape[0] > _LARGEST_BATCH


class PackBodies(Pass):
    """Lets a subclass pack a body before it is differentiated, so that its derivative is short."""

    def __init__(self, copies: dict[Value, Value] | None = None) -> None:
        super().__init__(copies)
        self._around: list[Node] = []

    def copy(self, node: Node) -> tuple[Value, ...]:
        if not node.regions:
            return super().copy(node)
        self._around.append(node)
        results = super().copy(node)
        self._around.pop()
        return results

    def packed(self, owner: Node, body: Region) -> Region:
        """Only the outermost derivative knows which values are active."""
        outer = self._around[:-1]
        if not owner.op.has(Trait.DERIVATIVE) or any(
            node.op.has(Trait.DERIVATIVE) or _repeats(node, owner) for node in outer
        ):
            return body
        seeded = owner.attrs.get("seeded", range(len(body.results)))
        return _packed(body, [body.results[i] for i in seeded])


class Pack(Pass):
    """For the outermost region of a program that will not be differentiated any more."""

    def run(self, region: Region) -> Region:
        return _packed(region, None)
