"""Register the rules for a library's module only once the user has imported that module."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

from tracer.base import trees

_IN_THE_FRONT_END = {
    # The library's module, and ours.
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
    "scipy.sparse": "scipy.sparse",
    "scipy.sparse.csgraph": "scipy.sparse",
    "scipy.sparse.linalg": "scipy.sparse",
    "scipy.spatial": "scipy.spatial",
    "scipy.spatial.distance": "scipy.spatial",
    "scipy.spatial.transform": "scipy.spatial",
    "scipy.special": "scipy.special",
    "scipy.stats": "scipy.stats",
    "xarray": "labelled.xarray",
}
RULES_FOR = {name: [f"tracer.frontend.{ours}"] for name, ours in _IN_THE_FRONT_END.items()}

LOADED: list[ModuleType] = []
"""The libraries' modules whose rules are registered."""
_waiting = dict(RULES_FOR)


def load_on_demand(library: str, ours: str) -> None:
    """For rules in a layer above this one. Call it before anything is traced."""
    _waiting[library] = RULES_FOR[library] = [*RULES_FOR.get(library, ()), ours]


def load_rules() -> None:
    while name := next(filter(sys.modules.__contains__, _waiting.copy()), None):  # rules import too
        for ours in RULES_FOR[name]:
            importlib.import_module(ours)
        if _waiting.pop(name, None):
            LOADED.append(sys.modules[name])


trees.register_on_demand("scipy.sparse", load_rules)
