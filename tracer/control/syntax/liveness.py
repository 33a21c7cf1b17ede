"""Which variables a block assigns, and which may be read later. Only those need carrying."""

from __future__ import annotations

import ast
from typing import Any

from tracer.control.syntax.exits import may_swallow_errors
from tracer.control.syntax.nodes import SCOPES, Block, walk, walk_scope

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def assigned(*nodes: ast.AST) -> set[str]:
    names: set[str] = set()
    private: set[ast.AST] = set()  # a comprehension's own variables
    for node in walk_scope(*nodes):
        cls = type(node)
        if cls is ast.Name:
            if type(node.ctx) is not ast.Load and node not in private:
                names.add(node.id)
        elif cls is ast.comprehension or (cls is ast.AnnAssign and not (node.simple or node.value)):
            private.update(walk(node.target))
        elif cls is ast.alias:
            names.add(node.asname or node.name.partition(".")[0])
        elif not isinstance(node, ast.expr) and (
            name := getattr(node, "name", None) or getattr(node, "rest", None)
        ):
            names.add(name)  # a definition, a handler or a pattern
    return names


def written_into(*nodes: ast.AST) -> set[str]:
    """The variables whose arrays the code visibly changes in place."""
    names = set()
    for node in walk(*nodes):
        match node:
            case (
                ast.Subscript(ast.Name(name), ctx=ast.Store())
                | ast.AugAssign(ast.Name(name))
                | ast.keyword("out", ast.Name(name))
            ):
                names.add(name)
    return names


def _read(*nodes: ast.AST) -> set[str]:
    names = set()
    for node in walk(*nodes, stop_at=_COMPREHENSIONS):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, _COMPREHENSIONS):  # only its first iterable sees none of its own
            own = set().union(*(_overwritten(x.target) for x in node.generators))
            names |= (_read(*ast.iter_child_nodes(node)) - own) | _read(node.generators[0].iter)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
    return names


def _read_at_any_time(body: Block) -> set[str]:
    """The variables that are always live: a closure may run at any point."""
    nodes = list(walk_scope(*body))
    consumed = {id(x) for node in nodes if isinstance(node, ast.Call) for x in node.args}
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, SCOPES):
            parameters = {
                x.arg for x in walk(getattr(node, "args", ast.Pass())) if isinstance(x, ast.arg)
            }
            names |= _read(node) - parameters
        elif isinstance(node, ast.GeneratorExp) and id(node) not in consumed:
            names |= _read(node)
    return names


def _overwritten(target: ast.expr) -> set[str]:
    return {n.id for n in walk(target) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def _live_in(block: Block, live: set[str], always: set[str]) -> set[str]:
    for statement in reversed(block):
        live = _live_in_statement(statement, live | always, always)
    return live


def _at_loop_head(loop: Any, header: ast.expr, after: set[str], always: set[str]) -> set[str]:
    loop.live = after | set(loop.stops) | _read(header)
    while not (more := _live_in(loop.body, loop.live, always) - _overwritten(header)) <= loop.live:
        loop.live = loop.live | more
    return set(loop.live)


def _live_in_statement(node: Any, after: set[str], always: set[str]) -> set[str]:
    node.live_after = node.live = after
    if isinstance(node, ast.If):
        return (
            _read(node.test)
            | _live_in(node.body, after, always)
            | _live_in(node.orelse, after, always)
        )
    if isinstance(node, ast.For):
        return _at_loop_head(node, node.target, after, always) | _read(node.iter)
    if isinstance(node, ast.While):
        return _at_loop_head(node, node.test, after, always)
    if isinstance(node, ast.Assign):
        return after - set().union(*map(_overwritten, node.targets)) | _read(node)
    if isinstance(node, ast.With):
        always = always | after if may_swallow_errors(node) else always
        return _read(*node.items) | _live_in(node.body, after, always) | always
    if isinstance(node, (ast.Try, ast.TryStar)):  # each part may end anywhere
        at_end = after | _live_in(node.finalbody, after, always)
        rest = (handler.body for handler in node.handlers)
        later = set().union(
            at_end, *(_live_in(x, at_end, always | at_end) for x in (*rest, node.orelse))
        )
        later |= _read(*(handler.type for handler in node.handlers if handler.type))
        return later | _live_in(node.body, later, always | later)
    for case in getattr(node, "cases", ()):
        _live_in(case.body, after, always)
    return after | _read(node)


def mark_liveness(body: Block) -> None:
    """Give each statement `live_after`, and `live`, which for a loop includes its next trip."""
    _live_in(body, set(), _read_at_any_time(body))
