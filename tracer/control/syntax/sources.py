"""Find a function's source, and make the rewritten function from it."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import linecache
import threading
from collections.abc import Hashable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from tracer.base.bytecode import RUNTIME
from tracer.control.syntax.rewriting import define, rewrite_function

_OPERATORS = frozenset({"BINARY_OP", "COMPARE_OP", "UNARY_NEGATIVE"})
# Python 3.11 shares one AST depth counter among all threads, and fails if two parse at once.
_PARSING = threading.RLock()


def _code_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_within(constant)


def _fingerprint(code: CodeType) -> Hashable:
    """A summary of `code` that an edit would change, but how it was compiled would not."""
    words = []
    for i in (i for inner in _code_within(code) for i in dis.get_instructions(inner)):
        is_number = isinstance(i.argval, (int, float, complex)) and i.opcode in dis.hasconst
        if i.opname in _OPERATORS or is_number or i.opcode in (*dis.hasname, *dis.haslocal):
            words.append(repr(i.argval))
    return tuple(words)


@functools.lru_cache(maxsize=32)
def _parsed(source: str, file: str) -> tuple[ast.Module, set[tuple[int, Hashable]]]:
    tree = ast.parse(source, file)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    module = compile(tree, file, "exec", flags, dont_inherit=True)
    return tree, {(code.co_firstlineno, code) for code in _code_within(module)}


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


def _syntax_of(code: CodeType) -> tuple[Any, str] | None:
    try:
        tree, compiled = _parsed("".join(linecache.getlines(code.co_filename)), code.co_filename)
    except (SyntaxError, ValueError):
        return None
    # Reject a file edited since it was loaded. pytest rewrites asserts, so its code never matches.
    is_pytests = any("@pytest_ar" in inner.co_names for inner in _code_within(code))
    candidates = (new for line, new in compiled if line == code.co_firstlineno)
    if not is_pytests and _fingerprint(code) not in map(_fingerprint, candidates):  # type: ignore[arg-type]
        return None
    found = [
        pair for pair in _definitions(tree, code.co_firstlineno, "_") if _defines(pair[0], code)
    ]
    return found[-1] if found else None


@functools.lru_cache(maxsize=2048)
def _rewritten_code(code: CodeType, file: str) -> CodeType | None:
    """`file` is in the key because code objects compare equal without it."""
    if not (syntax := _syntax_of(code)):
        return None
    node, owner = copy.deepcopy(syntax[0]), syntax[1]
    body: list[Any] = (
        node.body
        if isinstance(node, ast.FunctionDef)
        else [ast.copy_location(ast.Return(node.body), node.body)]
    )
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    function = rewrite_function(ast.copy_location(define("_ad_function", node.args, body), node))
    # The wrappers are never run. They make the free variables free, and mangle private names.
    hidden = "" if owner in code.co_freevars else f"    global {owner}\n"
    free = ", ".join([RUNTIME, *(name for name in code.co_freevars if name != "__class__")])
    module: Any = ast.parse(f"def _ad_outer({free}):\n{hidden}    class {owner}: pass")
    module.body[0].body[-1].body = [function]
    flags = __future__.annotations.compiler_flag
    compiled = compile(ast.fix_missing_locations(module), file, "exec", flags, dont_inherit=True)
    new = next(inner for inner in _code_within(compiled) if inner.co_name == function.name)
    return new.replace(co_name=code.co_name, co_qualname=code.co_qualname)


def rewritten(function: FunctionType, runtime: ModuleType) -> FunctionType | None:
    """`function` with its control flow routed through `runtime`; None if it has no source."""
    original = function.__code__
    if RUNTIME in original.co_freevars:
        return function
    with _PARSING:
        code = _rewritten_code(original, original.co_filename)
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = CellType(runtime)
    if code is None or not cells.keys() >= set(code.co_freevars):
        return None
    closure = tuple(cells[name] for name in code.co_freevars)
    new = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    new.__kwdefaults__ = function.__kwdefaults__
    return new
