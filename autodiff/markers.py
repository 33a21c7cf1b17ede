"""Wrappers that say how an argument takes part in differentiation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Const:
    """An argument, or a part of one, that is not differentiated. Its gradient is None."""

    val: Any
