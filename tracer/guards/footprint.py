"""A run's footprint: all the older state that its lines could get at, read before they ran.

Code gets at an object only by a path from a root: through an attribute, a variable or a global
that it names, or through any item of a container. So each new line extends the set of names, and
each new name is read on every object that has been reached. That is a superset of what the run
reads, and of what it can change.
"""

from __future__ import annotations

import builtins
import functools
import importlib.util
import itertools
import operator
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CodeType
from typing import Any, NamedTuple

from tracer.guards import kinds, trust
from tracer.guards.guard import Getter
from tracer.guards.kinds import Kind
from tracer.guards.matchers import Contents
from tracer.guards.paths import Key, Path, Root, Steps, Use, extent_of
from tracer.guards.reads import Reached, Reads, lookup

_FORMAT_FIELD = re.compile(r"\.([^\W\d]\w*)(?=[^{}]{0,80}\})")
ROOTS = "the function", "an argument"
DEFAULTS = {name: operator.attrgetter(name) for name in ("__defaults__", "__kwdefaults__")}


@dataclass(eq=False, slots=True)
class Member:
    """An attribute or a cell that some object has."""

    holder: Reached
    get: Getter
    name: str
    owner: type | None = None
    """It is read without being named once this class is open, or once the code reflects."""
    followed: set[Steps] = field(default_factory=set)


class _Globals(NamedTuple):
    table: Reached
    holder: Reached
    get_builtins: Getter
    """Of the holder."""


