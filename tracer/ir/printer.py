"""The IR as text, for people to read. Nothing parses it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from tracer.base.dtypes import MLIR_NAMES, bool_, float64, int64
from tracer.base.source import UNKNOWN, Source
from tracer.ir.graph import Constant, Node, Region, Tensor, Value

_SHOWN_BY_THE_TYPE = frozenset({"shape", "dtype", "types", "slice_sizes"})
_MOST_ELEMENTS = 6


def _type(type: Tensor) -> str:
    element = "bool" if type.dtype == bool_ else MLIR_NAMES[type.dtype]
    return f"{element}[{','.join(map(str, type.shape))}]" if type.shape else element


def _literal(constant: Constant) -> str:
    """A bare number has the type that it would have in NumPy."""
    if constant.size > _MOST_ELEMENTS:
        return f"{_type(constant.type)}(...)"
    if constant.ndim:
        elements = ", ".join(map(str, constant.array.ravel()))
        return f"{_type(constant.type)}({elements})"
    is_bare = constant.dtype in (bool_, int64, float64)
    return str(constant.array) if is_bare else f"{_type(constant.type)}({constant.array!s})"


def _regions_in(attribute: Any) -> list[Region]:
    """Once it is legalised, a node may name the functions that it calls."""
    items = attribute if type(attribute) is tuple else (attribute,)
    return [item for item in items if isinstance(item, Region)]


def _attribute(value: Any) -> str:
    if isinstance(value, type):
        return value.__name__
    if hasattr(value, "_fields") and not isinstance(value, Source):
        fields = (pair for pair in value._asdict().items() if pair[1] not in (None, ()))
        return f"({_attributes(fields)})"
    if type(value) is tuple:
        return f"[{', '.join(map(_attribute, value))}]"
    return repr(value) if isinstance(value, str) and " " in value else str(value)


def _attributes(attrs: Iterable[tuple[str, Any]]) -> str:
    return ", ".join(f"{name}={_attribute(value)}" for name, value in attrs)


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[Value, str] = {}

    def _name(self, value: Value) -> str:
        if isinstance(value, Constant):
            return _literal(value)
        return self._names.setdefault(value, f"%{len(self._names)}")

    def _uses(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self._name, values))

    def _definitions(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self._name(value)}: {_type(value.type)}" for value in values)

    def region(self, region: Region, keyword: str, indent: str) -> None:
        self.lines.append(f"{indent}{keyword}({self._definitions(region.parameters)}) {{")
        for node in region.nodes:
            self._node(node, indent + "  ")
        self.lines += f"{indent}  return {self._uses(region.results)}".rstrip(), f"{indent}}}"

    def _node(self, node: Node, indent: str) -> None:
        results = f"{self._definitions(node.results)} =" if node.results else ""
        attrs = _attributes(
            (name, value)
            for name, value in node.attrs.items()
            if name not in _SHOWN_BY_THE_TYPE and value not in (None, ()) and not _regions_in(value)
        )
        place = f" # {os.path.basename(str(node.source))}" if node.source != UNKNOWN else ""
        words = results, node.op.name, self._uses(node.operands), attrs and f"{{{attrs}}}", place
        self.lines.append(indent + " ".join(filter(None, words)))
        for region in node.regions:
            self.region(region, "region", indent + "  ")
        for name, value in node.attrs.items():
            for region in _regions_in(value):
                self.region(region, name, indent + "  ")


def format_region(region: Region) -> str:
    """One line for each node, with the user's line, and below it the node's regions."""
    printer = _Printer()
    printer.region(region, "func", "")
    return "\n".join(printer.lines) + "\n"
