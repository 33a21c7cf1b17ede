"""SciPy's functions in terms of the IR. Importing a file registers it."""

from tracer.frontend.scipy import linalg, special

__all__ = ["linalg", "special"]
