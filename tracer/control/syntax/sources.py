"""Find a function's source, and make the rewritten function from it."""

from __future__ import annotations
import __future__

import ast
import contextlib
import dis
import enum
import functools
import linecache
import pickle
import re
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Hashable, Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from tracer.base.bytecode import RUNTIME, code_within, is_rewritten
from tracer.control.syntax import pushing
from tracer.control.syntax.nodes import Block, copied, define
from tracer.control.syntax.rewriting import rewrite_function

_FUTURE_ANNOTATIONS = __future__.annotations.compiler_flag
_FRAMES_FOR_DEEP_SYNTAX = 50_000
"""A sum of n terms is a tree n deep, and our passes take several frames for each level."""
# Python 3.11 shares one AST depth counter among all threads, and fails if two parse at once.
_PARSING = threading.RLock()
_ORIGINALS: dict[int, CodeType] = {}
"""By the identity of rewritten code."""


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


class Form(enum.Enum):
    WHOLE = "with the same parameters and result"
    PUSH = "of a generator, with a function for its items as a new first parameter"


@functools.lru_cache(maxsize=2048)
def _rewritten_code(code: CodeType, file: str, form: Form, pickled: bytes) -> CodeType | None:
    """`file` is in the key because code objects compare equal without it."""
    for frames in (0, _FRAMES_FOR_DEEP_SYNTAX):  # the limit is every thread's, so first try without
        with _PARSING, _deeper_stack(frames), contextlib.suppress(RecursionError):
            syntax = pickle.loads(pickled) if pickled else _syntax_of(code)
            return syntax and _rewrite(code, copied(syntax[0]), syntax[1], form)
    return None  # it is deeper than Python's own syntax trees may be


def _body_of(node: Any, form: Form) -> Block | None:
    is_lambda = isinstance(node, ast.Lambda)
    if form is Form.WHOLE:
        return [ast.copy_location(ast.Return(node.body), node.body)] if is_lambda else node.body
    node.args.posonlyargs.insert(0, ast.arg(pushing.CONSUME))
    if not is_lambda:
        return pushing.of_generator(node.body)
    return pushing.of_comprehension(node.body) if hasattr(node.body, "generators") else None


def _rewrite(code: CodeType, node: Any, owner: str, form: Form) -> CodeType | None:
    if (body := _body_of(node, form)) is None:
        return None
    for argument in ast.walk(node.args):
        argument.__dict__.pop("annotation", None)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    function = ast.copy_location(define("_ad_function", node.args, body), node)
    function = rewrite_function(function, owner)
    # The wrappers are never run. They make the free variables free, and mangle private names.
    hidden = "" if owner in code.co_freevars else f"    global {owner}\n"
    free = ", ".join([RUNTIME, *(name for name in code.co_freevars if name != "__class__")])
    module: Any = ast.parse(f"def _ad_outer({free}):\n{hidden}    class {owner}: pass")
    module.body[0].body[-1].body = [function]
    file, flags = code.co_filename, code.co_flags & _FUTURE_ANNOTATIONS
    compiled = compile(ast.fix_missing_locations(module), file, "exec", flags, dont_inherit=True)
    new = next(inner for inner in code_within(compiled) if inner.co_name == function.name)
    renamed: CodeType = _renamed(new, new.co_qualname, code.co_qualname, code.co_name)
    _note_originals(renamed, code)
    return renamed


def _renamed(x: Any, ours: str, theirs: str, name: str) -> Any:
    """Give what the code defines its own qualified name, and each block its function's name."""
    if isinstance(x, CodeType):
        name = name if x.co_name.startswith("_ad_") else x.co_name
        constants = tuple(_renamed(constant, ours, theirs, name) for constant in x.co_consts)
        qualified = _renamed(x.co_qualname, ours, theirs, name)
        return x.replace(co_consts=constants, co_name=name, co_qualname=qualified)
    if type(x) is str and x.startswith(ours):
        return theirs + re.sub(r"\._ad_block_\d+\.<locals>", "", x.removeprefix(ours))
    return x


def _note_originals(new: CodeType, old: CodeType) -> None:
    """Pair the inner functions, where nothing else could be taken for one."""

    def identity(code: CodeType) -> Hashable:
        return code.co_qualname, code.co_firstlineno, code.co_varnames[: code.co_argcount]

    originals = [x for x in code_within(old) if x.co_name != "<lambda>" or x.co_argcount]
    counts = Counter(map(identity, originals))
    unique = {identity(x): x for x in originals if counts[identity(x)] == 1}
    for code in filter(is_rewritten, code_within(new)):
        if original := unique.get(identity(code)):
            _ORIGINALS[id(code)] = original
            weakref.finalize(code, _ORIGINALS.pop, id(code), None).atexit = False


def _with_code(function: FunctionType, code: CodeType | None) -> FunctionType | None:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = CellType(sys.modules["tracer.control.runtime"])  # which imports this module
    if code is None or not cells.keys() >= set(code.co_freevars):
        return None
    closure = tuple(cells[name] for name in code.co_freevars)
    new = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    new.__kwdefaults__ = function.__kwdefaults__
    return new


def rewritten(
    function: FunctionType, form: Form = Form.WHOLE, pickled: bytes = b""
) -> FunctionType | None:
    """`function` with its control flow routed through `runtime`; None if it has no source.

    That of a comprehension, which we have made a function, comes `pickled`.
    """
    code = function.__code__
    if is_rewritten(code) and not pickled:
        return function if form is Form.WHOLE else None
    return _with_code(function, _rewritten_code(code, code.co_filename, form, pickled))


def lacks_source(function: object) -> bool:
    plain = getattr(function, "__func__", function)
    return type(plain) is FunctionType and rewritten(plain) is None


def as_written(function: FunctionType) -> FunctionType:
    """For one that rewritten code has defined."""
    return _with_code(function, _ORIGINALS.get(id(function.__code__))) or function
