"""Expand transforms, fold constants, rewrite, and do CSE and DCE, all in one pass.

The body of a transform is a nested region, and so is optimised before it is differentiated.
What the transform emits comes through the same builder, and so is optimised after.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import ClassVar

import numpy as np

from lowering.passes import narrowing
from lowering.passes.packing import PackBodies
from lowering.passes.rewrites import REWRITES
from lowering.passes.rewrites.registry import Rewriter, known_ranges
from lowering.passes.vectorising import Trips
from tracer import ops
from tracer.base.dtypes import NDArray
from tracer.ir import (
    Attributes,
    Builder,
    Constant,
    Node,
    Op,
    Pass,
    Peephole,
    Region,
    Tensor,
    Trait,
    Value,
    build_region,
    evaluate_op,
)
from tracer.ops.checks import require_every_branch

LARGEST_CONSTANT = 1024
"""In elements. Beyond it, a literal costs more in the module's text than it saves."""
_MOST_NESTED_READS = 3
"""A read stops at another, as in `f(g(x)[a])[b]`, and goes on in the next round."""


class Optimiser(Rewriter):
    """A builder that simplifies each op as it is emitted."""

    def __init__(self, parent: Builder | None = None) -> None:
        super().__init__(parent)
        outer = parent if isinstance(parent, Optimiser) else None
        self._constants: dict[Hashable, Value] = outer._constants if outer else {}
        self._available: list[dict[Hashable, tuple[Value, ...]]] = [{}]
        """For CSE: the results of each expression, in this region and then in those around it."""
        self._available += outer._available if outer else []

    def constant(self, array: NDArray) -> Value:
        key = array.dtype, array.shape, array.tobytes()  # by bits, since 0.0 == -0.0
        if key not in self._constants:
            self._constants[key] = Constant(array)
        return self._constants[key]

    def finish(self, results: Sequence[Value]) -> Region:
        return super().finish(results).without_dead_code()

    def emit(
        self,
        op: Op,
        operands: tuple[Value, ...],
        attrs: Attributes,
        regions: tuple[Region, ...] = (),
    ) -> tuple[Value, ...]:
        if regions:
            rewritten = _rewritten(op, (*operands, *regions), attrs)
            return super().emit(op, operands, attrs, regions) if rewritten is None else rewritten
        # Each use of a foreign effect counts. Host calls are told apart by their handles.
        if op.has(Trait.EFFECT) and op.has(Trait.OPAQUE) and not op.has(Trait.HOST):
            return super().emit(op, operands, attrs)
        key = op, operands, self.origin.settings.config, *attrs.items()
        for scope in self._available:
            if key in scope:
                return scope[key]
        results = self._simplified(op, operands, attrs)
        if results is None:
            results = super().emit(op, operands, attrs)
        self._available[0][key] = results
        return results

    def _simplified(
        self, op: Op, operands: tuple[Value, ...], attrs: Attributes
    ) -> tuple[Value, ...] | None:
        is_filling = op is ops.broadcast_in_dim and not operands[0].ndim
        if not is_filling and not op.has(Trait.EFFECT) and op is not ops.barrier:
            types = op.result_types(operands, attrs, ())
            if not any(type.size for type in types):
                return tuple([ops.full(type.shape, 0, type.dtype) for type in types])
            if folded := self._folded(op, operands, attrs, types):
                return folded
        return _rewritten(op, operands, attrs)

    def _folded(
        self, op: Op, operands: tuple[Value, ...], attrs: Attributes, types: Sequence[Tensor]
    ) -> tuple[Value, ...] | None:
        arrays = []
        for operand in operands:
            if isinstance(operand, Constant):
                arrays.append(operand.array)
            elif (element := ops.uniform_element(operand)) is not None:
                arrays.append(np.broadcast_to(element, operand.shape))
            else:
                return None
        sizes = [*(type.size for type in types), *(array.size for array in arrays)]
        if op.evaluate is None or op.has(Trait.OPAQUE) or max(sizes) > LARGEST_CONSTANT:
            return None
        return tuple(map(_literal, evaluate_op(op, arrays, attrs, types)))


def _rewritten(
    op: Op, inputs: Sequence[Value | Region], attrs: Attributes
) -> tuple[Value, ...] | None:
    for rewrite in REWRITES[op]:
        result = rewrite(*inputs, **attrs)
        if result is not None:
            return result if isinstance(result, tuple) else (result,)
    return None


def _literal(array: NDArray) -> Value:
    first = array.reshape(-1)[:1] if array.size else np.zeros(1, array.dtype)
    if array.tobytes() == first.tobytes() * array.size:
        return ops.full(array.shape, first[0], array.dtype)
    return ops.constant(array, array.dtype)


class Optimise(PackBodies):
    builder = Optimiser

    def run(self, region: Region) -> Region:
        return _narrowed(super().run(region), False, Pass.run)

    def visit_region(self, owner: Node, region: Region) -> Region:
        """The loops inside a loop are rewritten before it is, and need the range of its counter."""

        def rebuilt(by: Pass, old: Region) -> Region:
            def body(*parameters: Value) -> list[Value]:
                if owner.op is ops.loop and not ops.may_stop_early(old):
                    Trips.assume(known_ranges(), parameters[0], *self.copies_of(owner.operands[:1]))
                return by.inline(old, parameters)

            return build_region(old.parameter_types, body)

        return self.packed(
            owner, _narrowed(rebuilt(self, region), bool(region.parameters), rebuilt)
        )


class NarrowReads(Optimise):
    """Replaces each of `reads` by the `narrowed` ops behind it, on just the part that it reads."""

    def __init__(self, reads: set[Node], narrowed: set[Node]) -> None:
        super().__init__()
        self._reads, self._narrowed = reads, narrowed

    def visit(self, node: Node) -> Sequence[Value]:
        if node not in self._reads:
            return self.copy(node)
        piece = node.operands[0], narrowing.Part.read_by(node, self.copies_of(node.operands))
        return [narrowing.computed([piece], self._narrowed, self._read)[piece]]

    def _read(self, part: narrowing.Part, x: Value) -> Value:
        return part.read(*self.copies_of([x]))


def _narrowed(
    region: Region, is_repeated: bool, rebuilt: Callable[[Pass, Region], Region]
) -> Region:
    """Unlike a rewrite, this must see all uses of a value, so it waits for the finished region."""
    for _ in range(_MOST_NESTED_READS):
        reads, narrowed = narrowing.planned(region, is_repeated)
        if not reads:
            break
        region = rebuilt(NarrowReads(reads, narrowed), region)
    return region


class DropChecks(Peephole):
    rules: ClassVar = {ops.check: lambda *_, **__: ()}


class DropRules(Peephole):
    """For a program that will not be differentiated again. What only its rules needed then dies."""

    rules: ClassVar = {
        ops.custom_adjoint: lambda *inputs, count: inputs[:count],
        ops.root: lambda solution, *_: solution,
    }

    def run(self, region: Region) -> Region:
        bare = super().run(region)
        return region if bare is region else optimise(ops.DropDeadState().run(optimise(bare)))


def optimise(region: Region) -> Region:
    return Optimise().run(ops.DropDeadState().run(region))


def without_checks(region: Region) -> Region:
    """`region`, optimised, for a caller that has no channel for errors."""
    require_every_branch(region)
    return optimise(DropChecks().run(region))
