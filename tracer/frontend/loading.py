"""Register the rules for a library's module only once the user has imported that module."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

RULES_FOR = {
    # The library's module, and ours in `tracer.frontend`.
    "numba": "numba",
    "numpy.polynomial": "numpy.series",
    "pandas": "labelled.pandas",
    "scipy.cluster.vq": "scipy.quantisation",
    "scipy.fft": "scipy.fft",
    "scipy.fftpack": "scipy.fftpack",
    "scipy.integrate": "scipy.sampled_integrals",
    "scipy.interpolate": "scipy.interpolate",
    "scipy.linalg": "scipy.linalg",
    "scipy.ndimage": "scipy.ndimage",
    "scipy.signal": "scipy.signal",
    "scipy.spatial": "scipy.spatial",
    "scipy.spatial.distance": "scipy.spatial",
    "scipy.spatial.transform": "scipy.spatial",
    "scipy.special": "scipy.special",
    "scipy.stats": "scipy.stats",
    "xarray": "labelled.xarray",
}

LOADED: list[ModuleType] = []
"""The libraries' modules whose rules are registered."""
_waiting = dict(RULES_FOR)


def load_rules() -> None:
    for name in [name for name in _waiting.copy() if name in sys.modules]:
        importlib.import_module(f"tracer.frontend.{RULES_FOR[name]}")
        if _waiting.pop(name, None):
            LOADED.append(sys.modules[name])
