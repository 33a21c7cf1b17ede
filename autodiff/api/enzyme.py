"""The Enzyme style: `autodiff(mode, f, *annotated)`, where writes to arguments reach the caller."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from autodiff.api.arguments import Function, Variables, is_float
from autodiff.api.markers import Active, BatchDuplicated, Const, Duplicated
from autodiff.api.regions import as_loss, require_derivatives_kept, trace_body, with_traced_floats
from autodiff.engine.forward import with_tangents
from autodiff.engine.reverse import with_gradients
from lowering.runtime.calls import refuse_changed_containers
from lowering.runtime.captures import written_and_captured
from lowering.runtime.device_array import DeviceArray
from lowering.runtime.signature import overlap
from lowering.runtime.staging import run_transform
from tracer import ops
from tracer.arrays.base import PythonKind
from tracer.arrays.conversion import argument, as_array, python_kind_of
from tracer.arrays.result_tree import ResultTree
from tracer.arrays.traced import Traced, fresh
from tracer.base import trees
from tracer.base.errors import TracingTypeError, message_at
from tracer.base.source import definition_line
from tracer.frontend.interception import run_traced
from tracer.ir import Region, Value
from tracer.recording.trace import current_scope


class Mode(enum.Enum):
    Reverse = "Reverse"
    ReverseWithPrimal = "ReverseWithPrimal"
    Forward = "Forward"
    ForwardWithPrimal = "ForwardWithPrimal"

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise ValueError(f"mode must be one of {', '.join(cls.__members__)}, not {value!r}")

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.name  # the members have public names, and the class has none

    @property
    def is_reverse(self) -> bool:
        return self.value.startswith("Reverse")

    @property
    def has_primal(self) -> bool:
        return self.value.endswith("WithPrimal")


class ShadowError(TracingTypeError, ValueError):
    """A shadow does not fit its argument."""


class _Leaf(NamedTuple):
    """One of the caller's leaves."""

    primal: Any
    marker: type
    shadows: Sequence[Any] = ()


_Write = tuple[int, int, Value]
"""The number of a leaf, then 0 for its primal or the number of a shadow, and the new contents."""


def _leaves_of(annotated: Any, position: int, mode: Mode) -> list[_Leaf]:
    marker = type(annotated)
    if marker not in (Const, Active, Duplicated, BatchDuplicated) or (
        marker is Active and not mode.is_reverse
    ):
        allowed = "`Const`, `Active`" if mode.is_reverse else "`Const`"
        raise TracingTypeError.at_line(
            f"argument {position} of the function has no activity that {mode.name} mode takes.",
            f"Wrap it in {allowed}, `Duplicated` or `BatchDuplicated`.",
        )
    leaves, structure = trees.flatten(annotated.val)
    if marker in (Const, Active):
        return [_Leaf(leaf, marker) for leaf in leaves]
    batch = [annotated.dval] if marker is Duplicated else annotated.dval
    try:
        if not isinstance(batch, (tuple, list)) or not batch:
            raise ValueError("expected a tuple of shadows")
        shadows = [trees.leaves_like(structure, tree) for tree in batch]
    except ValueError as error:
        cause = f"the shadow of argument {position} does not have its structure: {error}."
        raise ShadowError.at_line(cause, "Make each shadow with `np.zeros_like`.") from None
    return [_Leaf(leaf, marker, own) for leaf, *own in zip(leaves, *shadows, strict=True)]


def _all_leaves(annotated: Sequence[Any], mode: Mode) -> list[_Leaf]:
    return [leaf for i, x in enumerate(annotated) for leaf in _leaves_of(x, i, mode)]


def _is_writable(x: Any) -> bool:
    if isinstance(x, (Traced, DeviceArray)):
        return x.python_kind is PythonKind.ARRAY and x.writeable
    return isinstance(x, np.ndarray) and x.flags.writeable


