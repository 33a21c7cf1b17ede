"""Rewrite expressions, so that conditions, operators, calls and stores go through `runtime`."""

from __future__ import annotations

import ast
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tracer.base.bytecode import RUNTIME
from tracer.control.syntax.nodes import (
    Block,
    call,
    load,
    parameters,
    thunk,
    tuple_of,
    walk,
)
from tracer.control.syntax.pushing import ITEMS

_SEE_LOCALS = frozenset({"locals", "vars", "eval", "exec", "dir"})
_SEE_THEIR_CALLER = frozenset({"eval", "evaluate", "query"})
"""Methods of pandas and numexpr, whose expressions name the caller's variables."""
_NODES = "Add Sub Mult MatMult Div FloorDiv Mod Pow LShift RShift BitAnd BitOr BitXor"
_METHODS = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
_NODES += " USub UAdd Invert Eq NotEq Lt LtE Gt GtE"
_METHODS += " neg pos invert eq ne lt le gt ge"
OPERATORS = {
    getattr(ast, x): name for x, name in zip(_NODES.split(), _METHODS.split(), strict=True)
}
_TAKE_ITERABLES = frozenset({"enumerate", "zip", "reversed", "product", "pairwise", "combinations"})
_COMPREHENSIONS = {
    ast.ListComp: "list",
    ast.SetComp: "set",
    ast.DictComp: "dict",
    ast.GeneratorExp: "generator",
}
_LONGEST_SUM = 64
"""The operators of a longer one are left as they are, or its tree would be too deep to compile."""
LONGEST_NEST = 8
"""A longer chain of `elif`s, or of the like, is split in halves, which keeps the stack shallow."""


def is_scope_bound(node: ast.AST) -> bool:
    """Whether `node` would mean something else inside a closure."""
    match node:
        case ast.Yield() | ast.YieldFrom() | ast.Await() | ast.NamedExpr():
            return True
        case ast.Call(ast.Name(name)):
            return name in _SEE_LOCALS
        case ast.Call(ast.Attribute(attr=name), [ast.Constant(str()), *_]):
            return name in _SEE_THEIR_CALLER
    return False


def can_defer(*nodes: ast.AST) -> bool:
    return not any(map(is_scope_bound, walk(*nodes)))


def _can_move(comprehension: Any) -> bool:
    """Into a function of its own, unless it has been already."""
    parts = walk(comprehension)
    needs_its_frame = any(
        getattr(x, "is_async", 0) or getattr(x, "id", "") == "super" for x in parts
    )
    is_moved = getattr(comprehension.generators[0].iter, "id", "") == ITEMS
    return can_defer(comprehension) and not (needs_its_frame or is_moved)


def operation(name: str, *operands: ast.expr) -> ast.expr:
    return ast.Call(call("operation", ast.Constant(name), *operands), [], [])


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
    if isinstance(op, (ast.In, ast.NotIn)):
        found = call("is_in", left, right)
        return found if isinstance(op, ast.In) else call("negation", found)
    if not isinstance(op, (ast.Is, ast.IsNot)):
        return operation(OPERATORS[type(op)], left, right)
    same = call("identical", left, right)
    return same if isinstance(op, ast.Is) else call("negation", same)


