"""Library calls in terms of the IR: how they are caught, routed and implemented."""

from tracer.frontend import numpy, python_math, scipy

__all__ = ["numpy", "python_math", "scipy"]
