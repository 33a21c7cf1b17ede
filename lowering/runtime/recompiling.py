"""Notice a compiled function that keeps recompiling, and name the argument to blame."""

from __future__ import annotations

import inspect
import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from lowering.runtime.signature import Arguments, Dynamic
from tracer.base import trees
from tracer.base.errors import warn_of_slow_path
from tracer.base.source import user_line

PATIENCE = 8
"""How often one argument may cause a compile. A flag or a few batch sizes stay below it."""

_ARRAY_CURES = {
    "shape": "Pad it to a few fixed shapes, and mask the padding with `np.where`.",
    "dtype": "Convert it to one dtype.",
    "layout or device": "Pass it in one form, such as `ad.to_device(x)` gives.",
}
_Key = str | int
"""A keyword, or a position."""


def _described(arguments: Arguments) -> dict[tuple[_Key, str], Hashable]:
    """By argument and path within it: each container's structure and each leaf's kind."""
    assert arguments.structure is not None
    positional, named = arguments.structure.children
    assert positional is not None and named is not None
    found: dict[tuple[_Key, str], Hashable] = {}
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
    if isinstance(now, _Container) or isinstance(before, _Container):
        return (
            "had another length, keys or static fields",
            "Keep its structure fixed, or stack its items into one array.",
        )
    if isinstance(now, Dynamic) and isinstance(before, Dynamic):
        changes = before.type.shape != now.type.shape, before.type.dtype != now.type.dtype, True
        what = next(itertools.compress(_ARRAY_CURES, changes))
        return f"had another {what}", _ARRAY_CURES[what]
    if isinstance(now, Dynamic) or isinstance(before, Dynamic):
        return "had another type", "Pass a float or an array every time."
    cls, value = now
    if isinstance(value, weakref.ref):
        return "been another object", "Make it once and reuse it, or pass its arrays as arguments."
    if issubclass(cls, int):
        cure = f"Pass `np.int64({name})` or `float({name})`, which are run-time values."
        return "had another value, and an `int` is static", cure
    return (
        f"had another value, and a `{cls.__name__}` is static",
        "Pass what varies as an array or a float.",
    )


class RecompileWatch:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._last: dict[tuple[_Key, str], Hashable] = {}
        self._counts: Counter[tuple[_Key, str]] = Counter()
        self._has_warned = False

    def note(self, arguments: Arguments) -> None:
        """The function has just been compiled for `arguments`."""
        if self._has_warned:
            return
        before, self._last = self._last, _described(arguments)
        changed = [at for at, now in self._last.items() if before.get(at, now) != now]
        self._counts.update(changed)
        if blamed := next((at for at in changed if self._counts[at] >= PATIENCE), None):
            self._has_warned = True
            name = self._name(blamed[0]) + blamed[1]
            cause, cure = _cause_and_cure(before[blamed], self._last[blamed], name)
            function = getattr(self._function, "__name__", "this function")
            warn_of_slow_path(
                f"`{function}` keeps recompiling: {PATIENCE} times, its argument `{name}` has "
                f"{cause}. {cure}",
                user_line(),
            )

    def _name(self, key: _Key) -> str:
        if isinstance(key, str):
            return key
        try:
            parameters = list(inspect.signature(self._function).parameters.values())
        except ValueError:  # compiled code may have no signature
            parameters = []
        named = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
        return named[key] if key < len(named) else f"{rest}[{key - len(named)}]"
