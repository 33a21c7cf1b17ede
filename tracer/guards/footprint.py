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
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CodeType
from typing import Any

from tracer.base.bytecode import RUNTIME
from tracer.base.places import UNBOUND
from tracer.guards import kinds, matchers, trust
from tracer.guards.guard import Getter, Read
from tracer.guards.kinds import Kind
from tracer.guards.matchers import ATOMS, Contents, Matcher
from tracer.guards.paths import Key, Path, Root, Steps, Use, extent_of

_MATCHERS: dict[Kind, Callable[[Any], Matcher]] = {
    **dict.fromkeys((Kind.LIBRARYS, Kind.GENERATOR), matchers.same_library_object),
    **dict.fromkeys((Kind.CONSTANT, Kind.MODULE, Kind.CLASS), matchers.same_object),
}
"""The kinds whose identity is guarded. For the others it is their type, and then their parts."""


@dataclass(eq=False, slots=True)
class Reached:
    number: int
    """Of the first read that gave it."""
    value: Any
    name: str
    kind: Kind
    is_expanded: bool = False
    """Whether the code may have got the object itself, and not only gone through it."""


@dataclass(eq=False, slots=True)
class _Member:
    """An attribute or a cell that some object has."""

    holder: Reached
    get: Getter
    name: str
    owner: type | None = None
    followed: set[Steps] = field(default_factory=set)


def _lookup(key: Hashable) -> Getter:
    return operator.methodcaller("get", key, UNBOUND)


def _names(table: Any) -> tuple[str, ...]:
    """Without those that interception adds to a module."""
    return tuple([key for key in table if type(key) is str])


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


