"""Write a legal region as StableHLO, in MLIR's generic form, which needs no rule for each op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from lowering import xla
from lowering.writing.spelling.host import CallbackTarget
from lowering.writing.spelling.registry import Verbatim, structure
from tracer import ops
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.base.source import Source
from tracer.ir import Constant, Node, Region, Tensor, Value

_IMPLIED_BY_RESULT_TYPE = frozenset({"shape", "dtype", "types"})


@functools.lru_cache(maxsize=1024)
def tensor_type(type: Tensor) -> str:
    return f"tensor<{'x'.join([*map(str, type.shape), dtypes.MLIR_NAMES[type.dtype]])}>"


def _types(values: Iterable[Value]) -> str:
    return ", ".join([tensor_type(value.type) for value in values])


def _dense(array: NDArray) -> str:
    if not array.size:
        contents = ""
    elif array.dtype == np.bool_:  # how booleans are packed differs between MLIR versions
        contents = str(array.tolist()).lower()
    else:
        contents = f'"0x{array.tobytes().hex()}"'
    return f"dense<{contents}> : {tensor_type(Tensor(array.shape, array.dtype))}"


def _dot_dimensions(dims: ops.DotDimensions) -> str:
    return structure("dot", **{f"{name}_dimensions": axes for name, axes in dims._asdict().items()})


_CODECS: dict[type, Callable[[str, Any], str]] = {
    bool: lambda _, flag: str(flag).lower(),
    int: lambda _, number: f"{number} : i64",
    tuple: lambda _, numbers: f"array<i64{': ' if numbers else ''}{', '.join(map(str, numbers))}>",
    str: lambda name, member: f"#stablehlo<{name} {member}>",  # an enum is named as its attribute
    Verbatim: lambda _, text: text,
    ops.DotDimensions: lambda _, dims: _dot_dimensions(dims),
}


@functools.lru_cache(maxsize=1024)
def _location(source: Source) -> str:
    path = source.file.encode(errors="backslashreplace")
    escaped = "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in path)
    return f'loc("{escaped}":{source.line or 0}:0)'


class _Writer:
    def __init__(self, platform: str) -> None:
        self._platform = platform
        self._callees: list[xla.Routine | Region] = []
        self._symbols: dict[xla.Routine | Region, str] = {}
        self._names: dict[Value, str] = {}
        self._lines: list[str] = []

    def module(self, region: Region) -> str:
        self._function(region, "public @main")
        for callee in self._callees:  # which may grow meanwhile
            if isinstance(callee, Region):
                self._function(callee, f"private @{self._symbol(callee)}")
            else:
                self._lines.append(xla.definition(callee, self._platform))
        return "\n".join(["module {", *self._lines, "}", ""])

    def _function(self, region: Region, name: str) -> None:
        self._lines.append(
            f"func.func {name}({self._parameters(region)}) -> ({_types(region.results)}) {{"
        )
        self._body(region, "func.return")
        self._lines.append("}")

    def _symbol(self, callee: xla.Routine | Region) -> str:
        if callee not in self._symbols:
            numbered = f"part_{len(self._callees)}"
            self._symbols[callee] = numbered if isinstance(callee, Region) else callee.symbol
            self._callees.append(callee)
        return self._symbols[callee]

    def _attribute(self, name: str, value: Any) -> str:
        if isinstance(value, (xla.Routine, Region)):
            return f"@{self._symbol(value)}"
        if isinstance(value, CallbackTarget):
            return f'"{xla.callback_target(self._platform)}"'
        if name == "called_computations":
            return f"[{', '.join(self._attribute('', callee) for callee in value)}]"
        return _CODECS[type(value)](name, value)

    def _define(self, value: Value) -> str:
        self._names[value] = f"%{len(self._names)}"
        return self._names[value]

    def _parameters(self, region: Region) -> str:
        return ", ".join(f"{self._define(p)}: {tensor_type(p.type)}" for p in region.parameters)

    def _body(self, region: Region, terminator: str) -> None:
        constants: dict[Value, str] = {}  # each region has its own: some must stand alone
        for node in region.nodes:
            self._node(node, self._operands(node.operands, constants))
        results = self._operands(region.results, constants)
        self._lines.append(f'"{terminator}"({results}) : ({_types(region.results)}) -> ()')

    def _operands(self, values: Iterable[Value], constants: dict[Value, str]) -> str:
        names = []
        for value in values:
            if isinstance(value, Constant) and value not in constants:
                constants[value] = f"%c{len(self._lines)}"
                self._lines.append(f"{constants[value]} = stablehlo.constant {_dense(value.array)}")
            names.append(constants.get(value) or self._names[value])
        return ", ".join(names)

    def _node(self, node: Node, operands: str) -> None:
        name = node.op.name.split()[0]  # that of a custom call goes on with its target
        assigned = f"{', '.join(map(self._define, node.results))} = " if node.results else ""
        line = f'{assigned}"{name}"({operands})'
        for number, region in enumerate(node.regions):
            self._lines.append(
                f"{line}{', ' if number else ' ('}{{^bb0({self._parameters(region)}):"
            )
            self._body(region, "stablehlo.return")
            line = "}" if number + 1 < len(node.regions) else "})"
        attributes = ", ".join(
            f"{name} = {self._attribute(name, value)}"
            for name, value in node.attrs.items()
            if name not in _IMPLIED_BY_RESULT_TYPE
        )
        signature = f"({_types(node.operands)}) -> ({_types(node.results)})"
        self._lines.append(f"{line} {{{attributes}}} : {signature} {_location(node.source)}")


def write(region: Region, platform: str) -> str:
    """A module whose `main` is `region`. Only its library calls depend on the platform."""
    return _Writer(platform).module(region)
