"""Keep stored pickles loading, however our private modules move."""

from __future__ import annotations

import sys
from types import ModuleType

from autodiff.api.enzyme import Mode
from autodiff.api.explain import Explanation
from autodiff.api.zygote import WithGradient
from lowering.runtime.cache import CacheInfo
from lowering.runtime.inspection import Analysis
from tracer.base.errors import Error
from tracer.base.settings import Config

_RETURNED = (Analysis, CacheInfo, Config, Explanation, Mode, WithGradient)
"""Classes whose instances users get, though they have no need of the names."""

_FORMER_MODULES = (
    *("autodiff.controls", "autodiff.enzyme", "autodiff.flow", "autodiff.hlo", "autodiff.mapping"),
    *("autodiff.markers", "autodiff.selection", "autodiff.training", "autodiff.zygote"),
    *("lowering.cache", "lowering.compiled", "lowering.inspection"),
    *("tracer.errors", "tracer.precision", "tracer.settings"),
)
"""Those that pickles from the first release name."""


def _with_subclasses(cls: type[Error]) -> list[type[Error]]:
    return [cls, *(found for child in cls.__subclasses__() for found in _with_subclasses(child))]


def give_stable_paths(package: ModuleType) -> None:
    """Make new pickles name `package`, and let the paths in old ones lead there."""
    for cls in (*_RETURNED, *_with_subclasses(Error)):
        setattr(package, cls.__name__, cls)
    for name, x in vars(package).items():
        if callable(x) and getattr(x, "__name__", None) == name:
            x.__module__ = package.__name__
    sys.modules.update(dict.fromkeys(_FORMER_MODULES, package))
