"""Library calls in terms of the IR: how they are caught, routed and implemented."""

from tracer.arrays.base import Frontend
from tracer.frontend import dispatch, numpy, operators, python_math, scipy

__all__ = ["numpy", "python_math", "scipy"]  # importing these registers their functions

Frontend.call, Frontend.apply_operator = dispatch.call, operators.apply
