"""The arrays inside SciPy's objects. Its versions keep `c` as `c`, as `_c`, or in a delegate."""

from __future__ import annotations

from typing import Any

from tracer.arrays.conversion import as_array
from tracer.arrays.traced import Traced
from tracer.base.places import attributes_of
from tracer.frontend.interception import intercept_libraries
from tracer.frontend.registry import Array

_SHARED = {"c", "values"}
"""These may be the user's own arrays, which may yet get traced values."""


def _place(owner: Any, name: str) -> tuple[Any, str]:
    owner = getattr(owner, "_delegate_to", owner)
    return owner, f"_{name}" if hasattr(owner, f"_{name}") else name


def _plain_if_known(x: Any) -> Any:
    if type(x) in (tuple, list):
        return type(x)(map(_plain_if_known, x))
    return x.known().copy() if isinstance(x, Traced) and x.is_known else x


def read(owner: Any, name: str) -> Array:
    found = getattr(*_place(owner, name))
    return tuple(map(as_array, found)) if type(found) is tuple else as_array(found)


def write(owner: Any, **fields: Any) -> Any:
    """`owner`, with these fields replaced or added."""
    intercept_libraries()  # SciPy's properties pass what they return through `np.asarray`
    for name, x in fields.items():
        setattr(*_place(owner, name), x if name in _SHARED else _plain_if_known(x))
    return owner


def initialise(owner: Any, template: Any, **fields: Any) -> None:
    """Make `owner` like `template`, which SciPy has built from placeholders, but for `fields`."""
    for name, x in attributes_of(template).items():
        setattr(owner, name, x)
    write(owner, **fields)
