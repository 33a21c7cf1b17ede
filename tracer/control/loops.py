"""`for` and `while` in rewritten code: one IR loop if that works and pays, or else Python."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from types import CellType
from typing import Any

from tracer import ops
from tracer.arrays.traced import scalar
from tracer.base.places import Cell
from tracer.base.source import UNKNOWN
from tracer.control import host, producers, sequences
from tracer.control.conditionals import (
    can_compile,
    condition,
    decided,
    explained,
    fall_back_to_python,
    if_else,
    is_traced,
    negation,
    truth,
)
from tracer.control.constructs import compile_construct
from tracer.control.overloads import own_method
from tracer.control.rolling import HostOnly, Loop
from tracer.control.sequences import Indexed, Lazy
from tracer.control.state import Variables
from tracer.control.stores import note_created
from tracer.ir import Constant, Value
from tracer.recording.journal import CannotRoll, FillingUp, Resized, UnstableState, next_serial
from tracer.recording.log import IS_SHORT, LoopRun
from tracer.recording.trace import active_scope, active_trial, assign, current_scope, lacks_values

Block = Callable[..., Any]

_PEELED = 2
"""How many trips may be peeled off and run as Python, until the carried types are stable."""
_PEELED_TO_FILL = 64
"""The same, until a window of the last items is full."""
_SHORT, _SHORT_LIST = 8, 16
_SHORT_WHEN_RESIZED = 24
"""Up to so many trips, arrays that change length are better unrolled than padded."""
_MOST_UNROLLED_OPS = 600
"""XLA fuses across the trips of a short loop, so one that is no larger than this stays unrolled."""
_MOST_COPIES, _SHORT_WHEN_COPIED = 16, 64
"""XLA takes as long over a loop as over many ops. So in an unrolled loop, more count as short."""
_MOST_REFUSALS = 8
"""After so many runs that could not be rolled, as in a recursion, a short loop is not tried."""
_WIDEST_RECURSION = 24
"""In trips. A wider one rolls at once, since each peeled trip holds a copy of all below it."""
_NOT_INDEXED = (
    "it does not run over a range, an array, a list or a simple generator. Make a list of the "
    "items first."
)
_MUST_BE_PYTHON = "it is on the eager tape."


def carry_on() -> bool:
    """The continuation test of a loop with no `break` or `return`."""
    return True


class _Statement:
    """One run of a loop statement."""

    def __init__(
        self, body: Block, variables: Variables, after: Block, plain: Block | None
    ) -> None:
        """`after` captures the variables that are read later. `plain` is the loop as written."""
        self.body, self.variables, self.plain = body, variables, plain
        self._needed_after, self._serial = after.__code__.co_freevars, next_serial()
        self.is_host_code = self.may_resize = False
        self.run = LoopRun(UNKNOWN)

    @contextlib.contextmanager
    def logged(self, *roots: Any) -> Iterator[None]:
        scope = active_scope()
        self.is_host_code = bool(
            self.plain and (not scope or host.is_host_code(self.plain, *roots))
        )
        with scope.trace.log.loop() if scope else contextlib.nullcontext(self.run) as self.run:
            yield

    def may_leave_to_python(self) -> bool:
        """Count a trip. Once the code has been idle for a while, the rest runs as written."""
        if (scope := active_scope()) is None:
            return self.is_host_code
        scope.trace.log.idle_steps += 1
        return self.is_host_code and scope.trace.log.idle_steps > host.PATIENCE

    def roll(
        self, count: Value, bound: int | None, step: Callable[[Value], Any], needs: Any
    ) -> CannotRoll | None:
        """Emit the loop or say why not. Python would then need the value of `needs`."""
        trace, variables = current_scope().trace, self.variables
        options = self.body, trace.context.schedule, self._needed_after, self._serial
        is_last_chance = is_traced(needs) and lacks_values() and not variables.promises_purity
        may_resize = trace.context.may_resize or self.may_resize
        try:
            # A schedule applies only to the outermost loops.
            with trace.within(schedule=None, may_resize=may_resize):
                compile_construct(
                    lambda: Loop(count, bound, step, variables, *options).roll(),
                    promises_purity=variables.promises_purity,
                )
        except CannotRoll as reason:
            if isinstance(reason, Resized) and is_last_chance and not may_resize:
                self.may_resize = True
                return self.roll(count, bound, step, needs)
            fall_back_to_python(reason, needs)
            self.run.why_unrolled = explained(reason)
            if (
                type(reason) is HostOnly
                and self.plain
                and trace.has_all_values
                and not trace.trials
            ):
                self.is_host_code = True
            return reason.with_traceback(None)
        current_scope().aliases.forget_unreachable()
        self.run.why_unrolled = None
        trace.log.rolled_loops += 1
        trace.outcomes["rolled", self.body.__code__] += not trace.trials
        return None


def _may_settle(reason: CannotRoll, peeled: int) -> bool:
    most = _PEELED_TO_FILL if isinstance(reason, FillingUp) else _PEELED
    return isinstance(reason, UnstableState) and peeled < most


def _if_going_on(goes_on: Any, count: int | Value) -> Value:
    limit = count if isinstance(count, Value) else ops.integer(count)
    return ops.select(condition(goes_on), limit, 0) if is_traced(goes_on) else limit


def while_loop(
    test: Block,
    body: Block,
    variables: Variables,
    after: Block = carry_on,
    plain: Block | None = None,
) -> None:
    """With a test that is not traced, the first trip runs as Python, which settles most types."""
    statement, failures = _Statement(body, variables, after, plain), 0

    def step(_: Value) -> Any:
        body()
        return truth(test())

    with statement.logged():
        may_roll, run, resize_at = not statement.is_host_code, statement.run, None
        run.why_unrolled = IS_SHORT if can_compile() else _MUST_BE_PYTHON
        for done in itertools.count():
            if plain and statement.may_leave_to_python():
                return host.run(plain)  # type: ignore[no-any-return]
            goes_on = test()
            is_due = is_traced(goes_on) or ((done or not plain) and can_compile() and goes_on)
            if done == resize_at:
                may_roll = statement.may_resize = True
            if may_roll and is_due:
                count = _if_going_on(goes_on, ops.UNLIMITED)
                if not (reason := statement.roll(count, None, step, goes_on)):
                    run.peeled_trips = done
                    return None
                may_roll, failures = _may_settle(reason, failures), failures + 1
                if isinstance(reason, Resized) and not (may_roll or statement.may_resize):
                    resize_at = (
                        done + 1 if is_traced(goes_on) else max(done + 1, _SHORT_WHEN_RESIZED)
                    )
            if not decided(goes_on, run.why_unrolled or ""):
                return None
            body()
    return None


def for_loop(
    iterable: Any,
    body: Block,
    goes_on: Block,
    variables: Variables,
    after: Block = carry_on,
    plain: Block | None = None,
    is_innermost: bool = False,
) -> None:
    if method := own_method(iterable, "iter"):
        iterable = producers.fresh(method)
    statement = _Statement(body, variables, after, plain)
    with statement.logged(iterable):
        if plain and statement.is_host_code and sequences.is_long(iterable):
            return host.run(plain, producers.on_host(iterable))  # type: ignore[no-any-return]
        if can_compile() and (push := _push_form(iterable)):
            return push(functools.partial(_consume, body, goes_on, variables))  # type: ignore[no-any-return]
        statement.run.why_unrolled = _NOT_INDEXED if can_compile() else _MUST_BE_PYTHON
        done: int | None = 0
        if statement.is_host_code:
            statement.run.why_unrolled = IS_SHORT
        elif can_compile():
            done = _roll_for(statement, iterable, goes_on, is_innermost)
        if done is not None:
            _unroll(statement, iterable, done, goes_on)
    return None


def _push_form(iterable: Any) -> Block | None:
    """Of a generator that was made for this loop, or of `enumerate` of one."""
    if type(iterable) is producers.Fresh:
        producer = producers.take(iterable.generator)
        return producer and producer.push
    if type(iterable) is not Lazy or iterable.function is not enumerate:
        return None
    inner, *start = (*iterable.args, *iterable.kwargs.values())
    if (push := _push_form(inner)) is None:
        return None
    count = Cell(note_created(CellType(start[0] if start else 0)), "the count")

    def numbered(consume: Block, item: Any) -> Any:
        assign(count, (number := count.get()) + 1)
        return consume((number, item))

    return lambda consume: push(functools.partial(numbered, consume))


def _consume(body: Block, goes_on: Block, variables: Variables, item: Any) -> Any:
    """One trip, called by the generator, whose own loops know nothing of these variables."""
    trial = active_trial()
    dead = {x: x.get() for x in variables.cells if x not in variables.live} if trial else {}
    for cell in variables.live if trial else ():
        assign(cell, cell.get())
    try:
        body(item)
    finally:
        for cell, value in dead.items():
            cell.set(value)
    return negation(goes_on())


def _is_short(statement: _Statement, items: Indexed, is_innermost: bool) -> bool:
    trace = current_scope().trace
    length, code = items.bound or 0, statement.body.__code__
    if length <= (_SHORT_LIST if items.is_list else 1):
        return True
    if length <= _SHORT and trace.outcomes["refused", code] >= _MOST_REFUSALS:
        return True
    if trace.context.is_under_trace or statement.plain is None or not is_innermost:
        return False
    if trace.outcomes["rolled", code] >= _MOST_COPIES:
        return length <= _SHORT_WHEN_COPIED
    if trace.outcomes["peeling", code] * length > _WIDEST_RECURSION:
        trace.outcomes["large", code] = 1
    return length <= _SHORT and not trace.outcomes["large", code]


@contextlib.contextmanager
def _peeling(body: Block, length: int) -> Iterator[None]:
    """Tell the runs of this same loop inside its first trip how many copies they would have."""
    outcomes, site = current_scope().trace.outcomes, ("peeling", body.__code__)
    outer = outcomes[site]
    outcomes[site] = (outer or 1) * length
    try:
        yield
    finally:
        outcomes[site] = outer


def _roll_for(
    statement: _Statement, iterable: Any, goes_on: Block, is_innermost: bool
) -> int | None:
    """None if the loop is done. Or else how many of its trips are, which ran as Python."""
    trace, run, body = current_scope().trace, statement.run, statement.body
    done = failures = 0
    while (items := sequences.indexed(iterable)) and goes_on() is not False:
        step = functools.partial(_trip, items, done, body, goes_on)
        if not isinstance(items.length, int):
            count = _if_going_on(goes_on(), items.length)
            needs = None if isinstance(items.length, Constant) else scalar(items.length)
            reason = statement.roll(count, items.bound, step, needs)
            if reason and needs is not None:
                if not sequences.settle_lengths(iterable):
                    return 0
                continue
        elif (left := items.length - done) <= 1 or _is_short(statement, items, is_innermost):
            run.why_unrolled = run.why_unrolled if failures else IS_SHORT
            may_peel = items.can_resume and not items.is_list and goes_on is carry_on
            if done or left <= 2 or not may_peel:
                return done
            ops_before, loops_before = trace.log.length, trace.log.rolled_loops
            with _peeling(body, left):
                body(items.at(0))
            size = (trace.log.length - ops_before) * min(left, _SHORT)
            if size <= _MOST_UNROLLED_OPS and trace.log.rolled_loops == loops_before:
                return 1
            trace.outcomes["large", body.__code__] = run.peeled_trips = done = 1
            continue
        else:
            reason = statement.roll(_if_going_on(goes_on(), left), left, step, None)
        if reason is None:
            _finish(items, goes_on)
            return None
        may_peel = _may_settle(reason, failures) and items.can_resume and goes_on() is True
        is_long = (items.bound or 0) > _SHORT_WHEN_RESIZED and isinstance(items.length, int)
        if isinstance(reason, Resized) and is_long and not (may_peel or statement.may_resize):
            statement.may_resize = True
            continue
        if not may_peel:
            trace.outcomes["refused", body.__code__] += 1
            break
        body(items.at(done))
        run.peeled_trips, done, failures = done + 1, done + 1, failures + 1
    return done


def _trip(items: Indexed, start: int, body: Block, goes_on: Block, counter: Value) -> Any:
    body(items.at(counter + start))
    for check in items.after_trip:
        check()
    return goes_on()


def _finish(items: Indexed, goes_on: Block) -> None:
    """Leave each progress bar as it would be after the loop."""
    for bar in items.bars:
        bar.update(items.bound if goes_on is carry_on and items.bound else 0)
        bar.close()


def _unroll(statement: _Statement, iterable: Any, done: int, goes_on: Block) -> None:
    items = itertools.islice(sequences.called(iterable), done, None)
    is_finite, plain = sequences.is_finite(iterable), statement.plain
    while True:
        go = goes_on()
        # After a traced `break`, each remaining item of a finite sequence runs under a condition.
        if not (is_finite and is_traced(go)) and not decided(go, statement.run.why_unrolled or ""):
            return None
        if plain and go is True and statement.may_leave_to_python():
            return host.run(plain, items, is_long=sequences.is_long(iterable))  # type: ignore[no-any-return]
        for item in itertools.islice(items, 1):
            trip = functools.partial(statement.body, item)
            if_else(go, trip, carry_on, statement.variables, is_guard=True)
            break
        else:
            return None
