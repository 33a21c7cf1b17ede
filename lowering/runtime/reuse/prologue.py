"""What a trace has assumed of its arguments, as a region that checks it on others.

Wherever Python got a traced value, as for `if x > 0`, the prologue computes it again and requires
the same contents. It also repeats the solvers that ran at once, whose results the program takes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from lowering.runtime.program import Recording, fetched, run_region
from tracer import ops
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.base.source import UNKNOWN
from tracer.ir import Builder, Constant, Node, Op, Pass, Peephole, Region, Trait, Value, replay
from tracer.recording.inputs import same_bits
from tracer.recording.values import Derived, Equal, Event, Needed, work_out


class Outdated(Exception):
    """The trace does not hold for these arguments."""


def _require_same(x: NDArray, expected: NDArray) -> tuple[()]:
    if not same_bits(x, expected):
        raise Outdated
    return ()


def _call(*operands: NDArray, function: Any, types: Sequence[Any]) -> Any:
    results = function(*operands)
    return results[0] if len(types) == 1 else results


_require = Op("ad.require", lambda *_: [], _require_same, (Trait.EFFECT,))
_derive = Op("ad.derive", lambda *_, types, **__: list(types), _call, (Trait.EFFECT, Trait.HOST))


def _flow(event: Event) -> tuple[Sequence[Value], Sequence[Value]]:
    match event:
        case Equal(value, other):
            return [other], [value]
        case Needed(value, _):
            return [value], []
        case Derived(_, operands, results):
            return operands, results
    return event.inputs, event.results


def _that_matter(history: Sequence[Event], arguments: Collection[Value]) -> list[Event]:
    """The assumptions and checks that depend on `arguments`, and what those need."""
    varying, kept = set(arguments), []
    for event in history:
        inputs, outputs = _flow(event)
        if not varying.isdisjoint(inputs):
            varying.update(outputs)
    live: set[Value] = set()
    for event in reversed(history):
        inputs, outputs = _flow(event)
        must_run = event.has_effects if type(event) is Node else type(event) is not Equal
        is_needed = not live.isdisjoint(outputs) and type(event) is not Derived
        if is_needed or (must_run and not varying.isdisjoint(inputs)):
            live.update(inputs)
            kept.append(event)
    return kept[::-1]


def _emitted(events: Sequence[Event], copier: Pass) -> Iterator[Value]:
    """Emit them, and give the derived values."""
    required = set()
    for event in events:
        inputs, outputs = _flow(event)
        results: Sequence[Value] = copier.copies_of(inputs)
        if type(event) is Node:
            results = copier.inline(Region((), [event], outputs), ())
        elif type(event) is Derived:
            types = tuple(y.type for y in outputs)
            yield from (results := _derive.emit(*results, function=event.function, types=types))
        elif type(event) is Needed and results[0] not in required:
            required.add(results[0])
            _require.emit(*results, Constant(np.array(event.array)))
        copier.copies.update(zip(outputs, results, strict=False))


class _AsChecks(Peephole):
    rules = {  # noqa: RUF012
        _require: lambda x, expected: ops.check.emit(
            ops.any_true(ops.not_equal(x, expected)),
            ops.integer(0),
            failure=ops.Failure(Outdated, "", UNKNOWN),
        )
    }


class Prologue:
    """It takes the program's inputs. NumPy runs it, so it decides just as a new trace would."""

    def __init__(self, events: Sequence[Event], parameters: Sequence[Value]) -> None:
        def body(*own: Value) -> list[Value]:
            return list(_emitted(events, Pass(dict(zip(parameters, own, strict=True)))))

        self._region = region = Builder().build([x.type for x in parameters], body)
        used = {x for node in region.nodes for x in node.inputs}
        self._inputs = [(i, x) for i, x in enumerate(region.parameters) if x in used]
        self._constants = {x: x.array for x in used if type(x) is Constant}
        positions = {x: i for i, x in enumerate(parameters)}
        derived = (x for event in events if type(event) is Derived for x in event.results)
        self._outputs = [(positions[x], y) for x, y in zip(derived, region.results, strict=True)]

    @classmethod
    def of(cls, recording: Recording, count: int) -> Prologue | None:
        """For one whose first `count` inputs are arguments. None if it assumes nothing of them."""
        parameters = recording.region.parameters
        events = _that_matter(recording.history, parameters[:count])
        return cls(events, parameters) if events else None

    @property
    def functions(self) -> list[Any]:
        return [node.attrs["function"] for node in self._region.nodes if node.op is _derive]

    def run(self, inputs: list[Any]) -> None:
        """Raise if the trace does not hold. Otherwise set the inputs that are derived."""
        known = self._constants | {x: fetched(inputs[i]) for i, x in self._inputs}
        for node in self._region.nodes:
            work_out(node, known, run_region)
        for i, y in self._outputs:
            inputs[i] = known[y]

    @property
    def can_be_compiled(self) -> bool:
        """XLA's rounding would fail a test of floats."""
        required = (node.operands[0] for node in self._region.nodes if node.op is _require)
        is_exact = not any(dtypes.is_inexact(x.dtype) or not x.size for x in required)
        return is_exact and not any(node.op.has(Trait.HOST) for node in self._region.walk())

    def inside(self, program: Region) -> Region:
        """`program`, which fails a check if the trace does not hold."""
        checks = _AsChecks().run(self._region)
        return Builder().build(
            program.parameter_types, lambda *xs: [*replay(checks, xs), *replay(program, xs)]
        )
