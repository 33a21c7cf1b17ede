"""What the user's code is executing at the moment, read from its bytecode."""

from __future__ import annotations

import bisect
import dis
import functools
import itertools
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tracer.base.caching import cached_by_code
from tracer.base.source import treatment_of, user_frame

RUNTIME = "_ad_runtime"
"""The variable through which rewritten code calls us. All generated names start with `_ad_`."""

_CALLS = frozenset({"PRECALL", "CALL", "CALL_KW", "CALL_FUNCTION_EX"})
_ATTRIBUTE_LOADS = frozenset({"LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"})
_GLOBAL_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME"})
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "is_in")
"""As rewritten code spells them."""
_PADDING = frozenset({"PUSH_NULL", "EXTENDED_ARG"})
_ONLY_CALL_THEIR_ARGUMENT = frozenset({"accumulate", "map", "partial", "reduce", "starmap"})


class Site(NamedTuple):
    """One instruction in its context."""

    attribute: str | None
    """The attribute that it loads, if any.

    Compiled code has no frame, so this tells a look-up by the user from one by a Cython function
    that the user is calling.
    """
    begins_call: bool
    """Whether it starts the expression of a call, as `np.add` does in `np.add.at(...)`."""
    called_global: str | None
    """The global name that it loads only to call it, as in `max(a, b)` or `map(max, a, b)`.

    A local alias counts too, if that is only called.
    """
    callee: frozenset[str]
    """For a call, the names in its callee: `rng` and `shuffle` in `rng.shuffle(x)`."""
    is_tail_call: bool
    is_formatting: bool
    is_call: bool
    is_class_pattern: bool
    line_tests_identity: bool
    line_stores_item: bool
    is_guarded: bool
    """Whether it is inside `try` with an `except`, or inside `with suppress(...)`."""


