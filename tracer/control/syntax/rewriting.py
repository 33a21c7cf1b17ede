"""Rewrite a function's syntax so that its control flow, calls and stores go through `runtime`.

Each block is outlined into a closure over the function's own variables. Calling the closures in
order is plain Python, and tracing one gives a region. Every node keeps its source location.
"""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tracer.base.bytecode import RUNTIME
from tracer.control.syntax.exits import Block, call, load, lower_exits, walk, walk_scope
from tracer.control.syntax.liveness import assigned, mark_liveness, written_into

_SEE_LOCALS = frozenset({"locals", "vars", "eval", "exec", "dir"})
_SEE_THEIR_CALLER = frozenset({"eval", "evaluate", "query"})
"""Methods of pandas and numexpr, whose expressions name the caller's variables."""
_LONGEST_NEST = 8
"""A longer chain of `elif`s, or of the like, is split in halves, which keeps the stack shallow."""


def _arguments(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _thunk(body: ast.expr) -> ast.Lambda:
    return ast.Lambda(_arguments(), body)


def _tuple(items: Iterable[ast.expr]) -> ast.Tuple:
    return ast.Tuple(list(items), ast.Load())


def _capturing(names: set[str]) -> ast.Lambda:
    return _thunk(_tuple(map(load, sorted(names))))


def define(name: str, arguments: ast.arguments, body: Block) -> ast.FunctionDef:
    definition: Any = ast.parse(f"def {name}(): pass").body[0]
    for position in definition._attributes:
        delattr(definition, position)
    definition.args, definition.body = arguments, body or [ast.Pass()]
    return definition  # type: ignore[no-any-return]


def _is_scope_bound(node: ast.AST) -> bool:
    """Whether `node` would mean something else inside a closure."""
    match node:
        case ast.Yield() | ast.YieldFrom() | ast.Await() | ast.NamedExpr():
            return True
        case ast.Call(ast.Name(name)):
            return name in _SEE_LOCALS
        case ast.Call(ast.Attribute(attr=name), [ast.Constant(str()), *_]):
            return name in _SEE_THEIR_CALLER
    return False


def _can_defer(*nodes: ast.AST) -> bool:
    return not any(map(_is_scope_bound, walk(*nodes)))


def _cannot_outline(body: Block) -> bool:
    for node in walk_scope(*body):
        ending = walk_scope(*node.finalbody) if isinstance(node, (ast.Try, ast.TryStar)) else ()
        if any(isinstance(x, (ast.Return, ast.Break, ast.Continue)) for x in ending):
            return True
        if _is_scope_bound(node) and not isinstance(node, ast.NamedExpr):
            return True
        if isinstance(node, ast.While) and not _can_defer(node.test):
            return True
    return False


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
    if isinstance(op, (ast.In, ast.NotIn)):
        found = call("is_in", left, right)
        return found if isinstance(op, ast.In) else call("negation", found)
    if not isinstance(op, (ast.Is, ast.IsNot)):
        return ast.Compare(left, [op], [right])
    same = call("identical", left, right)
    return same if isinstance(op, ast.Is) else call("negation", same)


class _Expressions(ast.NodeTransformer):
    def __init__(self, first_parameter: str | None) -> None:
        self._self = first_parameter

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
        if isinstance(node, ast.BoolOp) and _can_defer(*node.values[1:]):
            operands = [ast.copy_location(call("truth", self.test(x)), x) for x in node.values]
            return ast.copy_location(self._chain(node.op, list(operands)), node)
        visited: ast.expr = self.visit(node)
        return visited

    def _chain(self, op: ast.boolop, operands: list[ast.expr]) -> ast.expr:
        if len(operands) == 1:
            return operands[0]
        middle = 1 if len(operands) <= _LONGEST_NEST else len(operands) // 2
        first, rest = self._chain(op, operands[:middle]), self._chain(op, operands[middle:])
        return call("both" if isinstance(op, ast.And) else "either", first, _thunk(rest))

    def _lazily(self, node: ast.AST, deferred: Sequence[ast.AST], build: Callable[[], Any]) -> Any:
        """`build()`, unless it would put into a lambda what cannot be moved there."""
        return build() if _can_defer(*deferred) else self.generic_visit(node)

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
        if len(links) <= _LONGEST_NEST or not _can_defer(node.test):
            arms = (_thunk(self.visit(x)) for x in (node.body, node.orelse))
            return call("choose", self.test(node.test), *arms)
        values = [*(link.body for link in links), links[-1].orelse]
        return call(
            "choose_among", self._tests(links), _tuple(_thunk(self.visit(x)) for x in values)
        )

    def _tests(self, links: Iterable[ast.If | ast.IfExp]) -> ast.expr:
        return _tuple(_thunk(self.test(link.test)) for link in links)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        return (
            call("negation", self.test(node.operand))
            if isinstance(node.op, ast.Not)
            else self.generic_visit(node)
        )

    def visit_Compare(self, node: ast.Compare) -> Any:
        def chain(left: ast.expr, i: int) -> ast.expr:
            right = self.visit(node.comparators[i])
            if i + 1 == len(node.ops):
                return _comparison(left, node.ops[i], right)
            first, middle = f"_ad_left_{i}", f"_ad_middle_{i}"  # each is evaluated once
            link = _comparison(load(first), node.ops[i], load(middle))
            rest = call("both", link, _thunk(chain(load(middle), i + 1)))
            return ast.Call(ast.Lambda(_arguments(first, middle), rest), [left, right], [])

        return self._lazily(node, node.comparators[1:], lambda: chain(self.visit(node.left), 0))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name = node.func.id if isinstance(node.func, ast.Name) else None
        if name == "super" and not node.args and self._self:
            node.args = [load("__class__"), load(self._self)]
        if name in ("locals", "vars", "dir") and not node.args:
            return call("without_our_names", node)
        if name not in {"super", *_SEE_LOCALS}:  # these inspect their caller's frame
            node.func = ast.copy_location(call("callee", node.func), node.func)
        return node

    def header(self, node: ast.expr) -> ast.expr:
        """Rewrite the iterable of a `for` loop, deferring the calls of `range` and the like."""
        match node:
            case ast.Call(ast.Name("range" | "enumerate" | "zip" | "reversed")):
                node.args = [self.header(x) for x in node.args]
                node.keywords = [self.visit(keyword) for keyword in node.keywords]
                node.func = call("sequence", node.func)
                return node
        visited: ast.expr = self.visit(node)
        return visited

    def _creation(self, node: Any) -> Any:
        self.generic_visit(node)
        return (
            call("note_created", node)
            if isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
            else node
        )

    visit_List = visit_Dict = visit_Set = visit_GeneratorExp = _creation
    visit_ListComp = visit_DictComp = visit_SetComp = _creation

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


def _effect(what: str) -> ast.stmt:
    return ast.Expr(call("refuse_effect", ast.Constant(what)))


def _chain_from(node: ast.If) -> list[ast.If]:
    """`node` and its `elif`s, as far as they are of one kind."""
    links: list[Any] = []
    rest: Block = [node]
    while len(rest) == 1 and isinstance(link := rest[0], ast.If):
        is_alike = hasattr(link, "took_the_rest") == hasattr(node, "took_the_rest")
        if hasattr(link, "is_guard") or not is_alike or not _can_defer(link.test):
            break
        links.append(link)
        rest = link.orelse
    return links


class _Patterns(ast.NodeTransformer):
    """`case True` tests identity, which no stand-in passes."""

    def visit_MatchSingleton(self, node: ast.MatchSingleton) -> ast.pattern:
        if node.value is None:
            return node
        return ast.copy_location(ast.MatchClass(call(f"Is{node.value}").func, [], [], []), node)


class _Function(_Expressions):
    def __init__(self, node: ast.FunctionDef) -> None:
        parameters = [*node.args.posonlyargs, *node.args.args]
        super().__init__(parameters[0].arg if parameters else None)
        declarations = [
            x for x in walk_scope(*node.body) if isinstance(x, (ast.Global, ast.Nonlocal))
        ]
        self._globals = {n for x in declarations if isinstance(x, ast.Global) for n in x.names}
        self._outer = {name for x in declarations for name in x.names}
        self._parameters = {x.arg for x in walk(node.args) if isinstance(x, ast.arg)}
        self._written = written_into(*node.body)
        self._outlines_blocks = not _cannot_outline(node.body)
        self._numbers = itertools.count()

    def rewrite(self, body: Block) -> Block:
        annotated = assigned(*body)  # a bare annotation, which is dropped, makes a name local
        if self._outlines_blocks:
            body = lower_exits([_Desugar().visit(x) for x in body])
            mark_liveness(body)
        # A bare annotation makes a variable local, for the closures to refer to.
        own = sorted((annotated | assigned(*body)) - self._outer)
        locals_ = [
            ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(0), None, 1) for name in own
        ]
        inner = walk(*body)
        shared = {n for x in inner if isinstance(x, ast.Nonlocal) for n in x.names}
        shared &= {*own, *self._parameters}
        notes = [ast.Expr(call("note_new_cells", _capturing(shared)))] if shared else []
        declarations = self._declarations({RUNTIME, *self._outer})  # which marks it as rewritten
        return [*declarations, *locals_, *notes, *self._block(body)]

    def _declarations(self, names: set[str]) -> Block:
        groups = (ast.Global, names & self._globals), (ast.Nonlocal, names - self._globals)
        return [statement(sorted(group)) for statement, group in groups if group]

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.stmt):
            return super().visit(node)
        own = [node.test] if isinstance(node, (ast.If, ast.While)) else [node]
        outer = assigned(*own) & self._outer if self._outer else set()
        first = (
            [_effect("it has a `try` block")] if isinstance(node, (ast.Try, ast.TryStar)) else []
        )
        if outer:
            names = map(ast.Constant, sorted(outer & self._globals))
            first.append(
                ast.Expr(call("note_outer_writes", _capturing(outer - self._globals), *names))
            )
        new = super().visit(node)
        return [
            *(ast.copy_location(x, node) for x in first),
            *(new if type(new) is list else [new]),
        ]

    def _closure(self, body: Block, *parameters: str) -> ast.FunctionDef:
        declared = self._declarations({RUNTIME, *assigned(*body), *self._globals})
        name = f"_ad_block_{next(self._numbers)}"
        return define(name, _arguments(*parameters), [*declared, *self._block(body)])

    def _variables(self, node: Any, *blocks: ast.AST) -> ast.expr:
        names = assigned(*blocks) - self._outer
        lambdas = _capturing(names), _capturing(names & node.live)
        return call("variables", *lambdas)

    def visit_If(self, node: ast.If) -> Any:
        if not self._outlines_blocks:
            return self.generic_visit(node)
        variables = self._variables(node, *node.body, *node.orelse)
        is_guard = hasattr(node, "is_guard")
        if len(links := _chain_from(node)) > _LONGEST_NEST:
            bodies = [*(link.body for link in links), links[-1].orelse]
            blocks = list(map(self._closure, bodies))
            names = _tuple(load(block.name) for block in blocks)
            exits = ast.Constant(hasattr(node, "took_the_rest"))
            return [*blocks, ast.Expr(call("switch", self._tests(links), names, variables, exits))]
        arms = self._closure(node.body), self._closure(node.orelse)
        test = node.test if is_guard else self.test(node.test)
        run = call(
            "if_else",
            test,
            *(load(arm.name) for arm in arms),
            variables,
            ast.Constant(is_guard or hasattr(node, "took_the_rest")),
        )
        return [*arms, ast.Expr(run)]

    def _loop_parts(self, node: Any, body: Block) -> tuple[ast.expr, ast.expr, ast.expr]:
        goes_on = call("none_of", *map(load, node.stops))
        return (
            goes_on,
            self._variables(node, *body),
            _capturing(assigned(*body) & node.live_after - self._outer),
        )

    def visit_While(self, node: ast.While) -> Any:
        if not self._outlines_blocks:
            return self.generic_visit(node)
        goes_on, *state = self._loop_parts(node, node.body)
        test = ast.copy_location(call("truth", self.test(node.test)), node.test)
        body = self._closure(node.body)
        return [
            body,
            ast.Expr(
                call(
                    "while_loop",
                    _thunk(call("both", goes_on, _thunk(test))),
                    load(body.name),
                    *state,
                )
            ),
        ]

    def visit_For(self, node: Any) -> Any:
        if not self._outlines_blocks:
            self.generic_visit(node)
            node.iter = call("consumed", node.iter)
            return node
        statements = [
            ast.copy_location(ast.Assign([node.target], load("_ad_item")), node.target),
            *node.body,
        ]
        goes_on, *state = self._loop_parts(node, statements)
        body = self._closure(statements, "_ad_item")
        test = _thunk(goes_on) if node.stops else call("carry_on").func
        return [
            body,
            ast.Expr(call("for_loop", self.header(node.iter), load(body.name), test, *state)),
        ]

    def visit_Assign(self, node: ast.Assign) -> Any:
        self.generic_visit(node)
        if not self._written.isdisjoint(getattr(x, "id", None) for x in node.targets):
            node.value = ast.copy_location(call("adopt_if_unshared", node.value), node.value)
        if any(isinstance(x, (ast.Tuple, ast.List)) for x in node.targets):
            node.value = ast.copy_location(call("consumed", node.value), node.value)
        return node

    def visit_AugAssign(self, node: Any) -> Any:
        """Check the target of `a += b`, since that mutates a list or an ndarray in place."""
        self.generic_visit(node)
        node.value = call("consumed", node.value) if isinstance(node.op, ast.Add) else node.value
        if not isinstance(node.target, ast.Name):
            return node
        return [ast.Expr(call("require_local", load(node.target.id))), node]

    def visit_Raise(self, node: ast.Raise) -> Any:
        self.generic_visit(node)
        node.exc = node.exc and call("raised", _thunk(node.exc))
        return node

    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        return ast.Pass()

    visit_Nonlocal = visit_Global

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list = [call("callee", self.visit(x)) for x in node.decorator_list]
        node.args = self.visit(node.args)
        return rewrite_function(node)

    def visit_ClassDef(self, node: ast.stmt) -> Any:
        return [_effect("it defines a class"), node]

    def visit_AsyncFunctionDef(self, node: ast.stmt) -> ast.stmt:
        return node


class _Desugar(ast.NodeTransformer):
    """Turns `assert` into `if`, and drops the annotations of assignments, for the later passes."""

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        error = call("failed_assertion", *([node.msg] if node.msg else []))
        failed = ast.UnaryOp(ast.Not(), node.test) if __debug__ else ast.Constant(False)
        return ast.copy_location(
            ast.If(failed, [ast.copy_location(ast.Raise(error, None), node)], []), node
        )

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        return ast.copy_location(
            ast.Assign([node.target], node.value) if node.value else ast.Pass(), node
        )

    def _untouched(self, node: ast.stmt) -> ast.stmt:
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = _untouched


def rewrite_function(node: ast.FunctionDef) -> ast.FunctionDef:
    docstring = node.body[:1] if ast.get_docstring(node) is not None else []
    node.body = [*copy.deepcopy(docstring), *_Function(node).rewrite(node.body)]
    return node
