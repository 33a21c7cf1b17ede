"""Flatten nested containers to their leaves, and rebuild them.

`jax.tree_util` alone would sort dictionaries, which changes what a loop over one computes,
and it knows only registered dataclasses. So it serves here for registered classes only.
"""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jax import tree_util

from tracer.base.errors import TracingTypeError
from tracer.base.places import Attribute, Item, Place, attributes_of


class Branch(NamedTuple):
    """One container: `build(label, children)` makes it again."""

    build: Callable[[Any, list[Any]], Any]
    label: Any
    children: tuple[Structure, ...]


Structure = Branch | None  # None marks a leaf
_Opened = tuple[Callable[[Any, list[Any]], Any], Any, Iterable[Any]]

Definition = tree_util.PyTreeDef
"""The label of a class that `is_registered` with JAX."""
is_registered = tree_util.is_tree_node

PLAIN_LEAVES: set[type] = {np.ndarray, bool, int, float, str, type(None)}
"""The commonest leaves, which skip the slower tests."""


_OWN_CLASSES: dict[type, Callable[[Any], _Opened | None]] = {}
_LOADERS: dict[str, Callable[[], None]] = {}
_FIELD_NAMES: dict[Callable[..., Any], list[str]] = {}
"""Of the children of each of our own classes, by the function that builds it."""


def _sequence(cls: type, children: list[Any]) -> Any:
    return cls(children)


def _named_tuple(cls: Any, children: list[Any]) -> Any:
    return cls._make(children)


def _dict(keys: tuple[Any, ...], children: list[Any]) -> Any:
    return dict(zip(keys, children, strict=True))


def _default_dict(label: tuple[Any, tuple[Any, ...]], children: list[Any]) -> Any:
    factory, keys = label
    return defaultdict(factory, _dict(keys, children))


