"""`scipy.ndimage`."""

from tracer.frontend.scipy.ndimage import fourier, gaussian, geometry, linear, measurements, ranks

# Importing one registers its functions.
__all__ = ["fourier", "gaussian", "geometry", "linear", "measurements", "ranks"]
