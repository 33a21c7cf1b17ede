"""Types, values, nodes and regions. None of them changes once it is built."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final, NamedTuple, TypeAlias

from tracer.base.dtypes import KINDS, DType, NDArray
from tracer.base.settings import DEFAULTS, Settings
from tracer.base.source import UNKNOWN, Source
from tracer.ir.traits import Trait

if TYPE_CHECKING:
    from tracer.ir.builder import Builder
    from tracer.ir.op import Op

Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = tuple[int, ...]
Attributes: TypeAlias = Mapping[str, Any]

REGISTRY: dict[str, Op] = {}


class Tensor(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def kind(self) -> str:
        return KINDS[self.dtype]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def _operator(name: str, *, flip: bool = False, **attrs: str) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Value | complex) -> Value:
        operands = (other, self) if flip else (self, other)
        return REGISTRY[f"stablehlo.{name}"](*operands, **attrs)

    return apply


class Value:
    """A parameter of a region, or a result of a node.

    Its operators emit StableHLO's ops, which neither broadcast nor promote. `==` is identity.
    """

    __slots__ = ("producer", "scope", "type")
    __array_ufunc__ = None  # so that `numpy_scalar * value` comes here

    def __init__(self, type: Tensor, producer: Node | None, scope: Builder | None) -> None:
        self.type: Final = type
        self.producer: Final = producer
        self.scope: Final = scope

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return self.type.size

    @property
    def nbytes(self) -> int:
        return self.type.nbytes

    @property
    def kind(self) -> str:
        return KINDS[self.type.dtype]

    def __repr__(self) -> str:
        return f"<{self.type} from {self.producer.op.name if self.producer else 'outside'}>"

    def __bool__(self) -> bool:
        raise TypeError("an IR value has no truth value")

    def __neg__(self) -> Value:
        return REGISTRY["stablehlo.negate"](self)

    def __invert__(self) -> Value:
        return REGISTRY["stablehlo.not"](self)

    __add__ = _operator("add")
    __radd__ = _operator("add", flip=True)
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", flip=True)
    __mul__ = _operator("multiply")
    __rmul__ = _operator("multiply", flip=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", flip=True)
    __pow__ = _operator("power")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lt__ = _operator("compare", comparison_direction="LT")
    __le__ = _operator("compare", comparison_direction="LE")
    __gt__ = _operator("compare", comparison_direction="GT")
    __ge__ = _operator("compare", comparison_direction="GE")


class Constant(Value):
    """A literal. It belongs to no region, so any region may use it."""

    __slots__ = ("array",)

    def __init__(self, array: NDArray) -> None:
        Value.__init__(self, tuple.__new__(Tensor, (array.shape, array.dtype)), None, None)
        self.array: Final = array

    def __repr__(self) -> str:
        return f"<{self.type} constant>"


class Origin(NamedTuple):
    """Where an operation was traced. Whatever a pass makes of it has the same origin."""

    source: Source = UNKNOWN
    settings: Settings = DEFAULTS


NOWHERE = Origin()


class Node:
    """One use of an op."""

    __slots__ = ("attrs", "op", "operands", "origin", "regions", "results")
    __match_args__ = ("op", "operands", "attrs")

    def __init__(
        self,
        op: Op,
        operands: tuple[Value, ...],
        attrs: Attributes,
        regions: tuple[Region, ...],
        types: Sequence[Tensor],
        scope: Builder,
        origin: Origin,
    ) -> None:
        self.op: Final = op
        self.operands: Final = operands
        self.attrs: Final = attrs
        self.regions: Final = regions
        self.origin: Final = origin
        self.results: Final[tuple[Value, ...]] = (
            (Value(types[0], self, scope),)
            if len(types) == 1  # nearly always, and a comprehension costs as much as the rest
            else tuple([Value(t, self, scope) for t in types])
        )

    @property
    def source(self) -> Source:
        return self.origin.source

    def walk(self) -> Iterator[Node]:
        """This node, and then every node in its regions."""
        yield self
        for region in self.regions:
            yield from region.walk()

    @property
    def has_effects(self) -> bool:
        return self.op.has(Trait.EFFECT) or any(region.has_effects for region in self.regions)

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The operands, and whatever the regions use from outside."""
        if not self.regions:
            return self.operands
        return (*self.operands, *(value for region in self.regions for value in region.captures))


class Region:
    """A function body. It may use the values of the regions around it."""

    def __init__(
        self, parameters: Sequence[Value], nodes: Sequence[Node], results: Sequence[Value]
    ) -> None:
        self.parameters: Final = tuple(parameters)
        self.nodes: Final = tuple(nodes)
        self.results: Final = tuple(results)

    @property
    def parameter_types(self) -> list[Tensor]:
        return [value.type for value in self.parameters]

    @property
    def result_types(self) -> list[Tensor]:
        return [value.type for value in self.results]

    def walk(self) -> Iterator[Node]:
        """Every node, those of inner regions included, in the order of the program."""
        for node in self.nodes:
            if node.regions:
                yield from node.walk()
            else:
                yield node

    @cached_property
    def last_uses(self) -> list[list[Value]]:
        """For each node, the values that nothing needs after it."""
        last = {x: i for i, node in enumerate(self.nodes) for x in (*node.inputs, *node.results)}
        dying: list[list[Value]] = [[] for _ in self.nodes]
        for value in last.keys() - set(self.results):
            dying[last[value]].append(value)
        return dying

    @cached_property
    def constants(self) -> dict[Value, NDArray]:
        """The contents of each one that is an operand of its own nodes."""
        return {x: x.array for node in self.nodes for x in node.operands if type(x) is Constant}

    @cached_property
    def captures(self) -> tuple[Value, ...]:
        defined = {*self.parameters, *(value for node in self.nodes for value in node.results)}
        used = [*(value for node in self.nodes for value in node.inputs), *self.results]
        free = (value for value in used if value not in defined and type(value) is not Constant)
        return tuple(dict.fromkeys(free))

    @cached_property
    def has_effects(self) -> bool:
        return any(node.has_effects for node in self.nodes)

    def without_dead_code(
        self,
        given: Container[Value] = (),
        must_run: Callable[[Node], bool] = operator.attrgetter("has_effects"),
    ) -> Region:
        """Only the nodes that lead from the `given` values to a result, or to one that must run."""
        live, kept = {x for x in self.results if x not in given}, []
        for node in reversed(self.nodes):
            if not live.isdisjoint(node.results) or must_run(node):
                live.update(itertools.filterfalse(given.__contains__, node.inputs))
                kept.append(node)
        return Region(self.parameters, kept[::-1], self.results)

    def only_for_results(self, given: Container[Value] = ()) -> Region:
        """The same, but effects go too: a recomputation need not repeat a run-time check."""
        return self.without_dead_code(given, must_run=lambda _: False)
