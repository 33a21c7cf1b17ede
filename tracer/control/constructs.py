"""Compile one loop or branch: trace it until it needs no restart, then complete its tables."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tracer import ops
from tracer.base.errors import MergeError, refusals_ignored
from tracer.ir import Constant, Node
from tracer.recording.journal import CannotRoll, Construct, Restart
from tracer.recording.trace import active_trial, current_scope, is_rewriting, may_catch_errors

_MOST_RESTARTS = 16
_ASSUMPTIONS = (MergeError, OverflowError)
"""The errors of checks that fail where plain Python would go on."""


def compile_construct(emit: Callable[[], None], *, promises_purity: bool = False) -> None:
    """Run `emit()`, or raise `CannotRoll` and do nothing.

    Outside `ad.trace` the functions of a combinator are taken at their word, if need be.
    """
    trace = current_scope().trace
    may_trust = promises_purity and not trace.context.is_under_trace
    if not (may_trust and all(outer.is_trusted for outer in trace.constructs)):
        return _compile(emit, is_trusted=False)
    if is_rewriting():
        with contextlib.suppress(CannotRoll):
            return _compile(emit, is_trusted=False)
    return _compile(emit, is_trusted=True)


def _compile(emit: Callable[[], None], *, is_trusted: bool) -> None:
    scope = current_scope()
    construct = Construct(scope, is_trusted)
    scope.trace.constructs.append(construct)
    try:
        for restarts in itertools.count():
            others = len(construct.queues) + len(scope.trace.replaced)
            if restarts > _MOST_RESTARTS + 3 * (len(construct.tables) + 1) * (others + 1):
                raise CannotRoll("the types in its lists keep changing")
            try:
                emit()
                break
            except Restart as restart:
                if restart.construct is not construct:
                    raise
                restart.prepare()
    except CannotRoll:
        for step in reversed(construct.undo):
            step()
        raise
    finally:
        scope.trace.constructs.pop()
        for table in construct.tables.values():
            table.close()
    for table in construct.tables.values():
        table.commit()
    for complete in filter(None, construct.afterwards.values()):
        complete()
    if trial := active_trial():
        trial.listed.update(construct.listed)


@contextlib.contextmanager
def taken_back_on_failure(node: Node) -> Iterator[None]:
    try:
        yield
    except (CannotRoll, Restart):
        nodes = current_scope().nodes
        del nodes[nodes.index(node) :]
        raise


def settle(node: Node, final: Mapping[Any, Any]) -> None:
    """Call this between emitting the construct's `node` and changing anything.

    `final` has what each place or buffer that it writes holds after it.
    """
    try:
        for table in list(current_scope().trace.constructs[-1].tables.values()):
            table.settle(final)
    except Exception:  # to count the rows it was run, and a check failed
        _require_checks_to_pass(node)
        raise
    _require_checks_to_pass(node)


def _require_checks_to_pass(node: Node) -> None:
    """Where Python would go on after a failed check, do not leave that to fail at run time."""
    trace = current_scope().trace
    if trace.trials:  # the outermost construct sees to it
        return
    errors = [inner.attrs["failure"].error for inner in node.walk() if inner.op is ops.check]
    construct = trace.constructs[-1]
    is_caught = bool(errors) and (construct.has_try or may_catch_errors())
    if trace.has_all_values:
        if is_caught or any(issubclass(error, _ASSUMPTIONS) for error in errors):
            _run_checks(node, is_caught)
    elif is_caught and (construct.has_try or _may_as_well_unroll(node)):
        raise _may_be_caught()


def _run_checks(node: Node, is_caught: bool) -> None:
    has_passed = False
    try:
        with refusals_ignored():
            has_passed = current_scope().trace.values.run(node)
    except _ASSUMPTIONS as error:
        cause = str(error).partition("\n")[0].partition(": ")[2].rstrip(".")
        cause, _, way_out = cause.partition(". ")
        raise CannotRoll(cause, way_out and f"{way_out}.") from None
    except Exception:  # the program raises it, in its turn
        pass
    if is_caught and not has_passed:
        raise _may_be_caught()


def _may_as_well_unroll(node: Node) -> bool:
    """Then an error that depends on the counter alone comes in time for the handler."""
    trace = current_scope().trace
    if node.op is not ops.loop or trace.context.is_under_trace or trace.constructs[-1].is_trusted:
        return False
    count = node.operands[0]
    return isinstance(count, Constant) and int(count.array) < ops.UNLIMITED


def _may_be_caught() -> CannotRoll:
    way_out = "Test for the case with `if`, or put the `try` around the whole call."
    return CannotRoll("it may raise an error inside a `try`", way_out)
