"""The record of one run of the user's function."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from tracer import ops
from tracer.base import bytecode
from tracer.base.dtypes import NDArray
from tracer.base.errors import TracingError
from tracer.base.places import Place
from tracer.base.settings import Settings, current_settings
from tracer.base.source import user_frame, user_line
from tracer.ir import (
    Builder,
    Node,
    Numbering,
    Ranges,
    Region,
    Tensor,
    Trait,
    Value,
    active_builder,
    evaluate,
)
from tracer.ir.builder import active_recorder
from tracer.ir.graph import NOWHERE, Origin
from tracer.recording.aliases import PossibleAliases
from tracer.recording.escapes import Escapes
from tracer.recording.inputs import Inputs
from tracer.recording.journal import CannotRoll, Construct, Trial
from tracer.recording.log import AUTO_TRACE_IS_OFF, NO_SOURCE, Log
from tracer.recording.output import Output
from tracer.recording.values import KnownValues, Runner

_NO_VALUE_YET = (
    "Under `compile` and `vmap`, and in the `back` of a custom adjoint, only shapes and dtypes "
    "are known, so call the function without them."
)


class Scope(Builder):
    """Records ops just as they come.

    Nothing is folded or merged here, so the structure of a trace does not depend on the
    numbers in it, and can serve as a cache key.
    """

    records_python = True

    def __init__(self, parent: Scope | None, trace: Trace) -> None:
        super().__init__(parent)
        self.trace = trace
        self.is_open = True
        self.is_batched = False
        self.is_trial = False
        self.passes_output_on = False
        """Whether the values of its messages will be made available to the scope around it."""
        self.aliases = PossibleAliases()
        self._checked = 0

    def __enter__(self) -> Self:
        self.is_open = True
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        self.is_open = False
        super().__exit__()

    def locate(self, ours: int = 0) -> Origin:
        if self.origin is not NOWHERE:  # a region is being replayed or swept
            return self.origin
        return tuple.__new__(Origin, (user_line(1 + ours), current_settings()))  # saves a call

    def settings(self) -> Settings:
        return current_settings() if self.origin is NOWHERE else self.origin.settings

    def append(self, node: Node) -> None:
        self.nodes.append(node)
        trace = self.trace
        # A host call in a region runs with the node that owns it: its branch may not be taken.
        if trace.is_eager and (
            self is trace or all(x.op is not ops.host_call for x in node.walk())
        ):
            trace.values.run_eagerly(node)
        trace.log.note_node(node, bool(trace.trials), _why_not_compiled)

    def finish(self, results: Sequence[Value]) -> Region:
        self.settle_aliases()
        return super().finish(results)

    def settle_aliases(self) -> None:
        values = self.trace.values
        self.aliases.emit_checks(lambda x: values.is_host_only(x) and bool(values.find(x)))
        self.aliases.clear()

    def nested(self) -> Scope:
        return Scope(self, self.trace)

    def stand_in(self, value: Value, type: Tensor) -> Value:
        """A parameter for `value`, or for one item of it."""
        parameter = self.parameter(type)
        self.trace.escapes.bindings[parameter] = value
        self.is_batched |= type != value.type
        return parameter

    def run_new_checks(self) -> None:
        new, self._checked = self.nodes[self._checked :], len(self.nodes)
        for node in new:
            if node.op.has(Trait.EFFECT) and not node.op.has(Trait.RANDOM):
                self.trace.values.run(node)

    def outwards(self) -> Iterator[Scope]:
        scope: Builder | None = self
        while isinstance(scope, Scope):
            yield scope
            scope = scope.parent


active_scope: Callable[[], Scope | None] = active_recorder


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


def is_policed() -> bool:
    """Whether a trial is running that must end before any host effect."""
    trials = scope.trace.trials if (scope := active_scope()) else []
    return bool(trials) and not trials[-1].construct.is_trusted


def is_rewriting() -> bool:
    """Whether the user's functions that are called now get compiled control flow."""
    if (scope := active_scope()) is None:
        return False
    trace = scope.trace
    if trace.context.is_under_trace:
        return True
    is_trusted = bool(trace.trials) and trace.trials[-1].construct.is_trusted
    return current_settings().config.auto_trace and not (trace.is_eager or is_trusted)