def _shadow_value(shadow: Any, copy: Any, primal: Value, mode: Mode) -> Value:
    if mode.is_reverse and not _is_writable(shadow):
        raise ShadowError.at_line(
            "in reverse mode a shadow takes the gradient, so it must be a writable array.",
            "Make it with `np.zeros_like`; for a scalar, use `Active`.",
        )
    is_number = type(shadow) in (int, float) or (type(shadow) is complex and primal.kind == "c")
    value = as_array(argument(copy)).read() if is_number or python_kind_of(shadow) else None
    if value is not None and is_number:
        value = ops.cast(value, primal.dtype)
    if value is None or value.type != primal.type:
        found = repr(shadow) if value is None else value.type
        raise ShadowError.at_line(
            f"a shadow must have the shape and dtype of its argument, {primal.type}, not {found}.",
            "Make it with `np.zeros_like`.",
        )
    return value


def _width(annotated: Sequence[Any]) -> int | None:
    """How many shadows each argument has; None if they are not batched."""
    widths = {len(x.dval) for x in annotated if isinstance(x, BatchDuplicated)}
    if len(widths) > 1 or (widths and any(isinstance(x, Duplicated) for x in annotated)):
        raise ShadowError.at_line(
            "the arguments have different numbers of shadows.",
            "Give each a `BatchDuplicated` with equally many.",
        )
    return widths.pop() if widths else None


def _require_safe(writes: Sequence[Any], leaves: Sequence[_Leaf]) -> None:
    """Before anything is written."""
    arrays = [
        x
        for leaf in leaves
        for x in (leaf.primal, *leaf.shadows)
        if python_kind_of(x) is PythonKind.ARRAY
    ]
    for target in writes:
        if not _is_writable(target):
            raise ValueError(
                message_at("the function writes into a read-only argument or shadow.", "")
            )
        if sum(overlap(target, other) for other in arrays) > 1:
            raise ShadowError.at_line(
                "an array that is written overlaps another argument or shadow.",
                "Give each its own memory, as `np.zeros_like` and `.copy()` do.",
            )


class _Call:
    """One call, traced. Its region returns the result, then the final value of each array."""

    def __init__(
        self, mode: Mode, f: Function, annotated: Sequence[Any], leaves: Sequence[_Leaf]
    ) -> None:
        """`annotated` may hold copies of the caller's `leaves`."""
        self.mode, self.leaves, self.width = mode, leaves, _width(annotated)
        args, copies = tuple(x.val for x in annotated), _all_leaves(annotated, mode)
        marked = [Const(x.primal) if x.marker is Const else x.primal for x in copies]
        self.variables = Variables(
            trees.unflatten(trees.flatten(args)[1], marked),
            may_be_empty=all(x.marker is Const for x in self.leaves),
        )
        self.shadows = {
            i: [
                _shadow_value(*pair, value, mode)
                for pair in zip(leaves[i].shadows, copies[i].shadows, strict=True)
            ]
            for i, value in zip(self.variables.places, self.variables.values, strict=True)
        }
        for i, leaf in enumerate(self.leaves):
            if i not in self.shadows and any(map(is_float, leaf.shadows)):
                cause = "an integer or static argument has a float shadow, but no derivative."
                raise ShadowError.at_line(cause, "Write `5.0` for `5`, or use `Const`.")
        self.written: list[int] = []
        self.tracked: list[int] = []
        """The leaves whose final values the region returns."""
        self.region, result_tree = trace_body(lambda *xs: self._run(f, xs), self.variables)
        assert result_tree.structure is not None
        self.count = len(self.region.results) - len(self.tracked)
        self.result = ResultTree(
            result_tree.structure.children[0],
            result_tree.leaves[: len(result_tree.leaves) - len(self.tracked)],
        )
        require_derivatives_kept(self.region.results)

    def _run(self, f: Function, args: tuple[Any, ...]) -> tuple[Any, list[Traced]]:
        leaves, structure = trees.flatten(args)
        buffers = {i: x.buffer for i, x in enumerate(leaves) if isinstance(x, Traced)}
        before = {i: buffer.read() for i, buffer in buffers.items()}
        result = run_traced(f, *args)
        refuse_changed_containers(f, args, leaves, structure)
        self.written = [i for i, buffer in buffers.items() if buffer.read() is not before[i]]
        for target in (self.leaves[i].primal for i in self.written):
            if type(target) is np.ndarray and current_scope().trace.inputs.has_captured(target):
                raise written_and_captured(definition_line(f))
        self.tracked = sorted({*self.written, *(i for i, own in self.shadows.items() if own)})
        if self.mode.is_reverse and result is not None:
            result = as_loss(f, result)
        return with_traced_floats(result), [fresh(buffers[i].read()) for i in self.tracked]

    def final(self, results: Sequence[Value], leaf: int) -> Value:
        return results[self.count + self.tracked.index(leaf)]

    def reverse(self, lane: int) -> tuple[Sequence[Value], Any, list[_Write]]:
        region: Region = self.region
        seeds = {i: ops.full_like(region.results[i], 1) for i in range(self.count)}
        for i, own in self.shadows.items():
            if own:
                seeds[self.count + self.tracked.index(i)] = own[lane]
        results, gradients = with_gradients(region, self.variables.values, seeds)
        found = zip(self.variables.places, gradients, strict=True)
        writes = [(i, 1 + lane, d) for i, d in found if self.shadows[i]]
        return results, self.variables.result_tree().unpack(gradients), writes

    def forward(self, lane: int) -> tuple[Sequence[Value], Any, list[_Write]]:
        given = [own[lane] for own in self.shadows.values()]
        results, tangents = with_tangents(self.region, self.variables.values, given)
        changed = [i for i in self.written if i in self.shadows]
        writes = [(i, 1 + lane, self.final(tangents, i)) for i in changed]
        return results, self.result.unpack_derivatives(tangents[: self.count]), writes


