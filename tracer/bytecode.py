"""What the code that called us is about to do, read from its bytecode."""

from __future__ import annotations

import dis
import functools
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tracer.source import is_user_code, user_frame

_CALLS = frozenset({"CALL", "CALL_KW", "CALL_FUNCTION_EX"})


class _Facts(NamedTuple):
    """Sets of offsets, each covering an instruction and its inline cache."""

    callees: frozenset[int]
    beside_identity_test: frozenset[int]
    tail_calls: frozenset[int]
    float_calls: frozenset[int]
    guarded: frozenset[int]


@functools.lru_cache(maxsize=4096)
def _facts(code: CodeType) -> _Facts:
    instructions = list(dis.get_instructions(code))
    ends = [*(i.offset for i in instructions[1:]), len(code.co_code)]

    def start(instruction: dis.Instruction) -> tuple[int | None, int | None]:
        where = instruction.positions or dis.Positions()
        return where.lineno, where.col_offset

    def offsets(holds: Callable[[int], bool]) -> frozenset[int]:
        chosen = filter(holds, range(len(instructions)))
        return frozenset(at for n in chosen for at in range(instructions[n].offset, ends[n]))

    def is_tail_call(n: int) -> bool:
        names = [i.opname for i in instructions[n : n + 3]]
        names = names[1:] if names[0] == "PRECALL" else names  # which may do the call in 3.11
        return names[0] in _CALLS and names[1:2] == ["RETURN_VALUE"]

    def is_guarded(offset: int) -> bool:
        """Follow the handlers outwards, past those of `with` and `finally`, to an `except`."""
        visited = set()
        while entry := next((e for e in handlers if e.start <= offset < e.end), None):
            if (offset := entry.target) in visited:
                break
            visited.add(offset)
            names = [i.opname for i in instructions if i.offset >= offset][:8]
            if names[0] == "PUSH_EXC_INFO" and (
                names[1] == "POP_TOP" or "CHECK_EXC_MATCH" in names
            ):
                return True
        return False

    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    call_starts = {start(i) for i in instructions if i.opname in _CALLS}
    identity_lines = {start(i)[0] for i in instructions if i.opname == "IS_OP"}
    float_starts = {
        start(i) for i in instructions if (i.opname, i.argval) == ("LOAD_GLOBAL", "float")
    }
    return _Facts(
        callees=offsets(lambda n: start(instructions[n]) in call_starts),
        beside_identity_test=offsets(lambda n: start(instructions[n])[0] in identity_lines),
        tail_calls=offsets(is_tail_call),
        float_calls=offsets(lambda n: start(instructions[n]) in float_starts),
        guarded=frozenset(
            at for e in handlers if is_guarded(e.start) for at in range(e.start, e.end)
        ),
    )


def loads_callee(frame: FrameType) -> bool:
    """Whether the attribute that `frame` is loading begins a call, as in `np.add.at(...)`."""
    return frame.f_lasti in _facts(frame.f_code).callees


def may_test_identity(frame: FrameType) -> bool:
    return frame.f_lasti in _facts(frame.f_code).beside_identity_test


def call_user_function(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `function` from a frame that `result_is_returned_at_once` knows."""
    return function(*args, **kwargs)


def result_is_returned_at_once() -> bool:
    """Whether the traced function is at `return float(x)`, directly or through tail calls."""
    frame = user_frame()
    if frame is None or frame.f_lasti not in _facts(frame.f_code).float_calls:
        return False
    while frame is not None and frame.f_lasti in _facts(frame.f_code).tail_calls:
        frame = frame.f_back
        if frame is not None and frame.f_code is call_user_function.__code__:
            return True
    return False


def may_catch_errors() -> bool:
    """Whether the traced function, or one that it called, is inside `try` with an `except`."""
    frame = user_frame()
    while frame is not None and frame.f_code is not call_user_function.__code__:
        if is_user_code(frame.f_globals) and frame.f_lasti in _facts(frame.f_code).guarded:
            return _is_inside_traced_function(frame)
        frame = frame.f_back
    return False


def _is_inside_traced_function(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_code is not call_user_function.__code__:
        frame = frame.f_back
    return frame is not None
