"""Compile one loop or branch: trace it until it needs no restart, then complete its tables."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tracer import ops
from tracer.base.errors import MergeError, refusals_ignored
from tracer.ir import Node
from tracer.recording.journal import CannotRoll, Construct, Restart
from tracer.recording.trace import active_trial, current_scope, is_rewriting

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
            if restarts > _MOST_RESTARTS + 3 * len(construct.tables):
                raise CannotRoll("the types in its lists keep changing")
            try:
                emit()
                break
            except Restart as restart:
                if restart.construct is not construct:
                    raise
                restart.prepare()
    finally:
        scope.trace.constructs.pop()
        for table in construct.tables.values():
            table.close()
    for table in construct.tables.values():
        table.commit()
    if trial := active_trial():
        trial.listed.update(construct.listed)


@contextlib.contextmanager
def taken_back_on_failure(node: Node) -> Iterator[None]:
    try:
        yield
    except (CannotRoll, Restart):
        current_scope().nodes.remove(node)
        raise


def settle(node: Node, final: Mapping[Any, Any]) -> None:
    """Call this between emitting the construct's `node` and changing anything.

    `final` has what each place or buffer that it writes holds after it.
    """
    for table in list(current_scope().trace.constructs[-1].tables.values()):
        table.settle(final)
    _require_assumptions_hold(node)


def _require_assumptions_hold(node: Node) -> None:
    """Where Python could run the code instead, do not leave it to fail at run time."""
    trace = current_scope().trace
    if trace.trials or not trace.has_all_values:
        return
    checks = (inner.attrs["failure"] for inner in node.walk() if inner.op is ops.check)
    if any(issubclass(failure.error, _ASSUMPTIONS) for failure in checks):
        try:
            with refusals_ignored():
                trace.values.run(node)
        except _ASSUMPTIONS as error:
            raise CannotRoll(str(error).partition("\n")[0].partition(": ")[2].rstrip(".")) from None
        except Exception:  # the program raises it, in its turn
            pass
