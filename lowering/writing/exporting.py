"""The passes that let us read an exported module back without loss.

An op of ours whose spelling would not read back as itself becomes a `stablehlo.composite`, which
any consumer can run by its decomposition.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar

from lowering.writing.legaliser import LowerControlFlow
from lowering.writing.spelling.registry import Verbatim, raw
from tracer import ops
from tracer.base import dtypes
from tracer.base.errors import CompileError
from tracer.ir import (
    REGISTRY,
    Attributes,
    Builder,
    Node,
    Op,
    Pass,
    Peephole,
    Region,
    Trait,
    Value,
    current,
    replay,
)

VERSION = 1
"""Of our composites. Stored modules hold them, so a name's meaning can never change within one."""

_READ_BACK_AS_THEY_ARE = {
    *(ops.reduce_sum, ops.reduce_prod, ops.cumsum, ops.convolution, ops.gather, ops.sort_order),
    *(ops.loop, ops.check, ops.custom_adjoint, ops.empty),
}
# The serialiser would replace CHLO and these complex functions by long approximations.
_ONLY_FOR_KINDS = {ops.power: dtypes.INTEGER, ops.bitcast: dtypes.INTEGER} | dict.fromkeys(
    [ops.sqrt, ops.exp, ops.log, ops.log1p], dtypes.COMPLEX
)


def _composite_name(op: Op) -> str | None:
    is_plain = op.name.startswith("stablehlo.") and op not in _ONLY_FOR_KINDS
    if is_plain or op.expand or op in _READ_BACK_AS_THEY_ARE or REGISTRY.get(op.name) is not op:
        return None
    return "ad." + op.name.partition(".")[2]


def require_no_host_calls(region: Region) -> None:
    for node in region.walk():
        if node.op.has(Trait.HOST):
            raise CompileError.at_line(
                f"`{node.op.name}` calls Python code, which a module cannot hold.",
                "Use `ad.compile`, or functions that the manual does not mark as host calls.",
                node.source,
            )


def op_of_composite(name: str) -> Op | None:
    return next((op for op in REGISTRY.values() if _composite_name(op) == name), None)


def _dictionary(entries: Attributes) -> Verbatim:
    def spelled(x: Any) -> str:
        if isinstance(x, tuple):
            return f"[{', '.join(map(spelled, x))}]"
        if isinstance(x, str):
            return f'"{x}"'
        return f"{x:.17e}" if isinstance(x, float) else str(x).lower()

    return Verbatim(f"{{{', '.join(f'{key} = {spelled(x)}' for key, x in entries.items())}}}")


def _composite(
    name: str, operands: Sequence[Value], body: Region, attrs: Attributes
) -> Sequence[Value]:
    return raw(
        "stablehlo.composite",
        operands,
        body.result_types,
        name=Verbatim(f'"{name}"'),
        composite_attributes=_dictionary(attrs),
        decomposition=body,
        version=Verbatim(f"{VERSION} : i32"),
    )


class ForgetEquations(Peephole):
    """No composite holds a root's equation, so a module that is read back has no rule for it."""

    rules: ClassVar = {
        ops.root: lambda *inputs: ops.no_rule(*inputs[:-3], what="an exported implicit solution")
    }


class MakeComposites(Pass):
    def __init__(self, legalise: Callable[[Region], Region]) -> None:
        """`legalise` finishes each decomposition."""
        super().__init__()
        self._legalise = legalise
        self._decompositions: dict[Hashable, Region] = {}

    def visit(self, node: Node) -> Sequence[Value]:
        op, attrs, name = node.op, node.attrs, _composite_name(node.op)
        if op is ops.custom_adjoint:
            return self._with_rule(node)
        if name is None or node.operands[0].kind not in _ONLY_FOR_KINDS.get(op, dtypes.ANY):
            return self.copy(node)
        types = [x.type for x in node.operands]
        key = op, *types, *attrs.items()
        if key not in self._decompositions:
            alone = Builder(current()).build(types, lambda *xs: op.emit(*xs, **attrs))
            self._decompositions[key] = self._legalise(alone)
        written = {name: x for name, x in attrs.items() if name != "dtype"}  # the result has it
        return _composite(name, self.copies_of(node.operands), self._decompositions[key], written)

    def _with_rule(self, node: Node) -> Sequence[Value]:
        """The rule is stored in further results of the composite, which nothing reads."""
        operands, count = self.copies_of(node.operands), node.attrs["count"]
        back = self.visit_region(node, node.regions[0])
        captured = [x for x in back.captures if x not in operands[count:]]
        inputs = [*map(ops.zeros_like, operands[:count]), *operands, *captured]

        def body(*parameters: Value) -> list[Value]:
            own = dict(zip(inputs[2 * count :], parameters[2 * count :], strict=True))
            return [*parameters[count : 2 * count], *replay(back, parameters[: 2 * count], own)]

        decomposition = self._legalise(Builder(current()).build([x.type for x in inputs], body))
        return _composite("ad.custom_adjoint", inputs, decomposition, {"count": count})[:count]


class LowerControlFlowWithHints(LowerControlFlow):
    """Each loop also says what reverse mode needs to know of it."""

    def loop_attributes(self, bound: int | None, schedule: ops.Schedule) -> Attributes:
        hints = {"bound": bound, **(vars(schedule) if schedule else {})}
        return {"ad.loop": _dictionary({key: x for key, x in hints.items() if x is not None})}
