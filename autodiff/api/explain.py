"""`explain`: what became of each loop in a call, and where its time goes."""

from __future__ import annotations

import functools
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

from lowering.passes.optimiser import optimise
from lowering.runtime.back_ends import Interpreter, new_back_end, shardings_of
from lowering.runtime.calls import record_call
from lowering.runtime.compiled import Compiled
from lowering.runtime.reuse.rehearsal import rehearsed
from lowering.runtime.signature import Arguments
from tracer import ops
from tracer.base.bytecode import is_rewritten
from tracer.base.bytecode_loops import loop_lines
from tracer.base.source import Source, treatment_of, user_line
from tracer.ir import Node, Region, format_region
from tracer.ir.remarks import Remark, collecting_remarks
from tracer.recording.log import AUTO_TRACE_IS_OFF, NO_SOURCE, Log, LoopRun
from tracer.recording.trace import is_rewriting

_NO_STATEMENT = (
    "it is in a generator that is not simple or not used up at once, or in a function that reads "
    "its own `locals()`. Write it as a `for` statement that appends to a list."
)


class Explanation:
    """Print it for the report."""

    def __init__(self, report: str, ir: str) -> None:
        self._report = report
        self.ir = ir
        """The optimised IR, as text."""

    def __repr__(self) -> str:
        return self._report


class _DetailedLog(Log):
    """Keeps each value that Python needed, and the loops in which each node was traced."""

    def __init__(self, outermost: FrameType) -> None:
        super().__init__(warns=False)
        self._outermost = outermost
        self.needed: Counter[tuple[Source, str, str]] = Counter()
        self.loops_around: dict[Node, list[LoopRun]] = {}

    @property
    def wants_needed_values(self) -> bool:
        return True

    def note_needed_value(self, purpose: str, may_warn: bool, advice: str) -> None:
        self.needed[user_line(), purpose, self.why_branch_is_python] += 1

    def note_node(self, node: Node, in_trial: bool, why_plain: Callable[[], str]) -> None:
        super().note_node(node, in_trial, why_plain)
        self.loops_around[node] = [*self.open_loops, *self._plain_loops()]

    def _plain_loops(self) -> Iterator[LoopRun]:
        """Those that Python itself runs, and that therefore never call us."""
        frame = sys._getframe().f_back
        while frame and frame is not self._outermost:
            if treatment_of(frame.f_globals).is_blamed:
                for line in loop_lines(frame):
                    yield LoopRun(Source(frame.f_code.co_filename, line), _why_plain(frame))
            frame = frame.f_back


def _why_plain(frame: FrameType) -> str:
    is_comprehension = frame.f_code.co_name.endswith(("comp>", "expr>"))
    if is_rewritten(frame.f_code) or (is_comprehension and is_rewriting()):
        return _NO_STATEMENT
    return NO_SOURCE if is_rewriting() else AUTO_TRACE_IS_OFF


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _loop_lines(region: Region) -> dict[Source, None]:
    return dict.fromkeys(node.source for node in region.walk() if node.op is ops.loop)


def _unrolled(traced: Region, log: _DetailedLog) -> Iterator[tuple[Source, str]]:
    """Only the nodes that are in the program count, and not those of a trial that was dropped."""
    sizes: Counter[tuple[Source, str | None, int]] = Counter()
    for node in traced.walk():
        runs = log.loops_around.get(node, ())
        sizes.update({(run.source, run.why_unrolled, run.peeled_trips) for run in runs})
    for (source, why, peeled), size in sizes.items():
        if why:
            yield source, f"loop unrolled into {_counted(size, 'operation')}: {why}"
        elif peeled:
            yield source, f"  after {_counted(peeled, 'trip')} in Python"


def _rolled(
    traced: Region, optimised: Region, remarks: Sequence[Remark]
) -> Iterator[tuple[Source, str]]:
    by_line = defaultdict(list)
    for remark in dict.fromkeys(remarks):
        by_line[remark.source].append(remark)
    remaining = _loop_lines(optimised)
    for source in _loop_lines(traced) | remaining:
        batched = [remark.text for remark in by_line[source] if remark.topic == "batched"]
        if source in remaining:
            yield source, "loop compiled"
        elif batched:
            yield source, f"loop batched: {batched[0]}"
        else:
            yield source, "loop removed: nothing needs its results"
        yield from ((source, f"  {r.text}") for r in by_line[source] if r.topic != "batched")


def _needed(log: _DetailedLog) -> Iterator[tuple[Source, str]]:
    for (source, purpose, why), count in log.needed.items():
        text = f"Python needed a traced value for {purpose}, {_counted(count, 'time')}"
        yield source, f"{text}: {why}" if why else text


def explain(f: Callable[..., Any], *args: Any) -> Explanation:
    """Trace and compile `f(*args)`, and report on it without running the program.

    The report says, by line, what became of each loop and which values Python needed, and
    whether a repeated call would be reused. To see the tapes and checkpoints, pass a function that
    differentiates: `explain(grad(loss), x)`.
    """
    arguments, log = Arguments(args, {}), _DetailedLog(sys._getframe())
    is_bare = not isinstance(getattr(f, "__func__", f), Compiled)
    start = time.perf_counter()
    record = functools.partial(record_call, f, arguments, with_values=is_bare, log=log)
    recording, reuse = rehearsed(f, args, record) if is_bare else (record(), [])
    traced = time.perf_counter()
    with collecting_remarks() as remarks:
        optimised = optimise(recording.region)
    shardings = shardings_of([*(() if is_bare else arguments.inputs), *recording.captured.values()])
    may_interpret = is_bare and not any(shardings)
    back_end = new_back_end(optimised, shardings, (), recording.region if may_interpret else None)
    compiled = time.perf_counter()

    region = recording.region
    facts = [*_rolled(region, optimised, remarks), *_unrolled(region, log), *_needed(log)]
    facts.sort(key=lambda fact: fact[0])
    lines = [f"{source}: {text}" for source, text in facts] or [
        "No loops, and Python needed no value."
    ]
    before, after = (_counted(sum(1 for _ in r.walk()), "operation") for r in (region, optimised))
    runs_in = "NumPy, as XLA would take too long" if isinstance(back_end, Interpreter) else "XLA"
    lines += (
        *reuse,
        f"Time to trace: {traced - start:.3f} s, for {before}",
        f"Time to compile: {compiled - traced:.3f} s, for {after}, which run in {runs_in}",
    )
    return Explanation("\n".join(lines), format_region(optimised))
