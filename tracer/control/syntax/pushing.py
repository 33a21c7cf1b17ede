"""The push form of a generator or a comprehension: it calls a function with each of its items."""

from __future__ import annotations

import ast
from typing import Any

from tracer.control.syntax.nodes import SCOPES, Block, load, walk_scope

CONSUME, ITEMS = "_ad_consume", "_ad_items"


def _push(item: ast.expr, at: ast.AST, *, may_stop: bool = True) -> ast.stmt:
    call = ast.copy_location(ast.Call(load(CONSUME), [item], []), at)
    stop = ast.If(call, [ast.copy_location(ast.Return(None), at)], [])
    return ast.copy_location(stop if may_stop else ast.Expr(call), at)


def of_comprehension(node: Any) -> Block:
    is_dict = isinstance(node, ast.DictComp)
    item = ast.Tuple([node.key, node.value], ast.Load()) if is_dict else node.elt
    body = [_push(item, node, may_stop=isinstance(node, ast.GeneratorExp))]
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = [ast.copy_location(ast.If(test, body, []), test)]
        body = [ast.copy_location(ast.For(clause.target, clause.iter, body, []), node)]
    return body


class _Yields(ast.NodeTransformer):
    """Those that are statements, outside `try` and `with`, which would see a consumer's errors."""

    def visit(self, node: ast.AST) -> Any:
        is_closed = isinstance(node, (*SCOPES, ast.Try, ast.TryStar, ast.With, ast.expr))
        return node if is_closed else super().visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        if isinstance(node.value, ast.Yield):
            return _push(node.value.value or ast.Constant(None), node)
        if isinstance(node.value, ast.YieldFrom):
            each, body = ast.Name("_ad_each", ast.Store()), [_push(load("_ad_each"), node)]
            return ast.copy_location(ast.For(each, node.value.value, body, []), node)
        return node


def of_generator(body: Block) -> Block | None:
    """None unless it is simple."""
    body = list(map(_Yields().visit, body))
    is_simple = not any(isinstance(x, (ast.Yield, ast.YieldFrom)) for x in walk_scope(*body))
    return body if is_simple else None
