"""`scipy.interpolate`. Its objects keep their classes, and hold stand-ins for their arrays."""

from tracer.frontend.scipy.interpolate import bsplines, cubics, fitpack, grids, legacy, radial

__all__ = ["bsplines", "cubics", "fitpack", "grids", "legacy", "radial"]
