"""Parse and verify a module with jaxlib, hold it to our limits, and turn it into plain data."""

from __future__ import annotations

import functools
import io
import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax.extend.mlir import ir

from lowering.xla import preparing
from lowering.xla.attributes import Unreadable, constant_value, decoded, tensors
from lowering.xla.manual_regions import regrouped
from lowering.xla.meshes import Meshes, device_counts
from lowering.xla.modules import context, newest_version
from lowering.xla.syntax import Block, Function, Module, Operation, Polymorphic, Specialisation
from tracer.base.errors import ModuleError
from tracer.base.source import Source
from tracer.ir import Tensor

BYTECODE = b"ML\xefR"
DEEPEST_NESTING = 64
"""The limit for regions and calls together. XLA overflows its stack at a few hundred."""
MOST_OPERATIONS = 1_000_000
"""The limit on the operations of a module, counted with every call inlined."""

_CONSTANTS = frozenset({"stablehlo.constant", "chlo.constant", "arith.constant", "sdy.constant"})
_RETURNS = frozenset({"func.return", "stablehlo.return", "sdy.return"})
_TRANSFERS = frozenset(
    f"stablehlo.{x}" for x in ("send", "recv", "infeed", "outfeed", "async_start")
)
_PLACE = re.compile(r'"((?:[^"\\]|\\.)*)":(\d+)')


def _source(location: Any, name: str) -> Source:
    """The innermost file and line in `location`. MLIR names the parsed text itself "-"."""
    place = _PLACE.search(str(location))
    if place is None:
        return Source(name, 0)
    escaped = re.sub(rb"\\([0-9A-F]{2}|\\)", _unescaped, place[1].encode())
    return Source(name if place[1] == "-" else escaped.decode(errors="replace"), int(place[2]))


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return b"\\" if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())


def _too_deep(source: Source) -> ModuleError:
    cause = f"regions and calls are nested beyond the limit of {DEEPEST_NESTING} levels."
    return ModuleError.at_line(cause, "", source)


def _refuse_transfers(module: Any, name: str) -> None:
    """Their tokens cannot be read, and are met first. The op is the better thing to name."""
    if found := [op for op in preparing.operations_in(module) if op.name in _TRANSFERS]:
        raise ModuleError.at_line(
            f"`{found[0].name}` moves data apart from the module's own flow of values.",
            "Use a plain collective, such as `collective_permute`, or arguments and results.",
            _source(found[0].location, name),
        ) from None


