"""Group a region's nodes into kernels, such that no path leaves a kernel and enters it again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lowering.platforms.native.kernels import kernel
from tracer.ir import Node, Pass, Region, Value


class _Stage(NamedTuple):
    """The nodes of a kernel. With no `kind`, those that XLA runs before the kernels of a level."""

    level: int = 0
    kind: int = 0


class OutlineClusters(Pass):
    """A subclass says which nodes can share a kernel, and emits it."""

    def kind_of(self, node: Node) -> int:
        """Nodes of one kind can share a kernel. 0 for one that stays with XLA."""
        raise NotImplementedError

    def needs_finished(self, node: Node) -> Sequence[bool]:
        """For each input: whether it must come from an earlier kernel, and not the node's own."""
        return [False] * len(node.inputs)

    def pays(self, nodes: Sequence[Node]) -> bool:
        raise NotImplementedError

    def emit_kernel(self, body: Region) -> Sequence[Value]:
        raise NotImplementedError

    def run(self, region: Region) -> Region:
        return super().run(region).without_dead_code() if self._applies(region) else region

    def _applies(self, region: Region) -> bool:
        inner = (part for node in region.nodes if node.op is not kernel for part in node.regions)
        members = list(filter(self.kind_of, region.nodes))
        has_one = bool(members) and any(is_chosen for _, is_chosen in self._stages(region))
        return has_one or any(map(self._applies, inner))

    def visit_region(self, owner: Node, region: Region) -> Region:
        if owner.op is kernel:
            return region
        return super().visit_region(owner, region).without_dead_code()

    def _stages(self, region: Region) -> list[tuple[list[Node], bool]]:
        """In order, each with whether it is to be a kernel. A node joins the earliest that has its
        inputs, and effects keep their order."""
        stages: dict[_Stage, list[Node]] = defaultdict(list)
        made_in: dict[Value, _Stage] = {}
        latest_effect = _Stage()
        for node in region.nodes:
            kind, level = self.kind_of(node), 0
            waits = self.needs_finished(node) if kind else [True] * len(node.inputs)
            sources = [
                (made_in.get(x, _Stage()), w) for x, w in zip(node.inputs, waits, strict=True)
            ]
            for source, must_wait in sources + [(latest_effect, False)] * node.has_effects:
                is_later = bool(source.kind) and (must_wait or source.kind != kind)
                level = max(level, source.level + is_later)
            stages[stage := _Stage(level, kind)].append(node)
            made_in.update(dict.fromkeys(node.results, stage))
            latest_effect = stage if node.has_effects else latest_effect
        return [(stages[key], bool(key.kind) and self.pays(stages[key])) for key in sorted(stages)]

    def inline(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        stages = self._stages(region)
        if not any(is_chosen for _, is_chosen in stages):
            return super().inline(region, arguments)
        self.copies.update(zip(region.parameters, arguments, strict=True))
        for nodes, is_chosen in stages:
            if not is_chosen:
                super().inline(Region((), nodes, ()), ())
                continue
            others = set(region.nodes).difference(nodes)
            used = {*region.results, *(x for node in others for x in node.inputs)}
            body = Region((), nodes, [y for node in nodes for y in node.results if y in used])
            if body.results or body.has_effects:
                self.copies.update(zip(body.results, self.emit_kernel(body), strict=True))
        return self.copies_of(region.results)
