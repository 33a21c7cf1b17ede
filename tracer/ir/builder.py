"""The builder through which all IR is made, and the driver that copies a region into it.

A pass is a builder that overrides `emit`; running the pass is replaying a region into it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from tracer.base.dtypes import NDArray
from tracer.base.settings import Settings
from tracer.ir.graph import NOWHERE, Attributes, Constant, Node, Origin, Region, Tensor, Value

if TYPE_CHECKING:
    from tracer.ir.op import Op

Copies: TypeAlias = dict[Value, Value]

_BUILDER: ContextVar[Builder | None] = ContextVar("builder", default=None)
active_builder = _BUILDER.get


def current() -> Builder:
    builder = _BUILDER.get()
    assert builder is not None, "IR is emitted only inside a builder"
    return builder


class Builder:
    """Collects the type-checked nodes of one region. Ops emit into it while it is entered."""

    def __init__(self, parent: Builder | None = None) -> None:
        self.parent = parent
        self.origin: Origin = parent.origin if parent else NOWHERE
        self.parameters: list[Value] = []
        self.nodes: list[Node] = []

    def __enter__(self) -> Self:
        self._token = _BUILDER.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _BUILDER.reset(self._token)

    def locate(self) -> Origin:
        """The origin of the next node."""
        return self.origin

    def settings(self) -> Settings:
        return self.locate().settings

    @contextlib.contextmanager
    def configured(self, **options: Any) -> Iterator[None]:
        """Emit ops that keep other options than those in force."""
        outer, (source, settings) = self.origin, self.locate()
        self.origin = Origin(source, settings._replace(config=settings.config._replace(**options)))
        try:
            yield
        finally:
            self.origin = outer

    def nested(self) -> Builder:
        """A builder for a region inside this one."""
        return type(self)(self)

    def parameter(self, type: Tensor) -> Value:
        self.parameters.append(Value(type, None, self))
        return self.parameters[-1]

    def adopt(self, region: Region) -> None:
        """Go on from the end of `region`, with its very values."""
        self.parameters += region.parameters
        self.nodes += region.nodes

    def constant(self, array: NDArray) -> Value:
        return Constant(array)

    def emit(
        self,
        op: Op,
        operands: tuple[Value, ...],
        attrs: Attributes,
        regions: tuple[Region, ...] = (),
    ) -> tuple[Value, ...]:
        node = Node(op, operands, attrs, regions, op.result_types(operands, attrs, regions), self)
        self.nodes.append(node)
        return node.results

    def finish(self, results: Sequence[Value]) -> Region:
        return Region(self.parameters, self.nodes, results)

    def build(self, types: Iterable[Tensor], body: Callable[..., Sequence[Value]]) -> Region:
        """The region that `body` emits, given parameters of these types."""
        with self:
            return self.finish(body(*[self.parameter(type) for type in types]))

    def rebuild(self, region: Region) -> Region:
        return self.build(region.parameter_types, lambda *arguments: replay(region, arguments))


class Expander(Builder):
    """Replaces each transform by the ops that it stands for."""

    def emit(
        self,
        op: Op,
        operands: tuple[Value, ...],
        attrs: Attributes,
        regions: tuple[Region, ...] = (),
    ) -> tuple[Value, ...]:
        if op.expand:
            return tuple(op.expand(*operands, *regions, **attrs))
        return super().emit(op, operands, attrs, regions)


def build_region(types: Iterable[Tensor], body: Callable[..., Sequence[Value]]) -> Region:
    """A region nested in the current one."""
    return current().nested().build(types, body)


def replay(
    region: Region,
    arguments: Sequence[Value],
    copies: Copies | None = None,
    copy_node: Callable[[Node, Copies], None] | None = None,
) -> list[Value]:
    """Copy `region` into the current builder, and return the copies of its results.

    `copies` maps old values to new ones. A captured value that it lacks stands for itself.
    A pass that must see the old nodes gives a `copy_node`, which adds their results to `copies`.
    """
    builder = current()
    copies = {} if copies is None else copies
    copies.update(zip(region.parameters, arguments, strict=True))
    outer_origin = builder.origin
    try:
        for node in region.nodes:
            builder.origin = node.origin
            (copy_node or replay_node)(node, copies)
    finally:
        builder.origin = outer_origin
    return [_copy_of(value, builder, copies) for value in region.results]


def closed(region: Region) -> Region:
    """`region`, taking what it captures as further parameters."""
    inputs = [*region.parameters, *region.captures]
    return Builder().rebuild(Region(inputs, region.nodes, region.results))


def replay_node(
    node: Node, copies: Copies, copy_body: Callable[..., list[Value]] = replay, **changes: Any
) -> None:
    """Copy `node`, with `changes` to its attributes."""
    builder = current()
    builder.origin = node.origin
    operands = tuple([_copy_of(value, builder, copies) for value in node.operands])
    regions = tuple([_copy_nested(region, copies, copy_body) for region in node.regions])
    attrs = {**node.attrs, **changes} if changes else node.attrs
    results = builder.emit(node.op, operands, attrs, regions)
    copies.update(zip(node.results, results, strict=True))


def _copy_nested(region: Region, copies: Copies, copy_body: Callable[..., list[Value]]) -> Region:
    return build_region(region.parameter_types, lambda *inner: copy_body(region, inner, copies))


def _copy_of(value: Value, builder: Builder, copies: Copies) -> Value:
    copy = copies.get(value)
    if copy is not None:
        return copy
    return builder.constant(value.array) if type(value) is Constant else value