def autodiff(mode: Mode, f: Function, *annotated: Any) -> Any:
    """Differentiate `f`, given arguments in `Const`, `Active`, `Duplicated` or `BatchDuplicated`.

    `Reverse` returns the gradient of each `Active` argument, and None for the others. A shadow
    comes in as the adjoint of its argument's final value and goes out as that of the initial one.
    `Forward` returns the result's tangent, and shadows follow the function's writes.
    The `WithPrimal` modes return that and the function's value.
    """
    mode = Mode(mode)
    leaves = _all_leaves(annotated, mode)
    if any(overlap(x.primal, shadow) for x in leaves for shadow in x.shadows):
        raise ShadowError.at_line(
            "a shadow overlaps its argument.", "Make it with `np.zeros_like`."
        )

    def run(*annotated: Any) -> tuple[Any, Any, list[tuple[int, int, Traced]]]:
        call = _Call(mode, f, annotated, leaves)
        if call.width:
            ops.require_repeatable(call.region.nodes, "each shadow of the batch")
        lanes = list(map(call.reverse if mode.is_reverse else call.forward, range(call.width or 1)))
        results = lanes[0][0]
        writes = [(i, 0, call.final(results, i)) for i in call.written]
        writes += (write for _, _, own in lanes for write in own)

        def per_lane(items: Sequence[Any]) -> Any:
            return tuple(items) if call.width else items[0]

        derivatives = [derivative for _, derivative, _ in lanes]
        if mode.is_reverse:
            by_argument = zip(annotated, zip(*derivatives, strict=True), strict=True)
            derivative = tuple(
                per_lane(d) if isinstance(x, Active) else None for x, d in by_argument
            )
        else:
            derivative = per_lane(derivatives)
        value = call.result.unpack(results) if mode.has_primal else None
        return derivative, value, [(i, which, fresh(new)) for i, which, new in writes]

    derivative, value, writes = run_transform(run, f, annotated, mode, writes_arguments=True)
    targets = [(leaves[i].primal, *leaves[i].shadows)[which] for i, which, _ in writes]
    _require_safe(targets, leaves)
    for target, (*_, new) in zip(targets, writes, strict=True):
        target[...] = new
    return (derivative, value) if mode.has_primal else derivative


Reverse, ReverseWithPrimal, Forward, ForwardWithPrimal = Mode
