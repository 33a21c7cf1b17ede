"""Find a function's source, and make the rewritten function from it."""

from __future__ import annotations
import __future__

import ast
import contextlib
import dis
import functools
import linecache
import re
import sys
import threading
from collections.abc import Hashable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from tracer.base.bytecode import RUNTIME, code_within
from tracer.control.syntax.rewriting import define, rewrite_function

_FUTURE_ANNOTATIONS = __future__.annotations.compiler_flag
_FRAMES_FOR_DEEP_SYNTAX = 50_000
"""A sum of n terms is a tree n deep, and our passes take several frames for each level."""
# Python 3.11 shares one AST depth counter among all threads, and fails if two parse at once.
_PARSING = threading.RLock()


@contextlib.contextmanager
def _deeper_stack(frames: int) -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + frames)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


_parsed = functools.lru_cache(maxsize=32)(ast.parse)


@functools.lru_cache(maxsize=32)
def _compiled(statements: tuple[ast.stmt, ...], file: str, flags: int) -> frozenset[CodeType]:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    module = compile(ast.Module(list(statements), []), file, "exec", flags, dont_inherit=True)
    return frozenset(code_within(module))


def _outside_asserts(code: CodeType, node: ast.AST) -> Hashable:
    """The names, constants and operators of `code`, but for those of its `assert` statements."""
    asserts = (x for x in ast.walk(node) if isinstance(x, ast.Assert))
    skipped = {line for x in asserts for line in range(x.lineno, (x.end_lineno or 0) + 1)}
    return frozenset(
        (i.positions, repr(i.argval))
        for inner in code_within(code)
        for i in dis.get_instructions(inner)
        if i.positions and i.positions.lineno not in (*skipped, None, inner.co_firstlineno)
        if i.opname in ("BINARY_OP", "COMPARE_OP") or i.opcode in (*dis.hasname, *dis.hasconst)
        if not isinstance(i.argval, CodeType) and i.argval is not None
    )


def _compiles_to(code: CodeType, tree: ast.Module, node: ast.AST) -> bool:
    """Whether `code` came from this text. A file may have been edited since it was imported."""
    line, flags = code.co_firstlineno, code.co_flags & _FUTURE_ANNOTATIONS
    whole = _compiled(tuple(tree.body), code.co_filename, flags)
    if any("@pytest_ar" in inner.co_names for inner in code_within(code)):  # it rewrites asserts
        alike = (x for x in whole if (x.co_name, x.co_firstlineno) == (code.co_name, line))
        return any(_outside_asserts(x, node) == _outside_asserts(code, node) for x in alike)
    # A notebook compiles each statement of a cell alone, and that can give other bytecode.
    own = (x for x in tree.body if _first_line(x) <= line <= (x.end_lineno or line))
    return code in whole or any(code in _compiled((x,), code.co_filename, flags) for x in own)


def _first_line(node: Any) -> int:
    return min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))  # type: ignore[no-any-return]


def _definitions(node: ast.AST, line: int, owner: str) -> Iterator[tuple[Any, str]]:
    """Each function that covers `line`, outer ones first, with the name of the class around it."""
    if isinstance(node, ast.stmt) and not _first_line(node) <= line <= (node.end_lineno or line):
        return
    if isinstance(node, (ast.FunctionDef, ast.Lambda)):
        yield node, owner
    for child in ast.iter_child_nodes(node):
        yield from _definitions(child, line, node.name if isinstance(node, ast.ClassDef) else owner)


def _defines(node: Any, code: CodeType) -> bool:
    name = getattr(node, "name", "<lambda>")
    if (name, _first_line(node)) != (code.co_name, code.co_firstlineno):
        return False
    if isinstance(node, ast.FunctionDef):
        return True
    body = node.body  # several lambdas may share a line
    span = body.lineno, body.end_lineno, body.col_offset, body.end_col_offset
    places = [p for p in code.co_positions() if p[0] and p[3]]
    inside = [
        (span[0], span[2]) <= (p[0], p[2]) and (p[1], p[3]) <= (span[1], span[3]) for p in places
    ]
    return bool(inside) and (span in places or all(inside))


