"""How an op is declared."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tracer.ir.builder import current
from tracer.ir.graph import REGISTRY, Attributes, Region, Tensor, Value
from tracer.ir.traits import Trait

TypeRule: TypeAlias = Callable[..., Tensor | list[Tensor]]


class InvalidIR(Exception):
    """The IR breaks its own rules: a bug in this library, not in the user's code."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise InvalidIR(rule)


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """An operation. Each of its functions takes `(*operands, *regions, **attributes)`.

    Names that start with `stablehlo.` or `chlo.` mean what those dialects say. Ours start with
    `ad.`, and are spelled in StableHLO just before the module is written.
    """

    name: str
    type_rule: TypeRule
    evaluate: Callable[..., Any] | None = None
    """The op's meaning, on NumPy arrays."""
    traits: Collection[Trait] = ()
    expand: Callable[..., Sequence[Value]] | None = None
    """For a transform such as differentiation: emits the ordinary ops that it stands for."""

    def __repr__(self) -> str:
        return self.name

    def has(self, trait: Trait) -> bool:
        return trait in self.traits

    def __call__(self, *operands: Any, **attrs: Any) -> Value:
        """Emit the op, which has one result, into the current builder."""
        return current().emit(self, operands, attrs)[0]

    def emit(
        self, *operands: Value, regions: tuple[Region, ...] = (), **attrs: Any
    ) -> tuple[Value, ...]:
        """Emit the op, which has regions or any number of results."""
        return current().emit(self, operands, attrs, regions)

    def result_types(
        self, operands: Sequence[Value], attrs: Attributes, regions: Sequence[Region]
    ) -> Sequence[Tensor]:
        try:
            types = self.type_rule(*[value.type for value in operands], *regions, **attrs)
        except InvalidIR as error:
            given = ", ".join(str(value.type) for value in operands)
            raise InvalidIR(f"{self.name}({given}) with {attrs}: {error}") from None
        return (types,) if isinstance(types, Tensor) else types

    def register(self) -> Op:
        require(self.name not in REGISTRY, f"{self.name} is declared twice")
        REGISTRY[self.name] = self
        return self


def op(
    name: str,
    evaluate: Callable[..., Any] | None = None,
    *traits: Trait,
    expand: Callable[..., Sequence[Value]] | None = None,
) -> Callable[[TypeRule], Op]:
    """Declare an op by decorating its type rule."""
    return lambda type_rule: Op(name, type_rule, evaluate, traits, expand).register()
