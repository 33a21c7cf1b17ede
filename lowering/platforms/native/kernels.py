"""The op that stands for a native kernel, and the pass that makes it a call through XLA's FFI."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from lowering.platforms.native import compiler, effort, handlers, jit
from lowering.writing.spelling.registry import Verbatim, raw
from tracer import ops
from tracer.ir import Node, Op, Pass, Peephole, Region, Tensor, Trait, Value, closed, evaluate

Aliases = tuple[tuple[int, int], ...]


def _evaluate(*inputs: Any, aliases: Aliases, tasks: int | None) -> Any:
    *operands, body = inputs
    if tasks is None:
        results = evaluate(body, operands)
    else:
        runs = (evaluate(body, [task, *operands]) for task in range(tasks))
        results = [np.sum(parts, axis=0) for parts in zip(*runs, strict=True)]
    return results[0] if len(results) == 1 else results


kernel = Op("ad.kernel", lambda *inputs, **_: inputs[-1].result_types, _evaluate, [Trait.COSTLY])
"""The results of its closed region. `aliases` pairs each operand that it may overwrite with the
result that takes its place.

With `tasks`, the region runs so many times, in any order or at once, and first takes the number of
the run. Each run writes its own part of each result, and leaves the rest `empty`.
"""


def _is_fill(node: Node, outer: Pass) -> bool:
    """With a number that is at hand: an earlier kernel may have kept it to itself."""
    is_at_hand = all(not x.ndim and (x in outer.copies or not x.producer) for x in node.operands)
    return node.op in (ops.iota, ops.empty, ops.broadcast_in_dim) and is_at_hand


def outline(
    outer: Pass, nodes: Sequence[Node], results: Sequence[Value], overwritten: Sequence[Value] = ()
) -> Sequence[Value]:
    """Emit a kernel for `nodes`. Each result may take the memory of its one of `overwritten`.

    It makes its own fills: it need not read them then, and it can see which of them are zeros.
    """
    sources = (x.producer for x in Region((), nodes, results).captures)
    fills = [node for node in sources if node and _is_fill(node, outer)]
    body = Region((), [*fills, *nodes], results)
    places = {x: i for i, x in enumerate(overwritten) if x.size > 1}
    aliases = tuple((i, places[x]) for i, x in enumerate(body.captures) if x in places)
    operands = outer.copies_of(body.captures)
    return kernel.emit(*operands, regions=(closed(body),), aliases=aliases, tasks=None)


def _layouts(types: Sequence[Tensor]) -> Verbatim:
    orders = (str([*reversed(range(type.ndim))]) if type.ndim else "" for type in types)
    pairs = zip(orders, types, strict=True)
    return Verbatim(f"[{', '.join(f'dense<{x}> : tensor<{t.ndim}xindex>' for x, t in pairs)}]")


def _aliasing(aliases: Aliases, is_tuple: bool) -> Verbatim:
    entries = (
        f"#stablehlo.output_operand_alias<output_tuple_indices = {[result] * is_tuple}, "
        f"operand_index = {operand}, operand_tuple_indices = []>"
        for operand, result in aliases
    )
    return Verbatim(f"[{', '.join(entries)}]")


def _call(*inputs: Any, aliases: Aliases, tasks: int | None) -> Sequence[Value]:
    *operands, body = inputs
    source = compiler.source_of(body, dict(aliases), is_task=bool(tasks))
    types = body.result_types + [compiler.STATUS] * bool(source.failures)
    only_read = [i for i in range(len(operands)) if i not in dict(aliases)]
    scratch = source.scratch_offsets, source.scratch_bytes
    text = source.text + handlers.handler(only_read, len(types), *scratch, tasks or 1)
    target = jit.target_for(text, optimises=effort.is_worth_optimising(list(body.walk())))
    if source.scratch_bytes:
        types.append(Tensor((tasks or 1, source.scratch_bytes), np.dtype(np.uint8)))
    results = raw(
        "stablehlo.custom_call",
        operands,
        types,
        call_target_name=Verbatim(f'"{target}"'),
        api_version=Verbatim("4 : i32"),
        backend_config=Verbatim("{}"),
        operand_layouts=_layouts([x.type for x in operands]),
        result_layouts=_layouts(types),
        output_operand_aliases=_aliasing(aliases, len(types) > 1),
    )
    if source.failures:
        status = results[len(body.results)]
        number, culprit = (ops.reshaped(ops.slice_axis(status, 0, i, i + 1), ()) for i in (0, 1))
        for own, failure in enumerate(source.failures, 1):
            ops.check.emit(ops.equal(number, own), culprit, failure=failure)
    return results[: len(body.results)]


def _flops(node: Node) -> int:
    """Counted as XLA counts its own, for which the body of a loop runs once."""
    if "dot_dimension_numbers" in node.attrs:
        return 2 * effort.elements_of(node)
    is_arithmetic = node.op.has(Trait.ELEMENTWISE) or node.op.has(Trait.REDUCTION)
    return effort.elements_of(node) if is_arithmetic else 0


class CallKernels(Peephole):
    rules: ClassVar = {kernel: _call}
    flops = 0
    """Of all the kernels, since XLA cannot see into them, and counts -1 for each."""

    def visit(self, node: Node) -> Sequence[Value]:
        if node.op is kernel:
            rows = max(node.results[0].shape) if node.attrs["tasks"] else 1
            self.flops += rows * sum(map(_flops, node.regions[0].walk())) + 1
        return super().visit(node)
