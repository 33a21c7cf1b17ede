"""The derivatives of the special functions, a file for each family. `y` is the op's result."""

from autodiff.engine.rules.special import (
    bessel,
    distributions,
    elliptic,
    hypergeometric,
    integrals,
    polynomials,
)

__all__ = ["bessel", "distributions", "elliptic", "hypergeometric", "integrals", "polynomials"]
