"""Redirect the call `max(a, b)` in code that is not rewritten, and leave the name `max` alone.

Python looks a built-in up in the module's globals first. There we add a key that has the hash of
`"max"`, but equals it only for a look-up that begins a call in a tracing thread. So `pick is max`,
`type[float]`, Numba and other threads all miss it, and find the built-in.
"""

from __future__ import annotations

import functools
import operator
import sys
from typing import Any

from tracer.base.bytecode import site_of
from tracer.base.source import is_installed
from tracer.frontend.builtin_functions import BUILTINS
from tracer.recording.trace import active_scope


class _CallOf(str):
    """Its text begins with an underscore, so that `import *` passes it by."""

    name: str

    @classmethod
    def of(cls, name: str) -> _CallOf:
        """Each has a class of its own, so that its hash runs no Python."""
        members = {"name": name, "__hash__": name.__hash__}
        key: _CallOf = type(cls.__name__, (cls,), members)(f"_ad_call_of_{name}")
        return key

    def __eq__(self, other: object) -> bool:
        if other != self.name or active_scope() is None:
            return False
        frame = sys._getframe(1)
        # The look-up of a module's own `max` comes from this frame, and so misses this key.
        return site_of(frame).called_global == self.name and self.name not in frame.f_globals


_REDIRECTS: dict[Any, Any] = {
    _CallOf.of(builtin.__name__): traced for builtin, traced in BUILTINS.items()
}
_NAMES = frozenset(key.name for key in _REDIRECTS)
_has_a_gil = getattr(sys, "_is_gil_enabled", lambda: True)


def redirect_builtins(namespace: dict[str, Any]) -> None:
    if namespace.keys().isdisjoint(_NAMES):
        namespace.update(_REDIRECTS)
    else:
        namespace.update({key: x for key, x in _REDIRECTS.items() if key.name not in namespace})


def restore_builtins(namespace: dict[str, Any]) -> None:
    for key in _REDIRECTS:
        namespace.pop(key, None)
    # CPython specialises look-ups only in a dictionary that has never had another key than a `str`,
    # so refill it. No bytecode runs between these steps, and so no other thread does.
    # Installed packages have too many modules to do that after each trace.
    if not is_installed(namespace) and _has_a_gil():
        items: dict[str, Any] = {}
        steps: list[Any] = [functools.partial(items.update, namespace.items()), namespace.clear]
        list(map(operator.call, [*steps, functools.partial(namespace.update, items)]))