class Expressions(ast.NodeTransformer):
    def __init__(self, first_parameter: str | None, owner: str) -> None:
        self._self, self._owner = first_parameter, owner

    def visit(self, node: ast.AST) -> Any:
        if type(node) in (ast.Name, ast.Constant, ast.Load, ast.Store):
            return node
        new = super().visit(node)
        for item in new if isinstance(new, list) else [new]:
            if item is not node and hasattr(node, "lineno") and not hasattr(item, "lineno"):
                ast.copy_location(item, node)
                if isinstance(node, (ast.If, ast.For, ast.While)):  # only its header
                    item.end_lineno, item.end_col_offset = node.lineno, node.col_offset + 1
        return new

    def test(self, node: ast.expr) -> ast.expr:
        """Rewrite a condition. Only its truth matters, so `and` and `or` may mix operand types."""
        if isinstance(node, ast.BoolOp) and can_defer(*node.values[1:]):
            operands = [ast.copy_location(call("truth", self.test(x)), x) for x in node.values]
            return ast.copy_location(self._chain(node.op, list(operands)), node)
        visited: ast.expr = self.visit(node)
        return visited

    def _chain(self, op: ast.boolop, operands: list[ast.expr]) -> ast.expr:
        if len(operands) == 1:
            return operands[0]
        middle = 1 if len(operands) <= LONGEST_NEST else len(operands) // 2
        first, rest = self._chain(op, operands[:middle]), self._chain(op, operands[middle:])
        return call("both" if isinstance(op, ast.And) else "either", first, thunk(rest))

    def _lazily(self, node: ast.AST, deferred: Sequence[ast.AST], build: Callable[[], Any]) -> Any:
        """`build()`, unless it would put into a lambda what cannot be moved there."""
        return build() if can_defer(*deferred) else self.generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        return self._lazily(
            node, node.values[1:], lambda: self._chain(node.op, [*map(self.visit, node.values)])
        )

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return self._lazily(node, [node.body, node.orelse], lambda: self._choice(node))

    def _choice(self, node: ast.IfExp) -> ast.expr:
        links = [node]
        while isinstance(links[-1].orelse, ast.IfExp):
            links.append(links[-1].orelse)
        if len(links) <= LONGEST_NEST or not can_defer(node.test):
            arms = (thunk(self.visit(x)) for x in (node.body, node.orelse))
            return call("choose", self.test(node.test), *arms)
        values = [*(link.body for link in links), links[-1].orelse]
        return call(
            "choose_among", self._tests(links), tuple_of(thunk(self.visit(x)) for x in values)
        )

    def _tests(self, links: Iterable[ast.If | ast.IfExp]) -> ast.expr:
        return tuple_of(thunk(self.test(link.test)) for link in links)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return call("negation", self.test(node.operand))
        if isinstance(node.operand, ast.Constant):
            return node
        return operation(OPERATORS[type(node.op)], self.visit(node.operand))

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        links = [node]
        while isinstance(links[-1].left, ast.BinOp):
            links.append(links[-1].left)
        result = self.visit(links[-1].left)
        for link in reversed(links):
            link.left, link.right = result, self.visit(link.right)
            is_literal = isinstance(result, ast.Constant) and isinstance(link.right, ast.Constant)
            applied = operation(OPERATORS[type(link.op)], result, link.right)
            result = (
                link if is_literal or links[_LONGEST_SUM:] else ast.copy_location(applied, link)
            )
        return result

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        return call("joined", *map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        value, spec = self.visit(node.value), self.visit(node.format_spec or ast.Constant(""))
        return call("field", value, ast.Constant(node.conversion), spec)

    def visit_Compare(self, node: ast.Compare) -> Any:
        def chain(left: ast.expr, i: int) -> ast.expr:
            right = self.visit(node.comparators[i])
            if i + 1 == len(node.ops):
                return _comparison(left, node.ops[i], right)
            first, middle = f"_ad_left_{i}", f"_ad_middle_{i}"  # each is evaluated once
            link = _comparison(load(first), node.ops[i], load(middle))
            rest = call("both", link, thunk(chain(load(middle), i + 1)))
            return ast.Call(ast.Lambda(parameters(first, middle), rest), [left, right], [])

        return self._lazily(node, node.comparators[1:], lambda: chain(self.visit(node.left), 0))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name = node.func.id if isinstance(node.func, ast.Name) else None
        if name == "super":
            self._give_super_its_arguments(node)
        if name in ("locals", "vars", "dir") and not node.args:
            return call("without_our_names", node)
        if name not in {"super", *_SEE_LOCALS}:  # these inspect their caller's frame
            node.func = ast.copy_location(call("callee", node.func), node.func)
        return node

    def _give_super_its_arguments(self, node: ast.Call) -> None:
        if not node.args and self._self:
            node.args = [load("__class__"), load(self._self)]

    def header(self, node: ast.expr) -> ast.expr:
        """Rewrite the iterable of a `for` loop, deferring the calls of `range` and the like."""
        if isinstance(node, ast.GeneratorExp) and _can_move(node):
            moved = self._comprehension(node)
            return ast.copy_location(call("fresh", moved.func, *moved.args), node)
        name = isinstance(node, ast.Call) and getattr(
            node.func, "id", getattr(node.func, "attr", "")
        )
        if not isinstance(node, ast.Call) or name == "super" or is_scope_bound(node):
            return self.visit(node)  # type: ignore[no-any-return]
        node.func = ast.copy_location(call("sequence", self.visit(node.func)), node.func)
        node.args = list(map(self.header if name in _TAKE_ITERABLES else self.visit, node.args))
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def _comprehension(self, node: Any) -> Any:
        """It stays as it is, in a function of its iterable. Its other forms are made on demand."""
        if not _can_move(node):
            return self._creation(node)
        iterable, first = self.header(node.generators[0].iter), node.generators[0]
        first.iter = ast.copy_location(load(ITEMS), first.iter)
        plain = ast.copy_location(ast.Lambda(parameters(ITEMS), node), node)
        syntax = pickle.dumps((plain, self._owner))
        constants = ast.Constant(syntax), ast.Constant(_COMPREHENSIONS[type(node)])
        return call("comprehension", plain, *constants, iterable)

    def _creation(self, node: Any) -> Any:
        self.generic_visit(node)
        return (
            call("note_created", node)
            if isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
            else node
        )

    visit_List = visit_Dict = visit_Set = _creation
    visit_ListComp = visit_DictComp = visit_SetComp = visit_GeneratorExp = _comprehension

    def _consuming(self, node: Any) -> Any:
        self.generic_visit(node)
        if isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            node.value = call("consumed", node.value)
        return node

    visit_Starred = visit_YieldFrom = _consuming

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        node.pattern = _Patterns().visit(node.pattern)
        node.guard = node.guard and self.visit(node.guard)
        node.body = self._block(node.body)
        return node

    def _block(self, statements: Block) -> Block:
        holder = ast.Module(statements, [])
        self.generic_visit(holder)
        return holder.body

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = call("consumed", node.iter)
        return node

    def _target(self, node: Any) -> Any:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            hook = "storing" if isinstance(node.ctx, ast.Store) else "require_local"
            node.value = call(hook, node.value)
        elif isinstance(node, ast.Subscript):
            node.value = ast.copy_location(call("indexed", node.value), node.value)
        elif getattr(node.value, "id", None) not in (RUNTIME, "np") and node.attr != "__class__":
            node.value = ast.copy_location(call("reading", node.value), node.value)
        return node

    visit_Subscript = visit_Attribute = _target

    def visit_withitem(self, node: ast.withitem) -> ast.AST:
        self.generic_visit(node)
        node.context_expr = call("managed", node.context_expr)
        return node


class _Patterns(ast.NodeTransformer):
    """`case True` tests identity, which no stand-in passes."""

    def visit_MatchSingleton(self, node: ast.MatchSingleton) -> ast.pattern:
        if node.value is None:
            return node
        return ast.copy_location(ast.MatchClass(call(f"Is{node.value}").func, [], [], []), node)
