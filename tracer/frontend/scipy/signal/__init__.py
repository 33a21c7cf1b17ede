"""`scipy.signal`."""

from tracer.frontend.scipy.signal import convolution, recursive

__all__ = ["convolution", "recursive"]  # each registers its own
