"""`scipy.special`, a file for each family. Importing one registers its functions."""

from tracer.frontend.scipy.special import (
    bessel,
    distributions,
    elementary,
    error_functions,
    gamma,
    integrals,
    polynomials,
    softmax,
)

__all__ = [
    "bessel",
    "distributions",
    "elementary",
    "error_functions",
    "gamma",
    "integrals",
    "polynomials",
    "softmax",
]
