"""Write a module for others to run, and for us to read back without loss.

An op of ours whose spelling would not read back as itself becomes a `stablehlo.composite`, which
any consumer can run by its decomposition. A failed check could not be reported, so
none is made.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from lowering.passes import optimiser
from lowering.writing.legaliser import Legaliser, legalise
from lowering.writing.spelling.registry import Verbatim, raw
from lowering.writing.writer import write
from tracer import ops
from tracer.base import dtypes
from tracer.ir import REGISTRY, Attributes, Builder, Op, Region, Value, replay

VERSION = 1
"""Of our composites. Stored modules hold them, so a name's meaning can never change within one."""

_READ_BACK_AS_THEY_ARE = {
    *(ops.reduce_sum, ops.reduce_prod, ops.cumsum, ops.convolution, ops.gather, ops.sort_order),
    *(ops.loop, ops.check, ops.custom_adjoint),
}
# The serialiser would replace CHLO and these complex functions by long approximations.
_ONLY_FOR_KINDS = {ops.power: dtypes.INTEGER, ops.bitcast: dtypes.INTEGER} | dict.fromkeys(
    [ops.sqrt, ops.exp, ops.log, ops.log1p], dtypes.COMPLEX
)
COMPOSITES: dict[str, Op] = {
    "ad." + op.name.partition(".")[2]: op
    for op in REGISTRY.values()
    if (not op.name.startswith("stablehlo.") or op in _ONLY_FOR_KINDS)
    and not (op.expand or op in _READ_BACK_AS_THEY_ARE)
}
_NAMES = {op: name for name, op in COMPOSITES.items()}


def _dictionary(entries: Attributes) -> Verbatim:
    def spelled(x: Any) -> str:
        if isinstance(x, tuple):
            return f"[{', '.join(map(spelled, x))}]"
        if isinstance(x, str):
            return f'"{x}"'
        return f"{x:.17e}" if isinstance(x, float) else str(x).lower()

    return Verbatim(f"{{{', '.join(f'{key} = {spelled(x)}' for key, x in entries.items())}}}")


def _composite(name: str, operands: Sequence[Value], body: Region, attrs: Attributes) -> Any:
    return raw(
        "stablehlo.composite",
        operands,
        body.result_types,
        name=Verbatim(f'"{name}"'),
        composite_attributes=_dictionary(attrs),
        decomposition=body,
        version=Verbatim(f"{VERSION} : i32"),
    )


class _Exporter(Legaliser):
    def __init__(self, parent: Builder | None = None) -> None:
        super().__init__(parent)
        self._decompositions: dict[Hashable, Region] = getattr(parent, "_decompositions", {})

    def emit(
        self,
        op: Op,
        operands: tuple[Value, ...],
        attrs: Attributes,
        regions: tuple[Region, ...] = (),
    ) -> tuple[Value, ...]:
        if op is ops.custom_adjoint:
            return self._with_rule(operands, regions[0], attrs["count"])
        if op not in _NAMES or operands[0].kind not in _ONLY_FOR_KINDS.get(op, dtypes.ANY):
            return super().emit(op, operands, attrs, regions)
        types = [x.type for x in operands]
        key = op, *types, *attrs.items()
        if key not in self._decompositions:
            alone = Builder(self).build(types, lambda *xs: op.emit(*xs, **attrs))
            self._decompositions[key] = legalise(alone).region
        written = {name: x for name, x in attrs.items() if name != "dtype"}  # the result has it
        return tuple(_composite(_NAMES[op], operands, self._decompositions[key], written))

    def loop_attributes(self, bound: int | None, schedule: ops.Schedule) -> Attributes:
        hints = {"bound": bound, **(vars(schedule) if schedule else {})}
        return {"ad.loop": _dictionary({key: x for key, x in hints.items() if x is not None})}

    def _with_rule(self, operands: Sequence[Value], back: Region, count: int) -> tuple[Value, ...]:
        """The rule rides along in further results, which nothing reads."""
        captured = [x for x in back.captures if x not in operands[count:]]
        inputs = [*map(ops.zeros_like, operands[:count]), *operands, *captured]

        def body(*parameters: Value) -> list[Value]:
            own = dict(zip(inputs[2 * count :], parameters[2 * count :], strict=True))
            return [*parameters[count : 2 * count], *replay(back, parameters[: 2 * count], own)]

        decomposition = Builder(self).build([x.type for x in inputs], body)
        found = _composite("ad.custom_adjoint", inputs, decomposition, {"count": count})
        return tuple(found[:count])


class _Unchecked(optimiser.Optimiser):
    def emit(
        self,
        op: Op,
        operands: tuple[Value, ...],
        attrs: Attributes,
        regions: tuple[Region, ...] = (),
    ) -> tuple[Value, ...]:
        return () if op is ops.check else super().emit(op, operands, attrs, regions)


def without_checks(region: Region) -> Region:
    """`region`, optimised, for a caller that has no channel for errors."""
    return _Unchecked().rebuild(region)


def portable_text(region: Region, platform: str) -> str:
    return write(_Exporter().rebuild(without_checks(region)), platform)