def prepared(function: Callable[..., Any]) -> Any:
    """What to call for one of the user's functions: mostly its rewritten form."""
    return current_scope().trace.rewrite(function) if is_rewriting() else function


def _why_not_compiled() -> str:
    return NO_SOURCE if is_rewriting() else AUTO_TRACE_IS_OFF


def assign(place: Place, value: Any) -> None:
    """Set `place`, through the journal if a trial is running."""
    if trial := active_trial():
        trial.note_write(place)
    place.set(value)


class Context(NamedTuple):
    """What holds for a stretch of the user's code, and is put back after it."""

    is_under_trace: bool = False
    """Whether `ad.trace` has asked for control flow, whatever `auto_trace` says."""
    schedule: ops.Schedule = None
    """For the next loops that are rolled, but not for those inside them."""
    may_resize: bool = False
    """Whether loops and branches may carry arrays of varying length, which costs their padding."""
    must_compile: bool = False
    """Whether this is a solver's function, which cannot be left to Python."""
    in_library_call: bool = False
    """Whether a NumPy function's implementation is running. Kept only if results are checked."""
    follows_integers: bool = True
    """Whether calls pass on that floats may be integers. An implementation's own calls do not."""


def _enclosing_context() -> Context:
    """`ad.trace` also covers a trace that is opened inside its own, as by `to_jax`."""
    builder = active_builder()
    while builder is not None and not isinstance(builder, Scope):
        builder = builder.parent
    return builder.trace.context if builder else Context()