def _syntax_in(lines: list[str], code: CodeType) -> tuple[Any, str] | None:
    try:
        tree = _parsed("".join(lines), code.co_filename)
        candidates = _definitions(tree, code.co_firstlineno, "_")
        found = [pair for pair in candidates if _defines(pair[0], code)]
        return found[-1] if found and _compiles_to(code, tree, found[-1][0]) else None
    except (SyntaxError, ValueError):
        return None


def _syntax_of(code: CodeType) -> tuple[Any, str] | None:
    """The cached text is the right one after an edit, and the file's own after a reload."""
    if found := _syntax_in(linecache.getlines(code.co_filename), code):
        return found
    linecache.checkcache(code.co_filename)
    return _syntax_in(linecache.getlines(code.co_filename), code)


@functools.lru_cache(maxsize=2048)
def _rewritten_code(code: CodeType, file: str) -> CodeType | None:
    """`file` is in the key because code objects compare equal without it."""
    for frames in (0, _FRAMES_FOR_DEEP_SYNTAX):  # the limit is every thread's, so first try without
        with _PARSING, _deeper_stack(frames), contextlib.suppress(RecursionError):
            syntax = _syntax_of(code)
            return syntax and _rewrite(code, _copied(syntax[0]), syntax[1])
    return None  # it is deeper than Python's own syntax trees may be


def _rewrite(code: CodeType, node: Any, owner: str) -> CodeType:
    body: list[Any] = (
        node.body
        if isinstance(node, ast.FunctionDef)
        else [ast.copy_location(ast.Return(node.body), node.body)]
    )
    for argument in ast.walk(node.args):
        argument.__dict__.pop("annotation", None)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    function = rewrite_function(ast.copy_location(define("_ad_function", node.args, body), node))
    # The wrappers are never run. They make the free variables free, and mangle private names.
    hidden = "" if owner in code.co_freevars else f"    global {owner}\n"
    free = ", ".join([RUNTIME, *(name for name in code.co_freevars if name != "__class__")])
    module: Any = ast.parse(f"def _ad_outer({free}):\n{hidden}    class {owner}: pass")
    module.body[0].body[-1].body = [function]
    file, flags = code.co_filename, code.co_flags & _FUTURE_ANNOTATIONS
    compiled = compile(ast.fix_missing_locations(module), file, "exec", flags, dont_inherit=True)
    new = next(inner for inner in code_within(compiled) if inner.co_name == function.name)
    renamed: CodeType = _renamed(new, new.co_qualname, code.co_qualname)
    return renamed.replace(co_name=code.co_name)


def _copied(node: Any) -> Any:
    """Several times as fast as `copy.deepcopy`."""
    if type(node) is list:
        return [_copied(x) for x in node]
    if not isinstance(node, ast.AST) or not vars(node):
        return node
    new = ast.AST.__new__(type(node))
    new.__dict__ = {name: _copied(x) for name, x in vars(node).items()}
    return new


def _renamed(x: Any, ours: str, theirs: str) -> Any:
    """Give the functions and classes that the code defines their own qualified names."""
    if isinstance(x, CodeType):
        constants = tuple(_renamed(constant, ours, theirs) for constant in x.co_consts)
        return x.replace(co_consts=constants, co_qualname=_renamed(x.co_qualname, ours, theirs))
    if type(x) is str and x.startswith(ours):
        return theirs + re.sub(r"\._ad_block_\d+\.<locals>", "", x.removeprefix(ours))
    return x


def rewritten(function: FunctionType, runtime: ModuleType) -> FunctionType | None:
    """`function` with its control flow routed through `runtime`; None if it has no source."""
    original = function.__code__
    if RUNTIME in original.co_freevars:
        return function
    code = _rewritten_code(original, original.co_filename)
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = CellType(runtime)
    if code is None or not cells.keys() >= set(code.co_freevars):
        return None
    closure = tuple(cells[name] for name in code.co_freevars)
    new = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    new.__kwdefaults__ = function.__kwdefaults__
    return new
