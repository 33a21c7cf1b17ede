"""The paths by which each line of code reads its surroundings, such as `self.options["rate"]`."""

from __future__ import annotations

import dis
import enum
import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from tracer.base.bytecode import RUNTIME, code_within, is_rewritten


class Root(enum.Enum):
    GLOBAL = "a global or a built-in"
    CELL = "a variable of a closure"
    ATTRIBUTE = "an attribute of any object"
    IMPORT = "a module, by its name in an `import` statement"


class Key(NamedTuple):
    """A constant subscript."""

    value: Any


Steps = tuple[str | Key, ...]
"""Attributes and subscripts that are applied at once, so that nothing else sees what they pass."""


class Use(enum.Enum):
    LOAD = "a load, after which anything may be done with the value"
    HOOKED = "a call of `print`, `getattr` or the like that rewritten code passes through us"
    LITERAL = "a call of `getattr` or `hasattr` with a literal name, which has a path of its own"
    OTHER = "a store, a deletion, or an instruction that is not in our table"


class Path(NamedTuple):
    root: Root
    name: str
    steps: Steps = ()
    use: Use = Use.LOAD


class Line(NamedTuple):
    paths: list[Path]
    strings: set[str]


# The instructions become a text with one letter each, in which we look for patterns.
_LETTERS = {
    **dict.fromkeys(("LOAD_GLOBAL", "LOAD_NAME"), "G"),
    "LOAD_DEREF": "D",
    **dict.fromkeys(("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW"), "L"),
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD"), "A"),
    **dict.fromkeys(("LOAD_CONST", "LOAD_SMALL_INT"), "K"),
    "BINARY_SUBSCR": "S",
    "CALL": "C",
}
_HOOK, _MERGE, _OTHER = "h", "|", "?"
"""A call by which rewritten code passes one value through us; a jump's target; anything else."""
_PATH = re.compile("[GDA](h?A|h?KS)*")
_GETATTR = re.compile("Gh?[GDL](?:h?A)*(K)(?:[GDLK](?:h?A)*)?C")
_PADDING = frozenset({"PUSH_NULL", "EXTENDED_ARG", "PRECALL", "NOP", "NOT_TAKEN"})
_HOOKS = frozenset({"callee", "indexed", "reading"})
_HOOKED_BUILTINS = frozenset({"getattr", "hasattr", "print", "setattr"})


def _tokens(code: CodeType) -> Iterator[tuple[str, dis.Instruction]]:
    before, is_ours, has_hooks = None, False, is_rewritten(code)
    for i in dis.get_instructions(code):
        if i.is_jump_target:
            yield _MERGE, i
        if i.opname in _PADDING:
            continue
        letter = _LETTERS.get(i.opname, _OTHER)
        if is_ours and letter == "A":
            if i.argval not in _HOOKS:
                yield _MERGE, i
        elif not (letter == "D" and i.argval == RUNTIME):
            # A hook has the position of its argument, and any call in the source a longer one.
            is_hook = has_hooks and letter == "C" and _span(i) and _span(i) == _span(before)
            yield _HOOK if is_hook else letter, i
        before, is_ours = i, letter == "D" and i.argval == RUNTIME


def _span(instruction: dis.Instruction | None) -> dis.Positions | None:
    where = instruction.positions if instruction else None
    return where if where and where.col_offset is not None else None


def _start_together(a: dis.Instruction, b: dis.Instruction) -> bool:
    first, second = _span(a), _span(b)
    return bool(first and second and first[::2] == second[::2])


def _other_paths(instructions: list[dis.Instruction], n: int) -> Iterator[Path]:
    """Those of stores, imports and patterns. An instruction that is new to us has all meanings."""
    i = instructions[n]
    if i.opname == "IMPORT_NAME":
        yield Path(Root.IMPORT, "." * instructions[n - 2].argval + i.argval)
    elif i.opname == "MATCH_CLASS":
        yield Path(Root.ATTRIBUTE, "__dict__")
    elif i.opcode in dis.hasname:
        if not i.opname.endswith(("_ATTR", "_FROM")):
            yield Path(Root.GLOBAL, i.argval)
        if not i.opname.endswith(("_GLOBAL", "_NAME")):
            yield Path(Root.ATTRIBUTE, i.argval)
    elif i.opcode in dis.hasfree and i.opname.endswith("DEREF"):
        yield Path(Root.CELL, i.argval)


@functools.lru_cache(maxsize=4096)
def lines_of(code: CodeType) -> dict[int | None, Line]:
    """By line number. Instructions that have none are under None."""
    letters, instructions = map(list, zip(*_tokens(code), strict=True))
    text = "".join(letters)
    lines: dict[int | None, Line] = defaultdict(lambda: Line([], set()))

    def line_of(n: int) -> Line:
        return lines[instructions[n].positions.lineno]

    for match in _PATH.finditer(text):
        first, name = match.start(), instructions[match.start()].argval
        steps = tuple(
            instructions[n].argval if text[n] == "A" else Key(instructions[n].argval)
            for n in range(first + 1, match.end())
            if text[n] in "AK"
        )
        is_hooked = name in _HOOKED_BUILTINS and text.startswith("Gh", first)
        use = Use.HOOKED if is_hooked else Use.LOAD
        call = _GETATTR.match(text, first) if name in ("getattr", "hasattr") else None
        if call and _start_together(instructions[first], instructions[call.end() - 1]):
            use = Use.LITERAL
            line_of(first).paths.append(Path(Root.ATTRIBUTE, instructions[call.start(1)].argval))
        root = {"G": Root.GLOBAL, "D": Root.CELL, "A": Root.ATTRIBUTE}[text[first]]
        line_of(first).paths.append(Path(root, name, steps, use))
    for n, (letter, i) in enumerate(zip(letters, instructions, strict=True)):
        if letter == _OTHER:
            line_of(n).paths.extend(
                x._replace(use=Use.OTHER) for x in _other_paths(instructions, n)
            )
        elif letter == "K" and type(i.argval) is str:
            line_of(n).strings.add(i.argval)
    return dict(lines)


@functools.lru_cache(maxsize=4096)
def extent_of(code: CodeType) -> range:
    """The numbers of its lines. Whatever we rewrite it into begins on one of them."""
    numbers = (line for inner in code_within(code) for *_, line in inner.co_lines() if line)
    return range(code.co_firstlineno, max(numbers, default=code.co_firstlineno) + 1)