def _dataclass(label: tuple[type, tuple[str, ...]], children: list[Any]) -> Any:
    # Not through __init__: a __post_init__ would validate or transform the fields again.
    cls, names = label
    instance: object = object.__new__(cls)
    for name, child in zip(names, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance


def _registered(definition: Any, children: list[Any]) -> Any:
    return definition.unflatten(children)


def opened(tree: Any) -> _Opened | None:
    """A container's `build`, `label` and children; None for a leaf."""
    cls = type(tree)
    if cls is tuple or cls is list:
        return _sequence, cls, tree
    if cls is dict:
        return _dict, tuple(tree), tree.values()
    if cls in _OWN_CLASSES:
        return _OWN_CLASSES[cls](tree)
    if cls is defaultdict:
        return _default_dict, (tree.default_factory, tuple(tree)), tree.values()
    if issubclass(cls, tuple) and hasattr(cls, "_make"):
        return _named_tuple, cls, tree
    if tree is not None and is_registered(cls):
        children, definition = tree_util.tree_flatten(tree, lambda node: node is not tree)
        return _registered, definition, children
    if hasattr(cls, "__dataclass_fields__"):
        fields = [field.name for field in dataclasses.fields(tree) if hasattr(tree, field.name)]
        others = [name for name in getattr(tree, "__dict__", ()) if not _is_cached(cls, name)]
        names = tuple(dict.fromkeys([*fields, *others]))
        return _dataclass, (cls, names), [getattr(tree, name) for name in names]
    if _LOADERS and (package := str(cls.__module__).rpartition(".")[0]) in _LOADERS:
        _LOADERS[package]()
        _LOADERS.pop(package, None)
        return opened(tree)
    return None


def _is_cached(cls: type, name: str) -> bool:
    """A cached property is a function of the fields. As a leaf it would take their gradient."""
    return hasattr(type(inspect.getattr_static(cls, name, None)), "__get__")


def opened_object(x: object) -> _Opened:
    """Any object, as a container of its attributes."""
    attributes = attributes_of(x)
    return _dataclass, (type(x), tuple(attributes)), attributes.values()


def flatten(tree: Any, stop_at: type | tuple[type, ...] = ()) -> tuple[list[Any], Structure]:
    """The leaves of `tree` and its structure. Instances of `stop_at` count as leaves."""
    leaves: list[Any] = []
    try:
        return leaves, _collect(tree, leaves, stop_at)
    except RecursionError:
        raise TracingTypeError.at_line(
            "a container holds itself, or is nested too deeply.",
            "Pass the arrays in plain containers, and capture the rest in a closure.",
        ) from None


def _collect(tree: Any, leaves: list[Any], stop_at: type | tuple[type, ...]) -> Structure:
    is_leaf = type(tree) in PLAIN_LEAVES or (stop_at and isinstance(tree, stop_at))
    parts = None if is_leaf else opened(tree)
    if parts is None:
        leaves.append(tree)
        return None
    build, label, children = parts
    inner = tuple([_collect(child, leaves, stop_at) for child in children])
    return tuple.__new__(Branch, (build, label, inner))  # half the time of `Branch(...)`


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _assemble(structure, iter(leaves))


def _assemble(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    build, label, children = structure
    return build(label, [next(leaves) if x is None else _assemble(x, leaves) for x in children])


def places_in(tree: Any) -> Iterator[Place]:
    """The items of its lists and dictionaries, and the fields of its dataclasses."""
    if parts := opened(tree):
        build, label, children = parts
        if build is _dataclass:
            yield from (Attribute(tree, name) for name in label[1])
        elif type(tree) in (dict, list):
            yield from (Item(tree, key) for key in (label if build is _dict else range(len(tree))))
        for child in children:
            yield from places_in(child)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, [function(leaf) for leaf in leaves])


def sorted_order(structure: Structure) -> list[int]:
    """The numbers of the leaves in JAX's order, which has dictionaries sorted by key."""
    numbers = itertools.count()

    def visit(inner: Structure) -> list[int]:
        if inner is None:
            return [next(numbers)]
        groups = list(map(visit, inner.children))
        if inner.build in (_dict, _default_dict):
            keys = inner.label if inner.build is _dict else inner.label[1]
            with contextlib.suppress(TypeError):  # keys that have no order
                groups = [groups[keys.index(key)] for key in sorted(keys)]
        return [number for group in groups for number in group]

    return visit(structure)


def with_dictionaries_for_dataclasses(structure: Structure) -> Structure:
    """The same leaves in containers that JAX knows."""
    if structure is None:
        return None
    build, label, children = structure
    plain = tuple(map(with_dictionaries_for_dataclasses, children))
    return Branch(_dict, label[1], plain) if build is _dataclass else Branch(build, label, plain)


def register_class(cls: type, parts_of: Callable[[Any], _Opened | None]) -> None:
    """Make a class a container, for us alone. `parts_of` gives None for a leaf."""
    _OWN_CLASSES[cls] = parts_of


def register_on_demand(package: str, load: Callable[[], None]) -> None:
    """`load` registers the classes of `package`, when one of its objects is first met."""
    _LOADERS[package] = load


def register_dataclass(cls: type, static: list[str]) -> None:
    """Make the `static` fields part of the structure, for us and for JAX."""
    names = [field.name for field in dataclasses.fields(cls) if field.name not in static]

    def build(label: tuple[Any, ...], children: Iterable[Any]) -> Any:
        return _dataclass((cls, (*static, *names)), [*label, *children])

    def parts_of(tree: Any) -> _Opened:
        fields = vars(tree)
        return build, tuple([fields[name] for name in static]), [fields[name] for name in names]

    _OWN_CLASSES[cls], _FIELD_NAMES[build] = parts_of, names
    tree_util.register_pytree_node(cls, lambda tree: parts_of(tree)[:0:-1], build)


def _children_like(structure: Branch, tree: Any) -> list[Any]:
    if hasattr(structure.label, "children_in"):  # labels, by which to line `tree` up
        return structure.label.children_in(tree)  # type: ignore[no-any-return]
    model = structure.build(structure.label, [None] * len(structure.children))
    if isinstance(model, dict):  # by key, whatever the order
        if not isinstance(tree, dict) or tree.keys() != model.keys():
            raise ValueError(f"expected a dictionary with the keys {list(model)}")
        return [tree[key] for key in model]
    parts = opened(tree)
    is_positional = isinstance(model, (tuple, list)) and type(tree) in (tuple, list)
    if parts is None or not (is_positional or parts[1] == structure.label):
        raise ValueError(f"expected a `{type(model).__name__}`, not a `{type(tree).__name__}`")
    children = list(parts[2])
    if len(children) != len(structure.children):
        raise ValueError(f"expected {len(structure.children)} items, not {len(children)}")
    return children


def leaves_like(structure: Structure, tree: Any) -> list[Any]:
    """What `tree` holds at the leaves of `structure`. None stands for a subtree of Nones."""
    if structure is None:
        return [tree]
    if tree is None:
        children: list[Any] = [None] * len(structure.children)
    else:
        children = _children_like(structure, tree)
    pairs = zip(structure.children, children, strict=True)
    return [leaf for inner, child in pairs for leaf in leaves_like(inner, child)]


def paths(structure: Structure, prefix: str = "") -> Iterator[tuple[str, Structure]]:
    """Each container and leaf in order, with the Python that leads to it, such as `['w'][0]`."""
    yield prefix, structure
    if structure is None:
        return
    build, label, children = structure
    if build in (_dict, _default_dict):
        steps = [f"[{key!r}]" for key in (label if build is _dict else label[1])]
    elif build in (_dataclass, _named_tuple) or build in _FIELD_NAMES:
        names = label[1] if build is _dataclass else _FIELD_NAMES.get(build) or label._fields
        steps = [f".{name}" for name in names]
    else:
        steps = [f"[{i}]" for i in range(len(children))]
    for step, child in zip(steps, children, strict=True):
        yield from paths(child, prefix + step)