class Trace(Scope):
    """The outermost scope. Its parameters are the arguments and every captured array."""

    def __init__(
        self,
        log: Log,
        rewrite: Callable[[Any], Any],
        run_compiled: Runner,
        *,
        is_eager: bool = False,
    ) -> None:
        """`rewrite` and `run_compiled` come from the layers above."""
        super().__init__(None, self)
        self.rewrite = rewrite
        self.is_eager = is_eager
        """Whether each op runs at once, in NumPy."""
        self.is_reused = False
        """Whether its program may run many times, as that of `compile` does."""
        self.log = log
        self.context = _enclosing_context()
        self.escapes = Escapes()
        self.inputs = Inputs(self.parameter, self.escapes)
        self.values = KnownValues(
            self.inputs,
            self.escapes.bindings,
            lambda: self.has_all_values,
            evaluate if is_eager else run_compiled,
        )
        self.output = Output()
        self.ranges = Ranges()
        self.numbering = Numbering(self.ranges)
        self.lengths: dict[Value, Any] = {}
        """The stand-in for each traced length that the user's code has got."""
        self.trials: list[Trial] = []
        self.constructs: list[Construct] = []
        self.outcomes: Counter[Hashable] = Counter()
        """How often each loop or branch statement has met each fate, or a function been called."""
        self.templates: dict[Hashable, Any] = {}
        """The ops of calls that later ones may copy."""
        self.checkpoint_numbers = itertools.count()
        self.open_handlers = 0
        """How many context managers are open that may swallow an exception."""
        self.stand_ins: list[weakref.ref[Any]] = []
        """Every one that was made, to find those that the function keeps."""
        self.producers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        """The push form of each generator that has one."""
        self.has_rows = False
        """Whether a compiled loop has filled a list."""
        self.provenance: dict[Node | None, Any] = {}
        """What each loop, branch and write into a table does with whole arrays."""
        self.next_address = 0
        self.roots: tuple[Any, ...] = ()
        """The outermost function and its arguments."""
        self.replaced: dict[int, Any] = {}
        """By the identity of an ndarray's memory, the buffer that has taken it over on a store."""
        self.on_exit = contextlib.ExitStack()
        self.taken_over: list[tuple[Place, NDArray, Any]] | None = None
        """Each place whose ndarray has made way for a stand-in; None before the function runs."""

    def __exit__(self, *error: Any) -> None:
        # The IR points back to its scope and may live on in a cache; the arrays must not.
        self.inputs.clear()
        self.values.clear()
        self.escapes.clear()
        self.aliases.clear()
        self.stand_ins.clear()
        self.lengths.clear()
        self.templates.clear()
        self.producers.clear()
        self.provenance.clear()
        self.output = Output()
        self.taken_over, self.roots, self.replaced = [], (), {}
        try:
            self.on_exit.__exit__(*error)
        finally:
            super().__exit__()

    @contextlib.contextmanager
    def within(self, **changes: Any) -> Iterator[None]:
        """Change the context for a block."""
        outer, self.context = self.context, self.context._replace(**changes)
        try:
            yield
        finally:
            self.context = outer

    @property
    def has_all_values(self) -> bool:
        return len(self.inputs.arrays) == len(self.parameters) and not any(
            s.is_batched for s in current_scope().outwards()
        )

    def can_compute(self, value: Value) -> bool:
        return self.values.can_find(value)

    def compute(self, value: Value, purpose: str, *, may_warn: bool = True) -> NDArray:
        """Work out `value` in NumPy now, because the user's Python needs it for `purpose`."""
        if self.trials:
            way_out = "Keep it in arrays of fixed shape, and index those."
            raise CannotRoll(f"{purpose} needs a traced value", way_out)
        array = self.values.find(value)
        if array is None:
            way_out = f"{_NO_VALUE_YET} {self._advice()}"
            raise TracingError.at_line(f"{purpose} needs a traced value now.", way_out)
        self.run_all_checks()
        self.note_needed(value, purpose, may_warn=may_warn)
        return array

    def run_all_checks(self) -> None:
        """Python must not go on with a value that came from a clamped index."""
        for scope in reversed(list(current_scope().outwards())):
            scope.run_new_checks()

    def find_now(self, value: Value, purpose: str, *, may_warn: bool = True) -> NDArray | None:
        """Compute what a construct leaves, if that can be done now."""
        # Inside a trial the loop may be in a branch that is never taken, and never end.
        if not (self.values.is_host_only(value) or (self.has_all_values and not self.trials)):
            return None
        array = self.values.find(value)
        if purpose and array is not None:
            self.note_needed(value, purpose, may_warn=may_warn)
        return array

    def note_needed(self, value: Value, purpose: str, *, may_warn: bool = True) -> None:
        if self.log.wants_needed_values:
            may_warn = may_warn and not self.values.is_host_only(value)
            self.log.note_needed_value(purpose, may_warn, self._advice())

    def _advice(self) -> str:
        if reason := self.log.why_branch_is_python:
            return f"It is not compiled, since {reason}"
        frame = user_frame()
        if frame is not None and not bytecode.is_rewritten(frame.f_code):
            return f"This function's control flow is not compiled, since {_why_not_compiled()}"
        return "`np.where`, and arrays of fixed shape, need no value."

    def flush_output(self) -> None:
        """Call this before Python does something that a waiting message may have to precede."""
        if self.output.pending and not self.trials:
            self.output.flush(self.values.find)


_TOO_LATE = "The compiled program raises this, too late for an `except` in it. Test with `if`."


def may_catch_errors() -> bool:
    """Whether the user's code may handle an exception that is raised here."""
    return current_scope().trace.open_handlers > 0 or bytecode.is_under_a_handler()


def raise_if(
    failed: Value, error: type[Exception], cause: str, culprit: Value | None = None
) -> None:
    """Make the program raise `error`, at the user's current line, if `failed` is true anywhere."""
    failed = ops.any_true(failed) if failed.ndim else failed
    culprit = ops.integer(0) if culprit is None else culprit
    failure, trace = ops.Failure(error, cause, user_line()), current_scope().trace
    may_be_caught = may_catch_errors()
    if may_be_caught and not trace.trials and trace.can_compute(failed):
        if trace.compute(failed, "an error that `except` may catch"):
            raise failure.exception(int(trace.compute(culprit, "an error")))
    else:
        failure = failure._replace(way_out=_TOO_LATE) if may_be_caught else failure
        ops.check.emit(failed, culprit, failure=failure)
