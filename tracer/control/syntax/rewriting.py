"""Rewrite a function's syntax so that its control flow, calls and stores go through `runtime`.

Each block is outlined into a closure over the function's own variables. Calling the closures in
order is plain Python, and tracing one gives a region. Every node keeps its source location.
"""

from __future__ import annotations

import ast
import copy
import itertools
from typing import Any

from tracer.base.bytecode import RUNTIME
from tracer.control.syntax.exits import lower_exits
from tracer.control.syntax.expressions import (
    LONGEST_NEST,
    OPERATORS,
    Expressions,
    can_defer,
    is_scope_bound,
    operation,
)
from tracer.control.syntax.liveness import assigned, mark_liveness, written_into
from tracer.control.syntax.nodes import (
    Block,
    call,
    capturing,
    define,
    load,
    parameters,
    thunk,
    tuple_of,
    walk,
    walk_scope,
)
from tracer.control.syntax.pushing import CONSUME, ITEMS


def _cannot_outline(body: Block) -> bool:
    for node in walk_scope(*body):
        ending = walk_scope(*node.finalbody) if isinstance(node, (ast.Try, ast.TryStar)) else ()
        if any(isinstance(x, (ast.Return, ast.Break, ast.Continue)) for x in ending):
            return True
        if is_scope_bound(node) and not isinstance(node, ast.NamedExpr):
            return True
        if isinstance(node, ast.While) and not can_defer(node.test):
            return True
    return False


def _effect(what: str) -> ast.stmt:
    return ast.Expr(call("refuse_effect", ast.Constant(what)))


def _lacks_else(node: ast.If) -> bool:
    return not node.orelse or hasattr(node.orelse[0], "is_implicit")


def _chain_from(node: ast.If) -> list[ast.If]:
    """`node` and its `elif`s, as far as they are of one kind."""
    links: list[Any] = []
    rest: Block = [node]
    while len(rest) == 1 and isinstance(link := rest[0], ast.If):
        is_alike = hasattr(link, "took_the_rest") == hasattr(node, "took_the_rest")
        if hasattr(link, "is_guard") or not is_alike or not can_defer(link.test):
            break
        links.append(link)
        rest = link.orelse
    return links


