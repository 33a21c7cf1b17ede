"""Library calls in terms of the IR: how they are caught, routed and implemented."""

from tracer.arrays import twins
from tracer.arrays.base import Frontend
from tracer.frontend import bounded, dispatch, elementwise_calls, numpy, operators, python_math

__all__ = [
    "bounded",
    "elementwise_calls",
    "numpy",
    "python_math",
]  # importing one registers its functions

Frontend.call, Frontend.apply_operator = dispatch.call, operators.apply
Frontend.set_shape = twins.set_shape
