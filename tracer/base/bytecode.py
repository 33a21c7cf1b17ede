"""What the user's code is executing at the moment, read from its bytecode."""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tracer.base.source import treatment_of, user_frame

RUNTIME = "_ad_runtime"
"""The variable through which rewritten code calls us. All generated names start with `_ad_`."""

_CALLS = frozenset({"PRECALL", "CALL", "CALL_KW", "CALL_FUNCTION_EX"})
_ATTRIBUTE_LOADS = frozenset({"LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"})


class Site(NamedTuple):
    """One instruction in its context."""

    attribute: str | None
    """The attribute that it loads, if any.

    Compiled code has no frame, so this tells a look-up by the user from one by a Cython function
    that the user is calling.
    """
    begins_call: bool
    """Whether it starts the expression of a call, as `np.add` does in `np.add.at(...)`."""
    callee: frozenset[str]
    """For a call, the names in its callee: `rng` and `shuffle` in `rng.shuffle(x)`."""
    is_tail_call: bool
    is_formatting: bool
    line_tests_identity: bool
    line_stores_item: bool
    is_guarded: bool
    """Whether it is inside `try` with an `except`."""


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None]:
    where = instruction.positions or dis.Positions()
    return where.lineno, where.col_offset


@functools.lru_cache(maxsize=4096)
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
    ends = [*(i.offset for i in instructions[1:]), len(code.co_code)]
    sites: list[Site] = []
    for n, (i, end) in enumerate(zip(instructions, ends, strict=True)):
        is_call, after = i.opname in _CALLS, n + 1 + (i.opname == "PRECALL")
        site = Site(
            attribute=i.argval if i.opname in _ATTRIBUTE_LOADS else None,
            begins_call=_start(i) in call_starts,
            callee=names.get(_start(i), frozenset()) if is_call else frozenset(),
            is_tail_call=is_call and instructions[after].opname == "RETURN_VALUE",
            is_formatting=(i.opname, i.argrepr) == ("BINARY_OP", "%"),
            line_tests_identity=_start(i)[0] in identity_lines,
            line_stores_item=_start(i)[0] in storing_lines,
            is_guarded=any(i.offset in span for span in guarded),
        )
        sites += [site] * ((end - i.offset) // 2)
    return sites


def _guarded_ranges(code: CodeType, instructions: list[dis.Instruction]) -> list[range]:
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]

    def leads_to_except(offset: int) -> bool:
        """Follow the handlers outwards, past those of `with` and `finally`."""
        visited = set()
        while entry := next((e for e in handlers if e.start <= offset < e.end), None):
            if (offset := entry.target) in visited:
                break
            visited.add(offset)
            first, *rest = [i.opname for i in instructions if i.offset >= offset][:8]
            if first == "PUSH_EXC_INFO" and (rest[0] == "POP_TOP" or "CHECK_EXC_MATCH" in rest):
                return True
        return False

    return [range(e.start, e.end) for e in handlers if leads_to_except(e.start)]


def is_rewritten(code: CodeType) -> bool:
    """Whether `ad.trace` generated this function, or one that encloses it."""
    return RUNTIME in code.co_freevars or "_ad_" in code.co_qualname


def site_of(frame: FrameType) -> Site:
    return _sites(frame.f_code)[frame.f_lasti // 2]


def call_user_function(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `function` from a frame that marks where the traced code begins."""
    return function(*args, **kwargs)


def traced_frames() -> list[FrameType]:
    """The frames from the user's current one out to the traced function's; empty outside one."""
    frames: list[FrameType] = []
    for frame in _outwards(user_frame()):
        if frame.f_code is call_user_function.__code__:
            return frames
        frames.append(frame)
    return []


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def result_is_returned_at_once() -> bool:
    """Whether the traced function is at `return float(x)`, directly or through tail calls."""
    sites = list(map(site_of, traced_frames()))
    return bool(sites) and sites[0].callee == {"float"} and all(s.is_tail_call for s in sites)


def may_catch_errors() -> bool:
    return any(
        treatment_of(f.f_globals).is_policed and site_of(f).is_guarded for f in traced_frames()
    )
