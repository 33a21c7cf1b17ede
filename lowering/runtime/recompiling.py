"""Notice a compiled function that keeps recompiling, and name the argument to blame."""

from __future__ import annotations

import inspect
import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from lowering.runtime.signature import Arguments, Dynamic
from tracer.base import trees
from tracer.base.errors import warn_of_slow_path
from tracer.base.source import user_line

PATIENCE = 8
"""How many variants of one argument bring the warning. A few batch sizes stay below it."""

_ARRAY_CURES = {
    "shapes": "Pad it to a few fixed shapes, and mask the padding with `np.where`.",
    "dtypes": "Convert it to one dtype.",
    "layouts or devices": "Pass it in one form, such as `ad.to_device(x)` gives.",
}
_Place = tuple[str | int, str]
"""An argument's keyword or position, and a path within it."""


def _described(arguments: Arguments) -> dict[_Place, Hashable]:
    """By argument and path within it: each container's structure and each leaf's kind."""
    assert arguments.structure is not None
    positional, named = arguments.structure.children
    assert positional is not None and named is not None
    found: dict[_Place, Hashable] = {}
    kinds = iter(arguments.kinds)
    for key, tree in (
        *enumerate(positional.children),
        *zip(named.label, named.children, strict=True),
    ):
        for path, node in trees.paths(tree):
            found[key, path] = (
                next(kinds) if node is None else _Container(node.label, len(node.children))
            )
    return found


class _Container(NamedTuple):
    label: Hashable
    length: int


def _cause_and_cure(before: Any, now: Any, name: str) -> tuple[str, str]:
    """What differs between two variants of the argument `name`, and how to stop that."""
    if isinstance(now, _Container) or isinstance(before, _Container):
        return "structures", "Keep its length, keys and static fields the same in every call."
    if isinstance(now, Dynamic) and isinstance(before, Dynamic):
        differ = before.type.shape != now.type.shape, before.type.dtype != now.type.dtype, True
        return next(itertools.compress(_ARRAY_CURES.items(), differ))
    if isinstance(now, Dynamic) or isinstance(before, Dynamic):
        return "values", "Pass a float or an array every time: any other value is static."
    cls, value = now
    if isinstance(value, weakref.ref):
        return "objects", "Make it once and reuse it, and pass what varies as arrays or floats."
    if cls is int:
        return "values", f"An `int` is static: pass `np.int64({name})` or `float({name})`."
    return "values", f"A `{cls.__name__}` is static: pass what varies as an array or a float."


class RecompileWatch:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._last: dict[_Place, Hashable] = {}
        self._seen: dict[_Place, set[Hashable]] = defaultdict(set)
        self._has_warned = False

    def note(self, arguments: Arguments) -> None:
        """The function has just been compiled for `arguments`."""
        if self._has_warned:
            return
        before, self._last = self._last, _described(arguments)
        for at, now in self._last.items():
            self._seen[at].add(now)
        if blamed := next((at for at in self._last if len(self._seen[at]) >= PATIENCE), None):
            self._has_warned = True
            name = self._name(blamed[0]) + blamed[1]
            earlier = before.get(blamed) or next(iter(self._seen[blamed]))
            cause, cure = _cause_and_cure(earlier, self._last[blamed], name)
            function = getattr(self._function, "__name__", "this function")
            warn_of_slow_path(
                f"`{function}` keeps recompiling: it has been compiled for {PATIENCE} different "
                f"{cause} of its argument `{name}`. {cure}",
                user_line(),
            )

    def _name(self, key: str | int) -> str:
        if isinstance(key, str):
            return key
        try:
            parameters = list(inspect.signature(self._function).parameters.values())
        except ValueError:  # compiled code may have no signature
            parameters = []
        named = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
        return named[key] if key < len(named) else f"{rest}[{key - len(named)}]"