def code_within(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of every function and class that it defines."""
    pending = [code]
    while pending:
        yield (code := pending.pop())
        pending += (x for x in reversed(code.co_consts) if isinstance(x, CodeType))


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None]:
    where = instruction.positions or dis.Positions()
    return where.lineno, where.col_offset


@cached_by_code
def _sites(code: CodeType) -> list[Site]:
    """A site for each 2-byte code unit. An instruction's inline cache shares its site."""
    instructions = list(dis.get_instructions(code))
    call_starts = {_start(i) for i in instructions if i.opname in _CALLS}
    identity_lines = {_start(i)[0] for i in instructions if i.opname == "IS_OP"}
    storing_lines = {_start(i)[0] for i in instructions if i.opname.startswith("STORE_S")}
    names: dict[object, frozenset[str]] = {}
    for before, i in itertools.pairwise(instructions):
        if (i.opname in _ATTRIBUTE_LOADS or i.opname == "LOAD_GLOBAL") and before.argval != RUNTIME:
            names[_start(i)] = names.get(_start(i), frozenset()) | {i.argval}
    guarded = _guarded_ranges(code, instructions)
    called = {} if is_rewritten(code) else _called_globals(instructions, call_starts)
    ends = [*(i.offset for i in instructions[1:]), len(code.co_code)]
    sites: list[Site] = []
    for n, (i, end) in enumerate(zip(instructions, ends, strict=True)):
        is_call, after = i.opname in _CALLS, n + 1 + (i.opname == "PRECALL")
        site = Site(
            attribute=i.argval if i.opname in _ATTRIBUTE_LOADS else None,
            begins_call=_start(i) in call_starts,
            called_global=called.get(i.offset),
            callee=names.get(_start(i), frozenset()) if is_call else frozenset(),
            is_tail_call=is_call and instructions[after].opname == "RETURN_VALUE",
            is_formatting=(i.opname, i.argrepr) == ("BINARY_OP", "%"),
            is_call=is_call,
            is_class_pattern=i.opname == "MATCH_CLASS",
            line_tests_identity=_start(i)[0] in identity_lines,
            line_stores_item=_start(i)[0] in storing_lines,
            is_guarded=any(i.offset in span for span in guarded),
        )
        sites += [site] * ((end - i.offset) // 2)
    return sites


def _called_globals(instructions: list[dis.Instruction], call_starts: set[Any]) -> dict[int, str]:
    steps = [i for i in instructions if i.opname not in _PADDING]
    passed_on = {
        name
        for i in steps
        if i.opcode in dis.haslocal and "LOAD" in i.opname and _start(i) not in call_starts
        for name in (i.argval if type(i.argval) is tuple else [i.argval])
    }
    return {
        i.offset: i.argval
        for before, i, after in zip(steps, steps[1:], steps[2:], strict=False)
        if i.opname in _GLOBAL_LOADS
        and after.opname not in _ATTRIBUTE_LOADS
        and (
            _start(i) in call_starts
            or (after.opname == "STORE_FAST" and after.argval not in passed_on)
            or (before.opcode in dis.hasname and before.argval in _ONLY_CALL_THEIR_ARGUMENT)
        )
    }


def _guarded_ranges(code: CodeType, instructions: list[dis.Instruction]) -> list[range]:
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    suppressing = {
        _start(i)[0] for i in instructions if i.opcode in dis.hasname and i.argval == "suppress"
    }

    def leads_to_except(offset: int) -> bool:
        """Follow the handlers outwards, past those of `with` and `finally`."""
        visited = set()
        while entry := next((e for e in handlers if e.start <= offset < e.end), None):
            if (offset := entry.target) in visited:
                break
            visited.add(offset)
            start = bisect.bisect_left(instructions, offset, key=lambda i: i.offset)
            first, *rest = [i.opname for i in instructions[start:]]
            if first != "PUSH_EXC_INFO":
                continue
            own = itertools.takewhile(lambda name: name not in ("PUSH_EXC_INFO", "RERAISE"), rest)
            if rest[0] == "WITH_EXCEPT_START":
                if _start(instructions[start])[0] in suppressing:
                    return True
            elif rest[0] == "POP_TOP" or {"CHECK_EXC_MATCH", "CHECK_EG_MATCH"} & set(own):
                return True
        return False

    return [range(e.start, e.end) for e in handlers if leads_to_except(e.start)]


@functools.lru_cache(maxsize=1024)
def compares(code: CodeType) -> bool:
    return any(
        i.opname in ("COMPARE_OP", "CONTAINS_OP")
        or (is_rewritten(code) and i.argval in _COMPARISONS)
        for i in dis.get_instructions(code)
    )


@functools.lru_cache(maxsize=1024)
def names_stored_into(code: CodeType) -> frozenset[str]:
    """The names that begin the target of an item assignment, or of an augmented one."""
    instructions = list(dis.get_instructions(code))
    targets = {
        _start(i)
        for i in instructions
        if i.opname in ("STORE_SUBSCR", "STORE_SLICE") or is_augmented(i)
    }
    loads = [i.argval for i in instructions if _start(i) in targets and "LOAD" in i.opname]
    return frozenset(x for load in loads for x in (load if type(load) is tuple else [load]))


def has_handler(code: CodeType) -> bool:
    return any(site.is_guarded for site in _sites(code))


def is_augmented(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("=")


def is_rewritten(code: CodeType) -> bool:
    """An inner lambda or comprehension that needs nothing from us does not count."""
    return RUNTIME in code.co_freevars


def site_of(frame: FrameType) -> Site:
    return _sites(frame.f_code)[frame.f_lasti // 2]


def call_user_function(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `function` from a frame that marks where the traced code begins."""
    return function(*args, **kwargs)


def traced_frames(
    *, outermost: bool = False, innermost: FrameType | None = None
) -> list[FrameType]:
    """The frames from the user's current one out to the traced function's; empty outside one."""
    frames: list[FrameType] = []
    count = 0
    for frame in _outwards(innermost or user_frame()):
        if frame.f_code is call_user_function.__code__:
            count = len(frames)
            if not outermost:
                break
        frames.append(frame)
    return frames[:count]


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def result_is_returned_at_once() -> bool:
    """Whether the traced function is at `return float(x)`, directly or through tail calls."""
    sites = list(map(site_of, traced_frames()))
    return bool(sites) and sites[0].callee == {"float"} and all(s.is_tail_call for s in sites)


def is_under_a_handler() -> bool:
    return any(
        treatment_of(f.f_globals).is_policed and site_of(f).is_guarded for f in traced_frames()
    )
