"""Replace `break`, `continue` and early `return` by flags, so that every block runs to its end."""

from __future__ import annotations

import ast
import itertools
from typing import Any

from tracer.control.syntax.nodes import SCOPES, Block, call, copied, load, walk_scope

RESULT, RETURNED = "_ad_result", "_ad_returned"


def _assign(name: str, value: ast.expr, at: ast.AST) -> ast.stmt:
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), at)


def _set(flag: str, value: bool, at: ast.AST) -> ast.stmt:
    return _assign(flag, ast.Constant(value), at)


def _returning(node: ast.Return) -> Block:
    result = _assign(RESULT, node.value or ast.Constant(None), node)
    if hasattr(node, "is_implicit"):
        result.__dict__["is_implicit"] = True
    return [result, _set(RETURNED, True, node)]


def _with_real_exits(statements: Block, broke: str | None) -> Block:
    """For a loop in a function of its own, which leaves the flags as the lowered loop would."""
    new: Block = []
    for node in statements:
        if isinstance(node, ast.Return):
            new += *_returning(node), ast.copy_location(ast.Return(None), node)
        elif isinstance(node, ast.Break) and broke:
            new += _set(broke, True, node), node
        else:
            is_declaration = isinstance(node, (ast.Global, ast.Nonlocal))
            new.append(ast.copy_location(ast.Pass(), node) if is_declaration else node)
            parts = (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ()))
            for part, name in itertools.product(parts, ("body", "orelse", "finalbody")):
                if hasattr(part, name) and not isinstance(node, SCOPES):
                    is_inner = name == "body" and isinstance(node, (ast.For, ast.While))
                    setattr(
                        part,
                        name,
                        _with_real_exits(getattr(part, name), None if is_inner else broke),
                    )
    return new


def may_swallow_errors(statement: ast.With) -> bool:
    """Then its body may end anywhere, and the code after it still runs."""
    calls = (getattr(item.context_expr, "func", None) for item in statement.items)
    names = {getattr(f, "attr", None) or getattr(f, "id", None) for f in calls}
    return not names <= {"errstate", "with_config", "open", "catch_warnings"}


def _never_falls_through(block: Block) -> bool:
    match block[-1:]:
        case [ast.Return() | ast.Break() | ast.Continue() | ast.Raise()]:
            return True
        case [ast.If(_, body, orelse)]:
            return _never_falls_through(body) and _never_falls_through(orelse)
        case [ast.With(_, body) as statement] if not may_swallow_errors(statement):
            return _never_falls_through(body)
        case [ast.While(ast.Constant(value), body)] if value:
            return not any(isinstance(node, ast.Break) for node in walk_scope(*body))
    return False


def _has_elif(statement: ast.stmt) -> bool:
    tests = (node for node in walk_scope(statement) if isinstance(node, ast.If))
    return any(isinstance(x, ast.If) for node in tests for x in node.orelse[:1])


def _as_last_case(guard: Any) -> ast.stmt:
    """The guard of falling off the function's end, as the `else` that an inner chain lacks."""
    guard.test, guard.body, guard.orelse = call("negation", guard.test), [ast.Pass()], guard.body
    guard.is_elif = True
    return guard  # type: ignore[no-any-return]


class _Lowering:
    """Replaces exits by flags, and leaves attributes on the nodes for later passes.

    `stops` lists the flags that end a loop, and `as_written` is a copy of it. `is_guard` marks an
    `if` that tests flags, and `took_the_rest` one whose `else` has absorbed the statements after
    it. `is_implicit` marks the result of falling off the function's end.
    """

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._loops: list[int] = []

    def block(self, statements: Block) -> tuple[Block, set[str]]:
        """The new statements, and the flags that they may set."""
        lowered: Block = []
        for i, statement in enumerate(statements):
            rest = statements[i + 1 :]
            if isinstance(statement, ast.If) and _exits(statement.body):
                statement.orelse, rest = statement.orelse + rest, []  # in `else`, no guard needed
                statement.__dict__["took_the_rest"] = True
            new, flags = self._statement(statement)
            lowered += new
            if flags or not rest:
                guarded, more = self._guarded(flags, rest)
                if flags and rest and hasattr(rest[0], "is_implicit") and _has_elif(statement):
                    guarded = [_as_last_case(guarded[0])]
                return lowered + guarded, flags | more
        return lowered, set()

    def _guarded(self, flags: set[str], statements: Block) -> tuple[Block, set[str]]:
        block, more = self.block(statements)
        if not flags or not block:
            return block, more
        guard: Any = ast.If(call("none_of", *map(load, sorted(flags))), block, [])
        guard.is_guard = True
        return [ast.copy_location(guard, statements[0])], more

    def _statement(self, node: Any) -> tuple[Block, set[str]]:
        if isinstance(node, ast.Return):
            return _returning(node), {RETURNED}
        if isinstance(node, (ast.Break, ast.Continue)):
            flag = f"_ad_{type(node).__name__.lower()}_{self._loops[-1]}"
            return [_set(flag, True, node)], {flag}
        if isinstance(node, (ast.For, ast.While)):
            return self._loop(node)
        flags: set[str] = set()
        always_exits = isinstance(node, ast.With) and _exits(node.body)
        if not isinstance(node, SCOPES):
            for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                if hasattr(part, "body"):
                    part.body, more = self.block(part.body)
                    flags |= more
            if hasattr(node, "orelse"):  # an exit from the body of a `try` skips its `else`
                node.orelse, more = self._guarded(
                    set() if isinstance(node, ast.If) else flags, node.orelse
                )
                flags |= more
            if hasattr(node, "finalbody"):
                node.finalbody, _ = self.block(node.finalbody)
        if always_exits and len(flags) == 1:  # so that the flag is not traced, if a loop set it
            node.body.append(_set(min(flags), True, node))
        return [node], flags

    def _loop(self, node: Any) -> tuple[Block, set[str]]:
        self._loops.append(next(self._numbers))
        broke, skipped = (f"_ad_{kind}_{self._loops[-1]}" for kind in ("break", "continue"))
        plain = copied(node)
        plain.body, plain.orelse = _with_real_exits(plain.body, broke), []
        node.as_written = plain
        node.body, flags = self.block(node.body)
        self._loops.pop()
        if skipped in flags:
            node.body.insert(0, _set(skipped, False, node))
        node.stops = sorted(flags - {skipped})
        (otherwise, more), node.orelse = self._guarded(set(node.stops), node.orelse), []
        opening = [_set(broke, False, node)] if broke in flags else []
        return [*opening, node, *otherwise], flags & {RETURNED} | more


def _exits(block: Block) -> bool:
    return _never_falls_through(block) and not isinstance(block[-1], ast.Raise)


def lower_exits(body: Block) -> Block:
    *first, last = body
    inner = [*first, *([] if isinstance(last, ast.Return) else [last])]
    if not any(isinstance(node, ast.Return) for node in walk_scope(*inner)):
        return [*_Lowering().block(inner)[0], *body[len(inner) :]]
    implicit: Any = ast.copy_location(ast.Return(None), last)
    implicit.is_implicit = True
    ending = [] if _never_falls_through(body) else [implicit]
    lowered, _ = _Lowering().block([*body, *ending])
    return [
        _set(RETURNED, False, body[0]),
        *lowered,
        ast.copy_location(ast.Return(load(RESULT)), last),
    ]
