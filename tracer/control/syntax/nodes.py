"""Walk, copy and build syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

from tracer.base.bytecode import RUNTIME

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_LEAVES = frozenset({ast.Name, ast.Constant})
Block = list[ast.stmt]


def walk(*nodes: ast.AST, stop_at: tuple[type, ...] = ()) -> list[Any]:
    """Like `ast.walk`, in a third of its time. It lists a node of `stop_at`, but not its parts."""
    found: list[Any] = list(nodes)
    for node in found:
        if type(node) not in stop_at and type(node) not in _LEAVES:
            for name in node._fields:
                if type(part := getattr(node, name, None)) is list:
                    found += [x for x in part if isinstance(x, ast.AST)]
                elif isinstance(part, ast.AST):
                    found.append(part)
    return found


def walk_scope(*nodes: ast.AST) -> list[Any]:
    """Not into nested functions and classes."""
    return walk(*nodes, stop_at=SCOPES)


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def call(function: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(load(RUNTIME), function, ast.Load()), list(args), [])


def copied(node: Any) -> Any:
    """Several times as fast as `copy.deepcopy`."""
    if type(node) is list:
        return [copied(x) for x in node]
    if not isinstance(node, ast.AST) or not vars(node):
        return node
    new = ast.AST.__new__(type(node))
    new.__dict__ = {name: copied(x) for name, x in vars(node).items()}
    return new


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(body: ast.expr) -> ast.Lambda:
    return ast.Lambda(parameters(), body)


def tuple_of(items: Iterable[ast.expr]) -> ast.Tuple:
    return ast.Tuple(list(items), ast.Load())


def capturing(names: set[str]) -> ast.Lambda:
    return thunk(tuple_of(map(load, sorted(names))))


def define(name: str, arguments: ast.arguments, body: Block) -> ast.FunctionDef:
    definition: Any = ast.parse(f"def {name}(): pass").body[0]
    for position in definition._attributes:
        delattr(definition, position)
    definition.args, definition.body = arguments, body or [ast.Pass()]
    return definition  # type: ignore[no-any-return]
