"""A closed region as one function in LLVM's IR: its loops, branches and checks."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lowering.platforms import fusion, ordering
from lowering.platforms.native import (
    arithmetic,
    arrays,
    banded,
    elementary,
    factorising,
    operations,
    reductions,
)
from lowering.platforms.native.arithmetic import both, equal
from lowering.platforms.native.arrays import Array, Buffer, View
from lowering.platforms.native.assembly import (
    TYPES,
    Function,
    Scalar,
    Variable,
    code,
    literal,
    load,
)
from lowering.platforms.native.boxes import FEW, Position
from lowering.platforms.native.frames import CHEAP, Frame, Scratch
from lowering.platforms.native.libraries import SPECIAL_FUNCTIONS, address_of
from tracer import ops
from tracer.base.dtypes import bool_, int64
from tracer.ir import Node, Ranges, Region, Tensor, Trait, Value

__all__ = ["elementary", "reductions"]  # importing them registers their rules

STATUS = Tensor((2,), int64)
"""The number of the first check that failed, counted from 1, and its culprit."""
_LONGEST_CHAIN = 80
"""In cost. It bounds the depth of Python's recursion."""


def can_compile(node: Node) -> bool:
    """Of a node alone, and not of those in its regions."""
    if not all(x.dtype in TYPES and x.size for x in (*node.inputs, *node.results)):
        return False
    if node.op in SPECIAL_FUNCTIONS and address_of(SPECIAL_FUNCTIONS[node.op]) is None:
        return False
    if node.op in factorising.OPS:
        return factorising.is_small(node)
    if node.op is ops.banded_solve:
        return banded.is_narrow(node)
    if node.op.has(Trait.ELEMENTWISE):
        return (node.op, node.operands[-1].kind) in arithmetic.RULES
    return node.op in operations.RULES or node.op in _Compiler.CONTROL


def _held_in(buffer: Buffer, x: Value) -> Array:
    array = arrays.in_buffer(buffer, x.shape)
    return arrays.in_registers(array) if x.size == 1 else array


def _updated_array(arms: Sequence[Region], place: int) -> Value | None:
    """The captured array that a result is, after any writes into it, in one of the `arms`."""
    for arm in arms:
        x = arm.results[place]
        while x not in arm.captures and (node := x.producer):
            at = node.results.index(x)
            if node.op is ops.loop or node.op.has(Trait.WRITE):
                x = node.operands[at]
            elif node.op is ops.case and (inner := _updated_array(node.regions, at)) is not None:
                x = inner
            else:
                break
        if x in arm.captures:
            return x
    return None


