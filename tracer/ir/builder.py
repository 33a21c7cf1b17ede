"""The builder through which all IR is made. A subclass may fold or expand what is emitted."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

from tracer.base.dtypes import NDArray
from tracer.base.settings import Settings
from tracer.ir.graph import NOWHERE, Attributes, Constant, Node, Origin, Region, Tensor, Value

if TYPE_CHECKING:
    from tracer.ir.op import Op


class _Active(threading.local):
    """Not a context variable: a task that is made during a trace would inherit that."""

    builder: Builder | None = None
    recorder: Builder | None = None
    """The same, if it `records_python`."""


_ACTIVE = _Active()
# These run no Python, as they are called several times for each operation.
active_builder: Callable[[], Builder | None] = functools.partial(getattr, _ACTIVE, "builder")
active_recorder: Callable[[], Any] = functools.partial(getattr, _ACTIVE, "recorder")


def _activate(builder: Builder | None) -> Builder | None:
    """Return the one that was active."""
    recorder = builder if builder and builder.records_python else None
    outer, _ACTIVE.builder, _ACTIVE.recorder = _ACTIVE.builder, builder, recorder
    return outer


def current() -> Builder:
    builder = _ACTIVE.builder
    assert builder is not None, "IR is emitted only inside a builder"
    return builder


@contextlib.contextmanager
def outside_builders() -> Iterator[None]:
    """Run foreign code as if nothing were being traced."""
    inner = _activate(None)
    try:
        yield
    finally:
        _activate(inner)


class Builder:
    """Collects the type-checked nodes of one region. Ops emit into it while it is entered."""

    records_python = False
    """Whether it is the scope of a trace."""

    def __init__(self, parent: Builder | None = None) -> None:
        self.parent = parent
        self.origin: Origin = parent.origin if parent else NOWHERE
        self.parameters: list[Value] = []
        self.nodes: list[Node] = []

    def __enter__(self) -> Self:
        self._outer = _activate(self)
        return self

    def __exit__(self, *_: object) -> None:
        _activate(self._outer)
        self._outer = None

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """Emit into this builder again, while one inside it is still open."""
        inner = _activate(self)
        try:
            yield
        finally:
            _activate(inner)

    def locate(self, ours: int = 0) -> Origin:
        """The origin of the next node. So many frames, from the caller's on, are `ours`."""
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
        """Start with the parameters and nodes of `region` themselves, to append to it."""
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
        types = op.result_types(operands, attrs, regions)
        self.append(node := Node(op, operands, attrs, regions, types, self, self.locate(1)))
        return node.results

    def append(self, node: Node) -> None:
        self.nodes.append(node)

    def finish(self, results: Sequence[Value]) -> Region:
        return Region(self.parameters, self.nodes, results)

    def build(self, types: Iterable[Tensor], body: Callable[..., Sequence[Value]]) -> Region:
        """The region that `body` emits, given parameters of these types."""
        with self:
            return self.finish(body(*[self.parameter(type) for type in types]))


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
