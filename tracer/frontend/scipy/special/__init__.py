"""`scipy.special`, a file for each family. Importing one registers its functions."""

from tracer.frontend.scipy.special import (
    distributions,
    elementary,
    error_functions,
    gamma,
    softmax,
)

__all__ = ["distributions", "elementary", "error_functions", "gamma", "softmax"]
