"""The array inside a labelled object, such as a traced `Series` or a `DataArray`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

VALUES_OF: dict[type, Callable[[Any], Any]] = {}
"""By the exact class. `tracer.frontend.labelled` fills this once the user has the library."""


def unlabelled(x: Any) -> Any:
    """What `np.asarray` would take of a labelled `x`; anything else as it is."""
    values_of = VALUES_OF.get(type(x))
    return x if values_of is None else values_of(x)
