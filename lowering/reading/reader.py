"""The walk over a parsed module, and the table that says how each op is read.

A reading takes `(use, *operands, **attributes)` and emits our ops. It gets only the attributes
that it names. The ops go through the optimiser, so a reading sees its constant operands folded.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lowering.passes.optimiser import Optimiser
from lowering.platforms import legalise
from lowering.reading.devices import Devices
from lowering.reading.foreign import foreign
from lowering.writing.spelling.registry import Verbatim
from lowering.xla.syntax import Block, Function, Mesh, Module, Operation
from tracer import ops
from tracer.base.dtypes import NDArray
from tracer.base.errors import ModuleError
from tracer.base.settings import current_settings
from tracer.ir import Constant, InvalidIR, Region, Tensor, Value, build_region, current, require
from tracer.ir.graph import Origin

Reading = Callable[..., Any]
R = TypeVar("R", bound=Reading)


class PassThrough(Exception):
    """Raised by a reading that cannot express this use of an op, which then stays a foreign op."""


class Readings:
    def __init__(self) -> None:
        self._table: dict[str, tuple[Reading, list[str]]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._table

    def __call__(self, *names: str) -> Callable[[R], R]:
        def register(reading: R) -> R:
            parameters = inspect.signature(reading).parameters.values()
            wanted = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
            self._table.update(dict.fromkeys(names, (reading, wanted)))
            return reading

        return register

    def apply(self, name: str, use: Use, operands: Sequence[Value], attrs: dict[str, Any]) -> Any:
        if name not in self._table:
            raise PassThrough
        reading, wanted = self._table[name]
        return reading(use, *operands, **{key: attrs[key] for key in wanted if key in attrs})


reads = Readings()


class Use(NamedTuple):
    """An operation that is being read."""

    frame: Frame
    operation: Operation

    @property
    def types(self) -> tuple[Tensor, ...]:
        return self.operation.types

    @property
    def type(self) -> Tensor:
        return self.operation.types[0]

    def is_used(self, result: int) -> bool:
        return self.operation.results[result] in self.frame.function.readers

    def inline(self, region: int, *arguments: Value) -> list[Value]:
        return self.frame.run(self.operation.regions[region], arguments)

    def region(self, number: int) -> Region:
        block = self.operation.regions[number]
        return build_region(block.types, lambda *xs: self.frame.run(block, xs))

    def call(self, name: str, arguments: Sequence[Value]) -> list[Value]:
        function = self.frame.module.functions[name]
        return Frame(self.frame.module, function, self.frame.devices).run(function.body, arguments)

    def function(self, name: str) -> Region:
        types = self.frame.module.functions[name].body.types
        return Optimiser().build(types, lambda *xs: self.call(name, xs))


class Frame:
    """One call of a function."""

    def __init__(self, module: Module, function: Function, devices: Devices) -> None:
        self.module, self.function, self.devices = module, function, devices
        self.notes: dict[int, Value] = {}
        """Data that the reading of an op leaves for those of its users, by value number."""
        self._values: dict[int, Value] = {}

    def run(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        builder, settings = current(), current_settings()
        outer_origin = builder.origin
        self._values.update(zip(block.parameters, arguments, strict=True))
        for operation in block.operations:
            # A function of JAX's own library has no line of the user's, but its caller does.
            has_line = operation.source.line or not outer_origin.source.line
            builder.origin = Origin(operation.source if has_line else outer_origin.source, settings)
            self._values.update(zip(operation.results, self._read(operation), strict=True))
        builder.origin = outer_origin
        return [self._values[number] for number in block.results]

    def _read(self, operation: Operation) -> Sequence[Value]:
        use, operands = Use(self, operation), [self._values[i] for i in operation.operands]
        try:
            found = reads.apply(operation.name, use, operands, operation.attrs)
            results = [found] if isinstance(found, Value) else list(found)
            require([y.type for y in results] == list(use.types), "the result has another type")
        except PassThrough:
            return _passed_through(use, operands)
        except ModuleError:
            raise
        except (InvalidIR, ValueError, TypeError, LookupError, ArithmeticError) as error:
            # MLIR cannot verify a custom call or a composite, and lets a few other faults by.
            cause = f"`{operation.name}` is malformed: {error}"
            raise ModuleError.at_line(cause, "", operation.source) from error
        return results


def _passed_through(use: Use, operands: Sequence[Value]) -> Sequence[Value]:
    operation = use.operation
    attrs: dict[str, Any] = {
        key: Verbatim(text)
        for key, text in operation.verbatim.items()
        if not key.endswith((".sharding", ".sharding_rule")) and "xla.sdy." not in text
    }
    if "called_computations" in attrs:
        callees = map(use.function, operation.attrs["called_computations"])
        attrs["called_computations"] = tuple(legalise(callee) for callee in callees)
    has_effects = not use.types or bool(operation.attrs.get("has_side_effect"))
    target = operation.attrs.get("call_target_name")
    op = foreign(f"{operation.name} @{target}" if target else operation.name, has_effects)
    regions = tuple(map(use.region, range(len(operation.regions))))
    return op.emit(*operands, regions=regions, types=use.types, **attrs)


def known(x: Value) -> NDArray:
    """The contents of an operand that must be constant. Otherwise the op is passed through."""
    element = ops.uniform_element(x)
    if element is None and not isinstance(x, Constant):
        raise PassThrough
    return x.array if isinstance(x, Constant) else np.broadcast_to(np.asarray(element), x.shape)


def read(module: Module) -> Region:
    body, devices = module.entry.body, Devices(Mesh({"": module.partitions}), {})
    return Optimiser().build(
        body.types, lambda *xs: Frame(module, module.entry, devices).run(body, xs)
    )
