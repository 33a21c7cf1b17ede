"""The pass driver: the one loop that copies a region, through which every pass runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from tracer.ir.builder import Builder, Expander, build_region, current
from tracer.ir.debugging import checked
from tracer.ir.graph import Constant, Node, Region, Value
from tracer.ir.op import Op

Copies: TypeAlias = dict[Value, Value]


class Pass:
    """Copies a region, node by node, into a builder. A subclass overrides `visit`."""

    builder: ClassVar[type[Builder]] = Builder
    """What `run` emits into."""

    def __init__(self, copies: Copies | None = None) -> None:
        self.copies = {} if copies is None else copies
        """From old values to new ones. A captured value that it lacks stands for itself."""

    def visit(self, node: Node) -> Sequence[Value]:
        """Emit what takes the place of `node`, and return a value for each of its results."""
        return self.copy(node)

    def visit_region(self, owner: Node, region: Region) -> Region:
        """The new form of one of the regions of `owner`."""
        return build_region(region.parameter_types, lambda *xs: self.inline(region, xs))

    def copy(self, node: Node) -> tuple[Value, ...]:
        regions = tuple([self.visit_region(node, region) for region in node.regions])
        return current().emit(node.op, tuple(self.copies_of(node.operands)), node.attrs, regions)

    def copies_of(self, values: Iterable[Value]) -> list[Value]:
        copies, constant = self.copies, current().constant
        return [
            copies[x] if x in copies else constant(x.array) if type(x) is Constant else x
            for x in values
        ]

    def inline(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        """Visit the nodes of `region` in the current builder; return the copies of its results."""
        builder = current()
        outer_origin = builder.origin
        self.copies.update(zip(region.parameters, arguments, strict=True))
        try:
            for node in region.nodes:
                builder.origin = node.origin
                self.copies.update(zip(node.results, self.visit(node), strict=True))
        finally:
            builder.origin = outer_origin
        return self.copies_of(region.results)

    def run(self, region: Region) -> Region:
        """A new region in place of `region`."""
        result = self.builder().build(region.parameter_types, lambda *xs: self.inline(region, xs))
        return checked(type(self).__name__, result, before=region)


class Peephole(Pass):
    """A pass that is a table. A rule takes `(*operands, *regions, **attrs)` of the new node, and
    returns what replaces it, or None to keep it."""

    rules: ClassVar[Mapping[Op, Callable[..., Any]]]

    def visit(self, node: Node) -> Sequence[Value]:
        if node.op not in self.rules:
            return self.copy(node)
        regions = tuple([self.visit_region(node, region) for region in node.regions])
        operands = self.copies_of(node.operands)
        found = self.rules[node.op](*operands, *regions, **node.attrs)
        if found is None:
            return node.op.emit(*operands, regions=regions, **node.attrs)
        return [found] if isinstance(found, Value) else found

    def run(self, region: Region) -> Region:
        applies = any(node.op in self.rules for node in region.walk())
        return super().run(region) if applies else region


class ExpandTransforms(Pass):
    builder = Expander


def replay(region: Region, arguments: Sequence[Value], copies: Copies | None = None) -> list[Value]:
    """Copy `region` into the current builder unchanged, and return the copies of its results."""
    return Pass(copies).inline(region, arguments)


def closed(region: Region) -> Region:
    """`region`, taking what it captures as further parameters."""
    whole = Region([*region.parameters, *region.captures], region.nodes, region.results)
    return Builder().build(whole.parameter_types, lambda *xs: replay(whole, xs))
