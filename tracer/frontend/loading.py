"""Register the rules for a library's module only once the user has imported that module."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

RULES_FOR = {
    # The library's module, and ours in `tracer.frontend`.
    "pandas": "labelled.pandas",
    "xarray": "labelled.xarray",
    "numba": "numba",
    "numpy.polynomial": "numpy.series",
    "scipy.linalg": "scipy.linalg",
    "scipy.special": "scipy.special",
}

LOADED: list[ModuleType] = []
"""The libraries' modules whose rules are registered."""
_waiting = dict(RULES_FOR)


def load_rules() -> None:
    for name in [name for name in _waiting.copy() if name in sys.modules]:
        importlib.import_module(f"tracer.frontend.{RULES_FOR[name]}")
        if _waiting.pop(name, None):
            LOADED.append(sys.modules[name])