class Footprint:
    def __init__(self, roots: Any, unpatched: Callable[[Any], Any]) -> None:
        """`unpatched` gives the user's own object for one that the tracer has put in its place."""
        self._unpatched = unpatched
        self.reads: list[Read] = []
        self.keys: list[Hashable] = [None]
        """For each read of a plain value of the user's, its name, key or position; else None."""
        self.aliases: list[tuple[int, int]] = []
        """Each later read of an object, with the first."""
        self.contents: deque[tuple[Reached, Callable[[Any], Contents]]] = deque()
        """The arrays and the like that have yet to be copied."""
        self.objects: dict[int, Reached] = {}
        self.item_count = 0
        self.generators: list[Reached] = []
        self.unknown: Reached | None = None
        self.packages = {"builtins"}
        self.uses: dict[tuple[Root, str], set[Steps]] = defaultdict(set)
        self.reflects = self.takes_identities = False
        self._members: dict[tuple[Root, str], list[_Member]] = defaultdict(list)
        self._results: dict[tuple[int, Hashable], Reached | None] = {}
        self._open_classes: set[type] = set()
        self._functions: dict[tuple[int, str], list[Reached]] = defaultdict(list)
        self._entered: dict[tuple[int, str], set[int]] = defaultdict(set)
        self._namespaces: dict[int, tuple[Reached, Reached, Getter]] = {}
        """By the identity of some globals: their read, and where to get their built-ins."""
        self._pending: deque[Callable[[], object]] = deque()
        self._root = Reached(0, roots, "", Kind.TUPLE)
        for i, name in enumerate(_ROOTS):
            self._follow(self._read(self._root, i, operator.itemgetter(i), name))
        for name in trust.DUCK_TYPED:
            self.use(Root.ATTRIBUTE, name)

    def stop(self) -> None:
        """Drop the work that is waiting, which refers back to this object."""
        self._pending.clear()

    def step(self) -> bool:
        """Do one piece of the work that is waiting. False if there is none."""
        if has_work := bool(self._pending):
            self._pending.popleft()()
        return has_work

    def check(self, source: Reached | None, get: Getter, matches: Matcher, name: str) -> None:
        """Add a read that leads no further."""
        self.reads.append(Read(source.number if source else 0, get, matches, name))
        self.keys.append(None)

    def _read(self, source: Reached, key: Hashable, get: Getter, name: str) -> Reached | None:
        """None for a plain value."""
        if (source.number, key) not in self._results:
            x = self._unpatched(get(source.value))
            self._results[source.number, key] = self._note(source, key, get, name, x)
        return self._results[source.number, key]

    def _note(self, source: Reached, key: Hashable, get: Getter, name: str, x: Any) -> Any:
        is_plain_tuple = type(x) is tuple and ATOMS.issuperset(map(type, x))
        if is_plain_tuple or type(x) in ATOMS:
            same = matchers.same_atoms if is_plain_tuple else matchers.same_atom
            self.check(source, get, same(x), name)
            self.item_count += len(x) if is_plain_tuple else 0
            self.keys[-1] = None if x is UNBOUND or source.kind is Kind.LIBRARYS else key
            return None
        earlier = self.objects.get(id(x))
        kind = earlier.kind if earlier else kinds.kind_of(x)
        self.check(source, get, _MATCHERS.get(kind, matchers.same_type)(x), name)
        if earlier and kind not in _MATCHERS:
            self.aliases.append((len(self.reads), earlier.number))
        return self.objects.setdefault(id(x), Reached(len(self.reads), x, name, kind))

    def _follow(self, found: Reached | None, steps: Steps = ()) -> None:
        """A path through a module or a dictionary takes only what it names."""
        for step in steps:
            if found and found.kind is Kind.MODULE and type(step) is str:
                found = self._in_module(found, step)
            elif found and found.kind is Kind.DICT and type(step) is Key:
                name = f"{found.name}[{step.value!r}]"
                found = self._read(found, step, _lookup(step.value), name)
            else:
                break
        if found and not found.is_expanded:
            found.is_expanded = True
            self._pending.append(functools.partial(self._expand, found))

    def _table_of(self, found: Reached, get: Getter = vars, key: str = "__dict__") -> Reached:
        """The dictionary of its attributes."""
        if (found.number, key) not in self._results:
            self.check(found, get, _anything, found.name)
            is_librarys = found.kind is Kind.MODULE and trust.is_library(vars(found.value))
            kind = Kind.LIBRARYS if is_librarys else Kind.DICT
            table = Reached(len(self.reads), get(found.value), found.name, kind)
            self._results[found.number, key] = table
        return self._results[found.number, key]  # type: ignore[return-value]

    def _in_module(self, module: Reached, name: str) -> Reached | None:
        table = self._table_of(module)
        if name not in table.value and not trust.is_library(table.value):
            self.use(Root.ATTRIBUTE, name)
            self._follow(module)  # for its `__getattr__`, or a property of its class
        return self._read(table, name, _lookup(name), f"{module.name}.{name}")

    def use(self, root: Root, name: str, steps: Steps = ()) -> None:
        """Read the attribute or the cell `name`, of whatever has one now or is reached later."""
        if steps not in self.uses[root, name]:
            self.uses[root, name].add(steps)
            for member in self._members.get((root, name), ()):
                self._take(member, name, steps)
            if root is Root.ATTRIBUTE and name in trust.REFLECTING_ATTRIBUTES:
                self._reflect()

    def has_attribute(self, name: str) -> bool:
        return (Root.ATTRIBUTE, name) in self._members

    def _take(self, member: _Member, key: str, steps: Steps = ()) -> None:
        if steps not in member.followed:
            member.followed.add(steps)
            self._follow(self._read(member.holder, key, member.get, member.name), steps)

    def _offer(self, root: Root, key: str, member: _Member, *, is_taken: bool = False) -> None:
        self._members[root, key].append(member)
        for steps in self.uses.get((root, key), ()):
            self._take(member, key, steps)
        if is_taken or self._is_open(member, key):
            self._take(member, key)

    def _is_open(self, member: _Member, key: str) -> bool:
        if member.owner is None or _is_special(key):
            return False
        return self.reflects or member.owner in self._open_classes

    def open(self, cls: type | None) -> None:
        """Read all the attributes of its instances."""
        if cls not in self._open_classes:
            self._open_classes.update([cls] if cls else [])
            for (_, key), members in list(self._members.items()):
                for member in members:
                    if self._is_open(member, key):
                        self._take(member, key)

    def _reflect(self) -> None:
        if not self.reflects:
            self.reflects = True
            self.open(None)

    def add_path(self, path: Path, namespace: dict[str, Any]) -> None:
        """For a line of a function that has been entered, and has these globals."""
        root, name, steps, use = path
        if root is Root.IMPORT:
            whole = importlib.util.resolve_name(name, namespace.get("__package__") or "?")
            for module in itertools.accumulate(whole.split("."), "{}.{}".format):
                self._follow(self._module(module))
        elif root is not Root.GLOBAL:
            self.use(root, name, steps)
        else:
            own, holder, get_builtins = self._namespaces[id(namespace)]
            self.uses[root, name].add(steps)
            found = self._read(own, name, _lookup(name), name)
            if name not in namespace:
                built_in = self._table_of(holder, get_builtins, "__builtins__")
                found = self._read(built_in, name, _lookup(name), name)
                if use is not Use.ANY and found and type(found.value) is BuiltinFunctionType:
                    found = None
            # What a module gives is no attribute of anything else.
            while found and found.kind is Kind.MODULE and steps and type(steps[0]) is str:
                found, steps = self._in_module(found, steps[0]), steps[1:]
            self._follow(found, steps)
        for i, step in enumerate(steps):
            if type(step) is str:
                self.use(Root.ATTRIBUTE, step, steps[i + 1 :])

    def enter(self, code: CodeType, namespace: dict[str, Any]) -> bool:
        """Note that `code` runs. False unless it belongs to a function that has been reached."""
        file, line = (id(namespace), code.co_filename), code.co_firstlineno
        owners = [f for f in self._functions.get(file, ()) if line in extent_of(f.value.__code__)]
        if owners:
            self._entered[file].add(line)
        for function in owners:
            self._activate(function)
        return bool(owners)

    def adopt(self, namespace: dict[str, Any]) -> None:
        """Take the globals of a function that no path leads to, by the name of their module."""
        if id(namespace) not in self._namespaces:
            module = self._module(namespace["__name__"])
            assert module is not None
            self._namespaces[id(namespace)] = (
                self._table_of(module),
                module,
                lambda _: vars(builtins),
            )

    def _module(self, name: str) -> Reached | None:
        return self._read(self._root, name, functools.partial(kinds.module, name), name)

    def _activate(self, function: Reached) -> None:
        get = operator.attrgetter("__defaults__", "__kwdefaults__")
        self._follow(self._read(function, "__defaults__", get, f"a default of {function.name}"))
        own = self._read(function, "__globals__", operator.attrgetter("__globals__"), function.name)
        assert own is not None
        self._namespaces.setdefault(
            id(own.value), (own, function, operator.attrgetter("__builtins__"))
        )

    def _expand(self, found: Reached) -> None:
        kind = found.kind
        if kind is Kind.GENERATOR:
            self.generators.append(found)
        elif kind is Kind.UNKNOWN:
            self.unknown = self.unknown or found
        elif kind in _EXPANSIONS:
            _EXPANSIONS[kind](self, found)

    def _take_parts(self, found: Reached, getters: Iterable[Getter]) -> None:
        for i, get in enumerate(getters):
            self._follow(self._read(found, i, get, found.name))

    def _of_library(self, found: Reached) -> None:
        x = found.value
        self.takes_identities |= x is id or x is hash
        if trust.reflects(x):
            self._reflect()
        self.packages.add(kinds.package_of_class(x if issubclass(type(x), type) else type(x)))

    def _of_tuple(self, found: Reached) -> None:
        self.check(found, len, matchers.equal_to(len(found.value)), found.name)
        self._take_items(found, 0)

    def _take_items(self, found: Reached, i: int) -> None:
        """One in each step, so that the search of a long list can be given up."""
        self._follow(self._read(found, i, operator.itemgetter(i), found.name))
        if i + 1 < len(found.value):
            self._pending.append(functools.partial(self._take_items, found, i + 1))

    def _of_dict(self, found: Reached) -> None:
        keys = tuple(found.value)
        if len(keys) > _MOST_NAMED_ITEMS or not all(type(key) is str for key in keys):
            return self._take_parts(found, kinds.PARTS[dict])
        self.check(found, tuple, matchers.same_atoms(keys), found.name)
        for key in keys:
            self._follow(found, (Key(key),))
        return None

    def _offer_table(
        self, found: Reached, get: Getter, owner: type | None, is_taken: Callable[[str], bool]
    ) -> None:
        table = self._table_of(found, get)
        names = _names(table.value)
        self.check(table, tuple, matchers.equal_to(names), f"the attributes of {found.name}")
        self.item_count += len(names)
        for name in names:
            member = _Member(table, _lookup(name), f"{found.name}.{name}", owner)
            self._offer(Root.ATTRIBUTE, name, member, is_taken=is_taken(name))

    def _of_module(self, found: Reached) -> None:
        self.packages.add(trust.package_of(vars(found.value).get("__name__")))
        is_librarys = trust.is_library(vars(found.value))
        hooks = () if is_librarys else ("__getattr__",)
        self._offer_table(found, vars, None if is_librarys else type, hooks.__contains__)
        if kinds.package_of_class(type(found.value)) not in ("builtins", *trust.OURS):
            self._follow(self._read(found, type, type, found.name))

    def _of_class(self, found: Reached) -> None:
        """Python calls special methods with no name in the code."""
        cls, found.name = found.value, found.value.__name__

        def is_implicit(name: str) -> bool:
            cls_of_member = type(vars(cls)[name])
            is_method = hasattr(cls_of_member, "__get__") or callable(vars(cls)[name])
            return _is_special(name) and (is_method or name.startswith(("__array", "__hash__")))

        self._offer_table(found, vars, type, is_implicit)
        self._take_parts(found, (type, operator.attrgetter("__bases__")))

    def _of_function(self, found: Reached) -> None:
        f = found.value
        code, is_librarys = f.__code__, trust.is_library(f.__globals__)
        self.check(found, operator.attrgetter("__code__"), matchers.same_object(code), found.name)
        for i, name in enumerate(code.co_freevars):
            if name != RUNTIME:
                member = _Member(found, functools.partial(kinds.cell, i), name, type)
                self._offer(Root.CELL, name, member, is_taken=is_librarys)
        if is_librarys:
            self._take_parts(found, [operator.attrgetter("__defaults__", "__kwdefaults__")])
            return
        self._offer_table(found, vars, type, lambda _: False)
        self._offer(Root.ATTRIBUTE, "__name__", _Member(found, _name, f"{found.name}.__name__"))
        self._functions[file := (id(f.__globals__), code.co_filename)].append(found)
        if any(line in extent_of(code) for line in self._entered.get(file, ())):
            self._activate(found)

    def _of_object(self, found: Reached) -> None:
        x, cls = found.value, type(found.value)
        if found.name in _ROOTS and trust.is_written_in_python(cls):
            found.name = f"{cls.__name__}()"
        self._take_parts(found, kinds.PARTS.get(kinds.base_with_parts(cls) or object, ()))
        if trust.is_written_in_python(cls) or not kinds.base_with_parts(cls):
            self._follow(self._read(found, type, type, found.name))
        if found.kind is not Kind.PICKLED and kinds.shows_all_attributes(cls):
            self._open_classes.add(cls)
        table, slots = kinds.namespace_of(x)
        if table:
            self._offer_table(found, table, cls, lambda name: name.startswith("__array"))
        for name in slots:
            get = functools.partial(kinds.slot, name)
            self._offer(Root.ATTRIBUTE, name, _Member(found, get, f"{found.name}.{name}", cls))

    def _of_array(self, found: Reached) -> None:
        self._of_object(found)
        self.contents.append((found, matchers.of_array))
        self._offer(Root.ATTRIBUTE, "base", _Member(found, _base, f"{found.name}.base"))
        if found.value.dtype.kind == "O":
            self._take_parts(found, [lambda x: tuple(x.flat)])
        elif found.value.dtype.hasobject:
            self.unknown = self.unknown or found

    def _of_pickled(self, found: Reached) -> None:
        self._of_object(found)
        self.contents.append((found, matchers.of_pickle))


def _anything(_: object) -> bool:
    return True


_ROOTS = "the function", "an argument"
_MOST_NAMED_ITEMS = 64
_name, _base = operator.attrgetter("__name__"), operator.attrgetter("base")
_EXPANSIONS: dict[Kind, Callable[[Footprint, Reached], None]] = {
    Kind.LIBRARYS: Footprint._of_library,
    Kind.CONSTANT: Footprint._of_library,
    Kind.MODULE: Footprint._of_module,
    Kind.CLASS: Footprint._of_class,
    Kind.FUNCTION: Footprint._of_function,
    Kind.TUPLE: Footprint._of_tuple,
    Kind.DICT: Footprint._of_dict,
    Kind.ARRAY: Footprint._of_array,
    Kind.PICKLED: Footprint._of_pickled,
    Kind.OBJECT: Footprint._of_object,
}
