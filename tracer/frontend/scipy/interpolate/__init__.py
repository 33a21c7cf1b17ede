"""`scipy.interpolate`. Its objects keep their classes, and hold stand-ins for their arrays."""

from scipy import interpolate

from tracer.frontend.registry import METHODS, declare_harmless
from tracer.frontend.scipy.interpolate import (
    bsplines,
    cubics,
    fitpack,
    grids,
    legacy,
    radial,
    scattered,
)

__all__ = ["bsplines", "cubics", "fitpack", "grids", "legacy", "radial", "scattered"]

for _cls, _name in METHODS:
    if getattr(interpolate, _cls.__name__, None) is _cls:
        declare_harmless(_cls, _name)