class _FunctionParser:
    def __init__(self, name: str, resources: Callable[[], str], module: Any) -> None:
        self._name, self._resources, self._meshes = name, resources, Meshes(module)
        self._numbers: dict[Any, tuple[int, ...]] = {}
        self._counter = itertools.count()
        self._readers: dict[int, set[str]] = {}

    def function(self, operation: Any) -> Function:
        try:
            return Function(self._block(operation, operation.regions[0], 1), self._readers)
        except ModuleError:
            _refuse_transfers(operation.parent, self._name)
            raise

    def _block(self, owner: Any, region: Any, depth: int) -> Block:
        if depth > DEEPEST_NESTING:
            raise _too_deep(_source(owner.location, self._name))
        at = owner
        try:
            if len(region.blocks) != 1:
                raise Unreadable("a function or a region must have exactly one block.", "")
            block = region.blocks[0]
            operations: list[Operation] = []
            parameters, types = self._define(block.arguments)
            for view in block.operations:
                at = view.operation
                if at.name in _RETURNS:
                    whole = regrouped(operations, self._meshes.partitions)
                    return Block(parameters, types, whole, self._uses(at))
                operations += self._operation(at, depth)
            raise Unreadable("a region must end with `stablehlo.return`.", "")
        except Unreadable as error:
            cause, way_out = error.args
            raise ModuleError.at_line(cause, way_out, _source(at.location, self._name)) from None

    def _define(self, values: Iterable[Any]) -> tuple[tuple[int, ...], tuple[Tensor, ...]]:
        numbers: list[int] = []
        types: list[Tensor] = []
        for value in values:
            held = tensors(value.type)
            self._numbers[value] = tuple(itertools.islice(self._counter, len(held)))
            numbers += self._numbers[value]
            types += held
        return tuple(numbers), tuple(types)

    def _flattened(self, values: Iterable[Any]) -> tuple[int, ...]:
        try:
            return tuple([number for value in values for number in self._numbers[value]])
        except KeyError:
            raise Unreadable("a value is used before it is defined.", "") from None

    def _uses(self, op: Any) -> tuple[int, ...]:
        numbers = self._flattened(op.operands)
        is_call = op.name == "stablehlo.custom_call"
        reader = op.attributes["call_target_name"].value if is_call else op.name
        for number in numbers:
            self._readers.setdefault(number, set()).add(reader)
        return numbers

    def _operation(self, op: Any, depth: int) -> list[Operation]:
        if op.name == "stablehlo.tuple":
            self._numbers[op.result] = self._flattened(op.operands)
            return []
        if op.name == "stablehlo.get_tuple_element":
            whole, index = op.operands[0], op.attributes["index"].value
            start = sum(len(tensors(whole.type.get_type(i))) for i in range(index))
            held = self._flattened([whole])[start:]
            self._numbers[op.result] = held[: len(tensors(op.result.type))]
            return []
        operands = self._uses(op)
        regions = tuple([self._block(op, region, depth + 1) for region in op.regions])
        results, types = self._define(op.results)
        if op.name in _CONSTANTS:
            attrs, verbatim = {"value": constant_value(op, self._resources)}, {}
        else:
            given = {key: op.attributes[key] for key in op.attributes}
            attrs = {key: decoded(attribute) for key, attribute in given.items()}
            attrs |= self._meshes.attributes(given)
            verbatim = {key: str(attribute) for key, attribute in given.items()}
        source = _source(op.location, self._name)
        return [Operation(op.name, operands, results, types, attrs, verbatim, regions, source)]


class _Linker:
    """Parses the functions that the entry reaches, and measures them as if they were inlined."""

    def __init__(self, module: Any, name: str) -> None:
        self._name = name
        self._resources = functools.cache(lambda: str(module))
        self._defined = _functions_in(module)
        self._functions: dict[str, Function] = {}
        self._measures: dict[str, tuple[int, int]] = {}

    def module(self, function: str) -> Module:
        whole = Source(self._name, 0)
        if self._measure(function, 0, whole)[0] > MOST_OPERATIONS:
            cause = (
                f"with its calls inlined, it is over the limit of {MOST_OPERATIONS:,} operations."
            )
            raise ModuleError.at_line(cause, "Write the repetition as a loop.", whole)
        counts = device_counts(self._defined[function].parent)
        return Module(self._functions[function], self._functions, *counts)

    def _measure(self, function: str, depth: int, caller: Source) -> tuple[int, int]:
        """Parse `function`, and return its operation count and nesting depth with calls inlined."""
        if function not in self._defined:
            names = ", ".join(itertools.islice(self._defined, 20))
            cause = f"the module defines no function `{function}`."
            raise ModuleError.at_line(cause, f"It has: {names}.", caller)
        if function not in self._measures:
            if function in self._functions:
                cause = f"`{function}` is recursive, and XLA cannot compile that."
                raise ModuleError.at_line(cause, "Write the recursion as a loop.", caller)
            parser = _FunctionParser(self._name, self._resources, self._defined[function].parent)
            self._functions[function] = parser.function(self._defined[function])
            self._measures[function] = self._measure_block(
                self._functions[function].body, depth + 1
            )
        return self._measures[function]

    def _measure_block(self, block: Block, depth: int) -> tuple[int, int]:
        count, height = len(block.operations), 0
        for op in block.operations:
            if depth >= DEEPEST_NESTING and (op.regions or op.callees):
                raise _too_deep(op.source)
            for size, levels in (
                *(self._measure_block(region, depth + 1) for region in op.regions),
                *(self._measure(callee, depth, op.source) for callee in op.callees),
            ):
                count, height = count + size, max(height, levels)
            if depth + height > DEEPEST_NESTING:
                raise _too_deep(op.source)
        return count, height + 1