class _Function(Expressions):
    def __init__(self, node: ast.FunctionDef, owner: str) -> None:
        names = [x.arg for x in (*node.args.posonlyargs, *node.args.args) if x.arg != CONSUME]
        super().__init__(names[0] if names else None, owner)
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
        notes = [ast.Expr(call("note_new_cells", capturing(shared)))] if shared else []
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
        first: Block = []
        if isinstance(node, ast.TryStar) or (type(node) is ast.Try and not self._outlines_blocks):
            first = [_effect("it has a `try` block")]  # whose `finally` may swallow anything
        if outer:
            names = map(ast.Constant, sorted(outer & self._globals))
            first.append(
                ast.Expr(call("note_outer_writes", capturing(outer - self._globals), *names))
            )
        new = super().visit(node)
        return [
            *(ast.copy_location(x, node) for x in first),
            *(new if type(new) is list else [new]),
        ]

    def _closure(self, body: Block, *names: str) -> ast.FunctionDef:
        declared = self._declarations({RUNTIME, *assigned(*body), *self._globals})
        name = f"_ad_block_{next(self._numbers)}"
        return define(name, parameters(*names), [*declared, *self._block(body)])

    def _variables(self, node: Any, *blocks: ast.AST) -> ast.expr:
        names = assigned(*blocks) - self._outer
        lambdas = capturing(names), capturing(names & node.live)
        return call("variables", *lambdas)

    def visit_If(self, node: ast.If) -> Any:
        if not self._outlines_blocks:
            return self.generic_visit(node)
        variables = self._variables(node, *node.body, *node.orelse)
        is_guard = hasattr(node, "is_guard")
        if len(links := _chain_from(node)) > LONGEST_NEST:
            lacks_else = ast.Constant(_lacks_else(links[-1]))
            bodies = [*(link.body for link in links), links[-1].orelse]
            blocks = list(map(self._closure, bodies))
            names = tuple_of(load(block.name) for block in blocks)
            exits = ast.Constant(hasattr(node, "took_the_rest"))
            run = call("switch", self._tests(links), names, variables, exits, lacks_else)
            return [*blocks, ast.Expr(run)]
        if links[1:]:
            links[1].__dict__["is_elif"] = True
        is_last_case = ast.Constant(hasattr(node, "is_elif") and _lacks_else(node))
        arms = self._closure(node.body), self._closure(node.orelse)
        test = node.test if is_guard else self.test(node.test)
        run = call(
            "if_else",
            test,
            *(load(arm.name) for arm in arms),
            variables,
            ast.Constant(is_guard or hasattr(node, "took_the_rest")),
            is_last_case,
        )
        return [*arms, ast.Expr(run)]

    def _loop_parts(self, node: Any, body: Block) -> tuple[ast.expr, ast.expr, ast.expr]:
        goes_on = call("none_of", *map(load, node.stops))
        return (
            goes_on,
            self._variables(node, *body),
            capturing(assigned(*body) & node.live_after - self._outer),
        )

    def _as_written(self, loop: Any, *names: str) -> ast.FunctionDef:
        """For when it touches no traced value."""
        for inner in walk_scope(loop):
            if isinstance(inner, ast.Call) and getattr(inner.func, "id", "") == "super":
                self._give_super_its_arguments(inner)
        declared = self._declarations({*assigned(loop), *self._globals})
        return define(f"_ad_block_{next(self._numbers)}", parameters(*names), [*declared, loop])

    def visit_While(self, node: Any) -> Any:
        if not self._outlines_blocks:
            return self.generic_visit(node)
        goes_on, *state = self._loop_parts(node, node.body)
        holds = ast.copy_location(call("truth", self.test(node.test)), node.test)
        test = thunk(call("both", goes_on, thunk(holds)))
        body, plain = self._closure(node.body), self._as_written(node.as_written)
        run = call("while_loop", test, load(body.name), *state, load(plain.name))
        return [body, plain, ast.Expr(run)]

    def visit_For(self, node: Any) -> Any:
        if not self._outlines_blocks:
            self.generic_visit(node)
            node.iter = call("consumed", node.iter)
            return node
        is_innermost = not any(isinstance(x, (ast.For, ast.While)) for x in walk_scope(*node.body))
        statements = [
            ast.copy_location(ast.Assign([node.target], load("_ad_item")), node.target),
            *node.body,
        ]
        goes_on, *state = self._loop_parts(node, statements)
        node.as_written.iter = ast.copy_location(load(ITEMS), node.iter)
        body, plain = (
            self._closure(statements, "_ad_item"),
            self._as_written(node.as_written, ITEMS),
        )
        test = thunk(goes_on) if node.stops else call("carry_on").func
        options = load(plain.name), ast.Constant(is_innermost)
        run = call("for_loop", self.header(node.iter), load(body.name), test, *state, *options)
        return [body, plain, ast.Expr(run)]

    def visit_Assign(self, node: ast.Assign) -> Any:
        self.generic_visit(node)
        if not self._written.isdisjoint(getattr(x, "id", None) for x in node.targets):
            node.value = ast.copy_location(call("adopt_if_unshared", node.value), node.value)
        if any(isinstance(x, (ast.Tuple, ast.List)) for x in node.targets):
            node.value = ast.copy_location(call("consumed", node.value), node.value)
        return node

    def visit_AugAssign(self, node: Any) -> Any:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return node
        old = ast.copy_location(load(node.target.id), node.target)
        return ast.Assign([node.target], operation(f"i{OPERATORS[type(node.op)]}", old, node.value))

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        self.generic_visit(node)
        return ast.With([ast.withitem(call("Trying"))], [node])

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        self.generic_visit(node)
        node.body.insert(0, ast.copy_location(ast.Expr(call("note_handler")), node))
        return node

    def visit_Raise(self, node: ast.Raise) -> Any:
        self.generic_visit(node)
        node.exc = node.exc and call("raised", thunk(node.exc))
        return node

    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        return ast.Pass()

    visit_Nonlocal = visit_Global

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list = [call("callee", self.visit(x)) for x in node.decorator_list]
        node.args = self.visit(node.args)
        return rewrite_function(node, self._owner)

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


def rewrite_function(node: ast.FunctionDef, owner: str) -> ast.FunctionDef:
    """`owner` is the name of the class around it, with which private names are mangled."""
    docstring = node.body[:1] if ast.get_docstring(node) is not None else []
    node.body = [*copy.deepcopy(docstring), *_Function(node, owner).rewrite(node.body)]
    return node
