"""The record of one run of the user's function."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from tracer import ops
from tracer.base import bytecode, dtypes
from tracer.base.dtypes import NDArray
from tracer.base.errors import PerformanceWarning, TracingError
from tracer.base.settings import Settings, current_settings
from tracer.base.source import Source, user_frame, user_line
from tracer.ir import (
    Attributes,
    Builder,
    Constant,
    Node,
    Op,
    Region,
    Tensor,
    Value,
    active_builder,
    evaluate_node,
)
from tracer.ir.graph import NOWHERE, Origin
from tracer.recording.escapes import Escapes
from tracer.recording.journal import CannotRoll, Trial

LONG_TRACE = 20_000
LONGEST_TRACE = 500_000

_NO_VALUE_YET = (
    "Under `compile` and `vmap`, and in the `back` of a custom adjoint, only shapes and dtypes "
    "are known. Use `ad.trace` for a branch, a loop or an index into a captured array, "
    "or call the function without them."
)


class Scope(Builder):
    """Records ops just as they come.

    Nothing is folded or merged here, so the structure of a trace does not depend on the
    numbers in it, and can serve as a cache key.
    """

    def __init__(self, parent: Scope | None, trace: Trace) -> None:
        super().__init__(parent)
        self.trace = trace
        self.is_open = True
        self.is_batched = False
        self._checked = 0

    def __enter__(self) -> Self:
        self.is_open = True
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        self.is_open = False
        super().__exit__()

    def locate(self) -> Origin:
        if self.origin is not NOWHERE:  # a region is being replayed or swept
            return self.origin
        return tuple.__new__(Origin, (user_line(), current_settings()))  # skips a Python call

    def settings(self) -> Settings:
        return current_settings() if self.origin is NOWHERE else self.origin.settings

    def emit(
        self,
        op: Op,
        operands: tuple[Value, ...],
        attrs: Attributes,
        regions: tuple[Region, ...] = (),
    ) -> tuple[Value, ...]:
        results = super().emit(op, operands, attrs, regions)
        self.trace.note(self.nodes[-1])
        return results

    def nested(self) -> Scope:
        return Scope(self, self.trace)

    def stand_in(self, value: Value, type: Tensor) -> Value:
        """A parameter for `value`, or for one item of it."""
        parameter = self.parameter(type)
        self.trace.bindings[parameter] = value
        self.is_batched |= type != value.type
        return parameter

    def outwards(self) -> Iterator[Scope]:
        scope: Builder | None = self
        while isinstance(scope, Scope):
            yield scope
            scope = scope.parent


def active_scope() -> Scope | None:
    builder = active_builder()
    return builder if isinstance(builder, Scope) else None


def active_trial() -> Trial | None:
    scope = active_scope()
    return scope.trace.trials[-1] if scope and scope.trace.trials else None


def lacks_values() -> bool:
    """Whether a traced value may be impossible to compute here."""
    scope = active_scope()
    return scope is not None and bool(scope.trace.trials or not scope.trace.has_all_values)


def current_scope() -> Scope:
    scope = active_scope()
    assert scope is not None, "no trace is active"
    return scope


class Trace(Scope):
    """The outermost scope. Its parameters are the arguments and every captured array."""

    def __init__(self, *, warns: bool = True, is_eager: bool = False) -> None:
        super().__init__(None, self)
        self.inputs: dict[Value, Any] = {}
        """The array for each parameter. Arguments of a compiled function have none."""
        self.bindings: dict[Value, Value] = {}
        """What each parameter of a nested scope stands for: a value, or one item of a batch."""
        self.stand_ins: dict[int, tuple[Any, Any]] = {}
        """By identity, each outside object that was met, and what stands for it here."""
        self.escapes = Escapes(self.bindings)
        self._computed: dict[Value, Value] = {}
        self._warns = warns and not is_eager
        self.is_eager = is_eager
        """Whether each op runs at once, in NumPy."""
        self.derivatives_open = 0
        """How many transforms are differentiating the code that runs just now."""
        self.checkpoint_numbers = itertools.count()
        self.trials: list[Trial] = []
        self.ranges: dict[Value, tuple[int, int]] = {}
        """The least and the greatest value of each loop counter."""
        self.unrolled_loops: list[tuple[Source, str]] = []
        """The loops under `ad.trace` that are running as Python just now, and why."""
        self._host_constants: set[Value] = set()
        self._narrowed: dict[Value, Value] = {}
        self._length = 0
        self._is_reported = False

    def __exit__(self, *_: object) -> None:
        # The IR points back to its scope and may live on in a cache; the arrays must not.
        for arrays in (self.inputs, self.stand_ins, self._computed):
            arrays.clear()
        super().__exit__()

    def input(self, array: Any) -> Value:
        """A parameter for `array`, which nobody may change from now on."""
        value = self.parameter(Tensor(array.shape, array.dtype))
        self.inputs[value] = array
        return value

    def capture(self, array: NDArray) -> Value:
        """The present contents of a host array: a literal if it is 0-d, else a parameter."""
        dtype = dtypes.supported(array.dtype)
        if array.ndim == 0:
            return self.escapes.watch(Constant(array.astype(dtype)))
        _, earlier = self.stand_ins.get(id(array), (None, None))
        if (
            earlier is not None
            and not self.escapes.may_be_stored
            and _same_bits(self.inputs[earlier], array)
        ):
            return earlier  # type: ignore[no-any-return]
        value = self.input(np.array(array, dtype, order="C"))
        self.stand_ins[id(array)] = array, value
        self._host_constants.add(value)
        return self.escapes.watch(value)

    def compute(self, value: Value, purpose: str) -> NDArray:
        """Work out `value` in NumPy now, because the user's Python needs it for `purpose`."""
        if self.trials:
            raise CannotRoll(f"{purpose} needs a traced value")
        array = self._evaluate(value)
        if array is None:
            raise TracingError.at_line(f"{purpose} needs a traced value now.", _NO_VALUE_YET)
        self._run_checks()
        if self._warns:
            self._warns = False
            _warn(
                user_line(),
                f"{purpose} needs a traced value, so it was computed in NumPy as well, and each "
                "new outcome compiles a new program. `np.where` or `ad.trace` may avoid both.",
            )
        return array

    def is_host_constant(self, value: Value) -> bool:
        node = value.producer
        source = node.operands[0] if node and node.op is ops.broadcast_in_dim else value
        return isinstance(source, Constant) or source in self._host_constants

    @property
    def has_all_values(self) -> bool:
        return len(self.inputs) == len(self.parameters) and not any(
            s.is_batched for s in current_scope().outwards()
        )

    def note(self, node: Node) -> None:
        self._length += 1
        # Inside `vmap` or a loop body, no one value stands for the inputs.
        if self.is_eager and all(
            x in self._computed or (not x.producer and self.can_compute(x)) for x in node.inputs
        ):
            evaluate_node(node, self._computed)
        if self._length > LONG_TRACE:
            self._report_length(node)

    def _report_length(self, node: Node) -> None:
        unknown = node.source, "it is not under `ad.trace`, which compiles a loop once"
        source, reason = self.unrolled_loops[0] if self.unrolled_loops else unknown
        if self._length > LONGEST_TRACE:
            cause = f"the trace has passed its limit of {LONGEST_TRACE:,} operations."
            raise TracingError.at_line(cause, f"This loop is unrolled: {reason}.", source)
        if not (self._is_reported or self.is_eager or self.trials):
            self._is_reported = True
            _warn(
                source,
                f"over {LONG_TRACE:,} operations were traced. This loop is unrolled: {reason}.",
            )

    def can_compute(self, value: Value) -> bool:
        return self._evaluate(value) is not None

    def _twin(self, value: Value) -> Value | None:
        """Another value that is equal to this one, and may be easier to compute."""
        node = value.producer
        if (
            node
            and node.op is ops.loop
            and isinstance(value.scope, Scope)
            and not self.has_all_values
        ):
            if value not in self._narrowed:  # a counter is known even if the other state is not
                self._narrowed[value] = ops.narrowed(value)
            return self._narrowed[value]
        bound = self.bindings.get(value)
        return bound if bound is not None and bound.type == value.type else None

    def _evaluate(self, goal: Value) -> NDArray | None:
        computed, pending = self._computed, [goal]
        while pending:
            value = pending[-1]
            if value in computed:
                pending.pop()
            elif isinstance(value, Constant):
                computed[value] = value
            elif value in self.inputs:
                given = self.inputs[value]  # reading the result of a failed run would abort
                ready = given if type(given) is np.ndarray else given.block_until_ready()
                computed[value] = Constant(np.asarray(ready))
            elif (twin := self._twin(value)) is not None:
                if twin in computed:
                    computed[value] = computed[twin]
                else:
                    pending.append(twin)
            elif value.producer is None:
                return None
            elif missing := [x for x in value.producer.inputs if x not in computed]:
                pending += missing
            else:
                evaluate_node(value.producer, computed)
        result = computed[goal]
        assert isinstance(result, Constant)
        return result.array

    def _run_checks(self) -> None:
        """Python must not go on with a value that came from a clamped index."""
        for scope in reversed(list(current_scope().outwards())):
            fresh, scope._checked = scope.nodes[scope._checked :], len(scope.nodes)
            for node in fresh:
                if node.op.effect and all(map(self.can_compute, node.inputs)):
                    evaluate_node(node, self._computed)


def raise_if(
    failed: Value, error: type[Exception], cause: str, culprit: Value | None = None
) -> None:
    """Make the program raise `error`, at the user's current line, if `failed` is true anywhere."""
    failed = ops.any_true(failed) if failed.ndim else failed
    culprit = ops.integer(0) if culprit is None else culprit
    failure, trace = ops.Failure(error, cause, user_line()), current_scope().trace
    if not trace.trials and bytecode.may_catch_errors() and trace.can_compute(failed):
        if trace.compute(failed, "an error that `except` may catch"):
            raise failure.exception(int(trace.compute(culprit, "an error")))
    else:
        ops.check.emit(failed, culprit, failure=failure)


def _same_bits(snapshot: NDArray, array: NDArray) -> bool:
    same_type = (snapshot.shape, snapshot.dtype) == (array.shape, array.dtype)
    return same_type and snapshot.tobytes() == array.tobytes()


def _warn(source: Source, message: str) -> None:
    frame = user_frame()
    namespace = frame.f_globals if frame else {}
    warnings.warn_explicit(
        f"{source}: {message}",
        PerformanceWarning,
        *source,
        module=namespace.get("__name__", source.file),
        registry=namespace.setdefault("__warningregistry__", {}),
    )
