"""Places: where Python keeps a reference. Each has a get and a set, and runs no user code."""

from __future__ import annotations

import contextlib
import ctypes
import inspect
import sys
from collections import OrderedDict, deque
from types import MemberDescriptorType
from typing import Any

UNBOUND: Any = type("Unbound", (), {})()
"""What an empty place holds."""

WORD_BYTES = ctypes.sizeof(ctypes.c_void_p)


class Place:
    """Two are equal if they have the very same owner, and equal keys."""

    __slots__ = ("key", "owner")

    def __init__(self, owner: Any, key: Any) -> None:
        self.owner, self.key = owner, key

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def visible(self) -> Any:
        """What Python reads there."""
        return self.get()

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and other.owner is self.owner and other.key == self.key

    def __hash__(self) -> int:
        return hash((id(self.owner), self.key))


class Cell(Place):
    """A variable. The key is its name."""

    def get(self) -> Any:
        try:
            return self.owner.cell_contents
        except ValueError:
            return UNBOUND

    def set(self, value: Any) -> None:
        self.owner.cell_contents = value
        if value is UNBOUND:
            del self.owner.cell_contents

    def __str__(self) -> str:
        return "the result" if self.key.startswith("_ad_") else f"`{self.key}`"


class Item(Place):
    """An item of a list or a deque, or a value in a dictionary, such as a module's globals."""

    def get(self) -> Any:
        if isinstance(self.owner, dict):
            return dict.get(self.owner, self.key, UNBOUND)
        return self.owner[self.key] if self.key < len(self.owner) else UNBOUND

    def set(self, value: Any) -> None:
        bases = (OrderedDict, dict, list, deque)  # not a subclass, whose methods are the user's
        owner_type: Any = next(base for base in bases if isinstance(self.owner, base))
        if value is UNBOUND:
            owner_type.pop(self.owner, self.key, None)
        else:
            owner_type.__setitem__(self.owner, self.key, value)

    def __str__(self) -> str:
        return f"the item `{self.key!r}` of a `{type(self.owner).__name__}`"


class Items(Place):
    """All the items of a list or a deque, as a tuple."""

    def get(self) -> Any:
        return tuple(self.owner)

    def set(self, value: Any) -> None:
        self.owner.clear()
        self.owner.extend(value)

    def __str__(self) -> str:
        return f"a `{type(self.owner).__name__}` that it rearranges"


class Attribute(Place):
    """An attribute that an object or a class stores, and so not a property."""

    def get(self) -> Any:
        is_class = isinstance(self.owner, type)
        return (vars(self.owner) if is_class else attributes_of(self.owner)).get(self.key, UNBOUND)

    def visible(self) -> Any:
        own = self.get()
        default = inspect.getattr_static(type(self.owner), self.key, UNBOUND)
        return default if own is UNBOUND and not hasattr(type(default), "__get__") else own

    def set(self, value: Any) -> None:
        base: Any = type if isinstance(self.owner, type) else object
        if value is UNBOUND:
            with contextlib.suppress(AttributeError):
                base.__delattr__(self.owner, self.key)
        else:
            base.__setattr__(self.owner, self.key, value)

    def __str__(self) -> str:
        return f"the attribute `{self.key}` of a `{type(self.owner).__name__}`"


class Local(Place):
    """A variable of a running frame."""

    def get(self) -> Any:
        return self.owner.f_locals.get(self.key, UNBOUND)

    def set(self, value: Any) -> None:
        self.owner.f_locals[self.key] = value
        if sys.version_info < (3, 13):  # where `f_locals` is a copy
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self.owner), ctypes.c_int(0))


class Word(Place):
    """A reference that Python code cannot set: in a tuple, in an `lru_cache`, or to a class.

    The key is its offset in the owner's memory. Use one only if its `address` is that of the
    object that was expected there.
    """

    def address(self) -> int | None:
        return self._pointer().value

    def get(self) -> Any:
        return ctypes.py_object.from_address(id(self.owner) + self.key).value

    def set(self, value: Any) -> None:
        old = self.get()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
        self._pointer().value = id(value)
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(old))

    def _pointer(self) -> ctypes.c_void_p:
        return ctypes.c_void_p.from_address(id(self.owner) + self.key)


def attributes_of(x: object) -> dict[str, Any]:
    """What `x` itself stores, in its dictionary and its slots."""
    found = {}
    with contextlib.suppress(AttributeError):
        found.update(object.__getattribute__(x, "__dict__"))
    for cls in type(x).__mro__:
        for name, member in vars(cls).items() if "__slots__" in vars(cls) else ():
            if type(member) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    found[name] = member.__get__(x)
    return found