class Footprint:
    def __init__(self, reads: Reads) -> None:
        self.reads = reads
        self.unexpanded: deque[Reached] = deque()
        """The objects that the code may have got, and whose parts have yet to be read."""
        self.uncopied: deque[tuple[Reached, Callable[[Any], Contents]]] = deque()
        """The arrays and the like, likewise."""
        self.generators: list[Reached] = []
        self.unknown: Reached | None = None
        self.packages = {"builtins"}
        """Those of the libraries' classes and modules that have been reached."""
        self.takes_identities = False
        self.uses: dict[tuple[Root, str], set[Steps]] = defaultdict(set)
        """Each name in the lines that have run, with what follows it."""
        self._members: dict[tuple[Root, str], list[Member]] = defaultdict(list)
        self._reflects = False
        self._open_classes: set[type] = set()
        self._functions: dict[tuple[int, str], list[Reached]] = defaultdict(list)
        self._first_lines: dict[tuple[int, str], set[int]] = defaultdict(set)
        """Of the code that has run. Both tables go by the identity of globals, and by file."""
        self._globals: dict[int, _Globals] = {}
        for i, name in enumerate(ROOTS):
            self.follow(reads.read(reads.root, i, operator.itemgetter(i), name))
        for name in trust.DUCK_TYPED:
            self.use(Root.ATTRIBUTE, name)

    def follow(self, found: Reached | None, steps: Steps = ()) -> None:
        """A path through a module or a dictionary takes only what it names."""
        for step in steps:
            if found and found.kind is Kind.MODULE and type(step) is str:
                found = self._in_module(found, step)
            elif found and found.kind is Kind.DICT and type(step) is Key:
                name = f"{found.name}[{step.value!r}]"
                found = self.reads.read(found, step, lookup(step.value), name)
            else:
                break
        if found and not found.is_expanded:
            found.is_expanded = True
            self.unexpanded.append(found)

    def take_parts(self, found: Reached, getters: Iterable[Getter]) -> None:
        for i, get in enumerate(getters):
            self.follow(self.reads.read(found, i, get, found.name))

    def _in_module(self, module: Reached, name: str) -> Reached | None:
        table = self.reads.table(module)
        if name not in table.value and table.kind is not Kind.LIBRARY:
            self.use(Root.ATTRIBUTE, name)
            self.follow(module)  # for its `__getattr__`, or a property of its class
        return self.reads.read(table, name, lookup(name), f"{module.name}.{name}")

    def _module(self, name: str) -> Reached | None:
        return self.reads.read(self.reads.root, name, functools.partial(kinds.module, name), name)

    def use(self, root: Root, name: str, steps: Steps = ()) -> None:
        """Read the attribute or the cell `name`, of whatever has one now or is reached later."""
        if steps not in self.uses[root, name]:
            self.uses[root, name].add(steps)
            for member in self._members.get((root, name), ()):
                self._take(member, name, steps)
            if root is Root.ATTRIBUTE and name in trust.REFLECTING_ATTRIBUTES:
                self.reflect()

    def add_strings(self, strings: Iterable[str]) -> None:
        """Any may be a template, whose fields `str.format` reads."""
        for name in (x for text in strings if "{" in text for x in _FORMAT_FIELD.findall(text)):
            self.use(Root.ATTRIBUTE, name)

    def offer(self, root: Root, key: str, member: Member, *, is_taken: bool = False) -> None:
        self._members[root, key].append(member)
        for steps in list(self.uses.get((root, key), ())):
            self._take(member, key, steps)
        if is_taken or self._is_open(member, key):
            self._take(member, key)

    def has_attribute(self, name: str) -> bool:
        return (Root.ATTRIBUTE, name) in self._members

    def _take(self, member: Member, key: str, steps: Steps = ()) -> None:
        if steps not in member.followed:
            member.followed.add(steps)
            self.follow(self.reads.read(member.holder, key, member.get, member.name), steps)

    def _is_open(self, member: Member, key: str) -> bool:
        if member.owner is None or kinds.is_special(key):
            return False
        return self._reflects or member.owner in self._open_classes

    def open(self, cls: type) -> None:
        """Read all the attributes of its instances."""
        if cls not in self._open_classes:
            self._open_classes.add(cls)
            self._take_the_open()

    def reflect(self) -> None:
        """Read all attributes of all objects: the code may get at one that it does not name."""
        if not self._reflects:
            self._reflects = True
            self._take_the_open()

    def _take_the_open(self) -> None:
        for (_, key), members in self._members.items():
            for member in members:
                if self._is_open(member, key):
                    self._take(member, key)

    def add_path(self, path: Path, namespace: dict[str, Any]) -> None:
        """For a line of a function that has been entered, and has these globals."""
        root, name, steps, _ = path
        if root is Root.IMPORT:
            whole = importlib.util.resolve_name(name, namespace.get("__package__"))
            for module in itertools.accumulate(whole.split("."), "{}.{}".format):
                self.follow(self._module(module))
        elif root is Root.GLOBAL:
            steps = self._add_global(path, self._globals[id(namespace)])
        else:
            self.use(root, name, steps)
        for i, step in enumerate(steps):
            if type(step) is str:
                self.use(Root.ATTRIBUTE, step, steps[i + 1 :])

    def _add_global(self, path: Path, own: _Globals) -> Steps:
        """Returns the steps after the last module. Those before are attributes of nothing else."""
        root, name, steps, use = path
        self.uses[root, name].add(steps)
        found = self.reads.read(own.table, name, lookup(name), name)
        if name not in own.table.value:
            table = self.reads.table(own.holder, own.get_builtins, "__builtins__")
            found = self.reads.read(table, name, lookup(name), name)
            if (
                use in (Use.HOOKED, Use.LITERAL)
                and found
                and type(found.value) is BuiltinFunctionType
            ):
                return steps
        while found and found.kind is Kind.MODULE and steps and type(steps[0]) is str:
            found, steps = self._in_module(found, steps[0]), steps[1:]
        self.follow(found, steps)
        return steps

    def add_function(self, function: Reached) -> None:
        """Its defaults and globals count only once its code runs."""
        code = function.value.__code__
        self._functions[file := (id(function.value.__globals__), code.co_filename)].append(function)
        if any(line in extent_of(code) for line in self._first_lines.get(file, ())):
            self._activate(function)

    def enter(self, code: CodeType, namespace: dict[str, Any]) -> bool:
        """Note that `code` runs. False unless it belongs to a function that has been reached."""
        file, line = (id(namespace), code.co_filename), code.co_firstlineno
        owners = [f for f in self._functions.get(file, ()) if line in extent_of(f.value.__code__)]
        for function in owners:
            self._first_lines[file].add(line)
            self._activate(function)
        return bool(owners)

    def _activate(self, f: Reached) -> None:
        for name, get in DEFAULTS.items():
            self.follow(self.reads.read(f, name, get, f"{f.name}.{name}"))
        table = self.reads.read(f, "__globals__", operator.attrgetter("__globals__"), f.name)
        assert table is not None
        own = _Globals(table, f, operator.attrgetter("__builtins__"))
        self._globals.setdefault(id(table.value), own)

    def adopt(self, namespace: dict[str, Any]) -> None:
        """Take the globals of a function that no path leads to, by the name of their module."""
        if id(namespace) not in self._globals:
            module = self._module(namespace["__name__"])
            assert module is not None and vars(module.value) is namespace
            own = _Globals(self.reads.table(module), module, lambda _: vars(builtins))
            self._globals[id(namespace)] = own