def _innermost(module: Any) -> Any:
    """The one module in a file, without those around it."""
    inner = [view.operation for view in module.body.operations]
    modules = [op for op in inner if op.name == "builtin.module"]
    if len(modules) > 1 and not _functions_in(module):
        raise Unreadable(f"this holds {len(modules)} modules.", "Put each in a file of its own.")
    if not modules or len(inner) > 1:
        return module
    file = io.BytesIO()
    modules[0].write_bytecode(file)
    return _innermost(ir.Module.parse(file.getvalue()))


def _functions_in(module: Any) -> dict[str, Any]:
    functions = (x.operation for x in module.body.operations if x.operation.name == "func.func")
    return {op.attributes["sym_name"].value: op for op in functions if len(op.regions[0].blocks)}


def _entry_name(defined: dict[str, Any], function: str) -> str:
    """A sole public function serves as `main`."""
    if not defined:
        raise Unreadable("the module is empty: it has no function.", "")
    candidates = [name for name, op in defined.items() if _is_public(op)] or list(defined)
    is_implied = function == "main" and function not in defined and len(candidates) == 1
    return candidates[0] if is_implied else function


def _is_public(function: Any) -> bool:
    attributes = function.attributes
    return "sym_visibility" not in attributes or attributes["sym_visibility"].value == "public"


def _from_bytecode(data: bytes, name: str) -> Any:
    header = re.search(rb"StableHLO_v(\d+)\.(\d+)\.(\d+)", data[:64])
    if header is None:
        return ir.Module.parse(data)
    version, newest = tuple(map(int, header.groups())), newest_version()
    if version > tuple(map(int, newest.split("."))):
        raise ModuleError.at_line(
            f"the artifact has version {'.'.join(map(str, version))} of StableHLO, which is newer "
            f"than the {newest} that this jaxlib reads.",
            "Upgrade jax, or have the artifact written for an older version.",
            Source(name, 0),
        )
    ir.Module.parse(data)  # for its diagnostics, which the next call lacks
    return jax.extend.mlir.deserialize_portable_artifact(data, context=ir.Context.current)


def _linked(
    module: Any, function: str, name: str, given: Specialisation | None
) -> Module | Polymorphic:
    defined = _functions_in(module := _innermost(module))
    if (entry := defined.get(function := _entry_name(defined, function))) is not None:
        if (types := preparing.open_shapes(entry)) and given is None:
            return Polymorphic(types)
        if refined := preparing.prepared(module, entry, given if types else None):
            module, function = refined, "main"
    return _Linker(module, name).module(function)


def parse(
    data: str | bytes, function: str, name: str, given: Specialisation | None = None
) -> Module | Polymorphic:
    """Parse in this process, which damaged input can crash. Errors call the module `name`."""
    with context():
        preparing.load_quantised_types()
        try:
            module = ir.Module.parse(data) if isinstance(data, str) else _from_bytecode(data, name)
            module.operation.verify()
        except (ir.MLIRError, jax.errors.JaxRuntimeError, UnicodeDecodeError) as error:
            first = next(iter(getattr(error, "error_diagnostics", ())), None)
            what = "malformed or truncated " + (
                "StableHLO" if isinstance(data, str) else "bytecode"
            )
            cause = f"{what}: {(first.message if first else str(error))[:500]}"
            source = _source(first.location, name) if first else Source(name, 0)
            raise ModuleError.at_line(cause, "", source) from None
        try:
            return _linked(module, function, name, given)
        except Unreadable as error:
            cause, way_out, *where = error.args
            source = _source(where[0], name) if where else Source(name, 0)
        except ir.MLIRError as error:
            first = error.error_diagnostics[0]
            cause, way_out = f"StableHLO's own passes cannot simplify it: {first.message[:500]}", ""
            source = _source(first.location, name)
        raise ModuleError.at_line(cause, way_out, source)
