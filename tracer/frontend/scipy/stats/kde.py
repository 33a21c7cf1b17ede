"""The sums of `gaussian_kde`, which SciPy compiles. Its bandwidth is traced as it is."""

from __future__ import annotations

import numpy as np
from scipy import stats

from tracer.frontend.registry import Array, Raw
from tracer.frontend.scipy.stats.gaussian import whitening
from tracer.frontend.scipy.stats.numerics import LOG_2PI, double, method, special


def _log_kernels(kde: Raw, points: Raw) -> Array:
    """A row for each point, and a column for each datum."""
    x = np.atleast_2d(double(points))
    if len(x) != kde.d:
        if x.shape != (1, kde.d):
            raise ValueError(f"points have dimension {len(x)}, dataset has dimension {kde.d}")
        x = x.T
    factor = double(kde.cho_cov)
    here, there = (y.T @ whitening(factor) for y in (x, double(kde.dataset)))
    squares = np.sum((here[:, None] - there) ** 2, -1)
    return -(squares + kde.d * LOG_2PI) / 2 - np.sum(np.log(np.diagonal(factor)))


@method(stats.gaussian_kde, "evaluate", "__call__")
def evaluate(self: Raw, points: Raw) -> Array:
    return np.exp(_log_kernels(self, points)) @ double(self.weights)


@method(stats.gaussian_kde, "logpdf")
def logpdf(self: Raw, x: Raw) -> Array:
    return special.logsumexp(_log_kernels(self, x), -1, double(self.weights))