class _Compiler:
    def __init__(self) -> None:
        self.scratch, self.ranges = Scratch(), Ranges()
        self.failures: dict[ops.Failure, int] = {}
        self.status, self.culprit = (Variable(literal(0, int64)) for _ in "sc")

    def region(self, region: Region, given: Mapping[Value, Array], homes: Sequence[Buffer]) -> None:
        region = ordering.reads_first(region)
        frame = Frame(region, given, homes, self.scratch, self.ranges)
        forks = fusion.forks_in(region)
        for node in region.nodes:
            for y, array in zip(node.results, self._results(frame, node), strict=True):
                if y.size <= FEW and not (node.regions or node.op.has(Trait.WRITE)):
                    array = arrays.in_registers(array)
                elif array.cost > (CHEAP if y in forks else _LONGEST_CHAIN):
                    array = frame.stored(y, array)
                frame.define(y, array)
            frame.release_dead_buffers()
            if any(y.size > 1 for y in node.results):
                code().end_block()
        frame.finish()

    def _results(self, frame: Frame, node: Node) -> Sequence[Array]:
        if node.op.has(Trait.ELEMENTWISE):
            return [operations.elementwise(frame, node)]
        if node.op in self.CONTROL:
            return self.CONTROL[node.op](self, frame, node)
        found = operations.RULES[node.op](frame, *node.results, *node.operands, **node.attrs)
        return [found] if isinstance(found, Array) else found

    def _check(self, frame: Frame, node: Node) -> Sequence[Array]:
        failed, culprit = map(frame.scalar, node.operands)
        number = self.failures.setdefault(node.attrs["failure"], len(self.failures) + 1)
        with code().when(failed, is_rare=True), code().when(equal(self.status.get(), 0)):
            self.status.set(literal(number, int64))
            self.culprit.set(culprit)
        return ()

    def _loop(self, frame: Frame, node: Node) -> Sequence[Array]:
        (body,), (count, *state), bound = node.regions, node.operands, node.attrs["bound"]
        counter, *parameters = body.parameters
        self.ranges.assume_counter(counter, count, bound)
        stop = frame.scalar(count)
        if bound is not None:
            stop = arithmetic.minimum(stop, bound)  # indices are left unclamped on its word
        homes = list(map(frame.own, state, node.results[1:]))
        for x in body.captures:
            frame.cheapen(x)
        given = {x: frame.use(x) for x in body.captures}
        trips, flag = Variable(literal(0, int64)), self.scratch.acquire(body.results[0].type)
        with code().loop(literal(0, int64), stop) as i:
            given[counter] = arrays.filled(i)
            given.update(zip(parameters, map(_held_in, homes, parameters), strict=True))
            self.region(body, given, [flag, *homes])
            trips.set(arithmetic.add(i, 1))
            goes_on = load(flag.pointer, bool_)
            if body.has_effects:  # or a clamped index might keep it going for ever
                goes_on = both(goes_on, equal(self.status.get(), 0))
            code().break_unless(goes_on)
        return [arrays.filled(trips.get()), *map(_held_in, homes, state)]

    def _case(self, frame: Frame, node: Node) -> Sequence[Array]:
        number, homes, given = frame.scalar(node.operands[0]), [], {}
        captures = list(node.inputs[1:])
        for place, y in enumerate(node.results):
            x = _updated_array(node.regions, place) if y.size > 1 else None
            if x is None or x in given:
                homes.append(frame.new_buffer(y.type, y))
                continue
            for _ in range(captures.count(x) - 1):
                frame.use(x)
            homes.append(frame.own(x, y))
            given[x] = arrays.in_buffer(homes[-1], x.shape)
        given.update({x: frame.use(x) for x in captures if x not in given})
        for arm in code().switch(number, len(node.regions)):
            self.region(node.regions[arm], given, homes)
        return list(map(_held_in, homes, node.results))

    CONTROL = {ops.check: _check, ops.loop: _loop, ops.case: _case}  # noqa: RUF012


class Source(NamedTuple):
    """`@kernel` takes the number of a task and then pointers: to the operands that are not
    overwritten, to the results, to any status, and to the parts of the scratch memory."""

    text: str
    failures: Sequence[ops.Failure]
    scratch_offsets: Sequence[int]
    scratch_bytes: int
    """For each task."""


def source_of(region: Region, aliases: Mapping[int, int], *, is_task: bool) -> Source:
    """`aliases` gives the result whose memory holds a parameter at first, by their positions.

    If it `is_task`, the first parameter is the number of the task, and the operands follow it.
    """
    with Function() as function:
        compiler, task = _Compiler(), Scalar(function.name(), int64)
        homes = [Buffer(function.name(), y.dtype, y.size) for y in region.results]
        parameters = region.parameters[is_task:]
        buffers = [
            homes[aliases[i]] if i in aliases else Buffer(function.name(), x.dtype, x.size)
            for i, x in enumerate(parameters)
        ]
        given = dict(zip(parameters, map(_held_in, buffers, parameters), strict=True))
        given.update(dict.fromkeys(region.parameters[:is_task], arrays.filled(task)))
        compiler.region(region, given, homes)
        buffers = [*(buffer for i, buffer in enumerate(buffers) if i not in aliases), *homes]
        if compiler.failures:
            buffers.append(Buffer(function.name(), int64, math.prod(STATUS.shape)))
            for i, part in enumerate((compiler.status, compiler.culprit)):
                View.of(buffers[-1], STATUS.shape).store((Position(i),), part.get())
    scratch = compiler.scratch
    pointers = "".join(f", ptr noalias {x.pointer}" for x in (*buffers, *scratch.offsets))
    head = f"define internal void @kernel({task}{pointers}) nounwind {{"
    text = "\n".join([*function.globals.values(), head, function.body(), "}"])
    return Source(text, list(compiler.failures), list(scratch.offsets.values()), scratch.nbytes)
