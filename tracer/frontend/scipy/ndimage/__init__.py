"""`scipy.ndimage`."""

from tracer.frontend.scipy.ndimage import gaussian, geometry, linear, measurements, ranks

__all__ = ["gaussian", "geometry", "linear", "measurements", "ranks"]  # each registers its own
