"""`scipy.signal`."""

from tracer.frontend.scipy.signal import (
    convolution,
    design,
    recursive,
    resampling,
    responses,
    smoothing,
    spectra,
)

# Importing one registers its functions.
__all__ = ["convolution", "design", "recursive", "resampling", "responses", "smoothing", "spectra"]
