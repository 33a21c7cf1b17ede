"""Polynomials that fit samples in the sense of least squares."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.arrays.conversion import result_type
from tracer.frontend.numpy.polynomials import vander
from tracer.frontend.registry import Array, Returns, implements


def least_squares(design: Array, y: Array, w: Array, rcond: Any) -> tuple[Array, ...]:
    """The solution, `lstsq`'s other results, and a function for the unscaled covariance."""
    columns = y.reshape(len(y), -1)
    if w is not None:
        design, columns = design * w[:, None], columns * w[:, None]
    scale = np.linalg.norm(design, axis=0)  # for the conditioning, as in NumPy
    scale = np.where(scale == 0, 1, scale)
    fit, *others = np.linalg.lstsq(design := design / scale, columns, rcond)

    def covariance() -> Array:
        return np.linalg.inv(design.T @ design) / np.outer(scale, scale)

    return (fit / scale[:, None]).reshape(-1, *y.shape[1:]), others, covariance


def require_samples(x: Array, y: Array, w: Array) -> None:
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError("expected a non-empty 1-d x, and a 1-d or 2-d y of the same length")
    if w is not None and w.shape != x.shape:
        raise TypeError("expected a 1-d w of the same length as x")


def default_cutoff(x: Array) -> Any:
    return len(x) * np.finfo(result_type(x, 1.0)).eps


@implements(np.polyfit, returns=Returns.NEW_ANY_ORDER)
def polyfit(
    x: Array,
    y: Array,
    deg: int,
    rcond: Any = None,
    full: bool = False,
    w: Array = None,
    cov: bool | str = False,
) -> Any:
    if deg < 0:
        raise ValueError("expected deg >= 0")
    require_samples(x, y, w)
    order, rcond = int(deg) + 1, default_cutoff(x) if rcond is None else rcond
    fit, others, covariance = least_squares(vander(x + 0.0, order), y, w, rcond)
    if full or not cov:
        return (fit, *others, rcond) if full else fit
    if cov != "unscaled" and len(x) <= order:
        raise ValueError(
            "the number of data points must exceed order to scale the covariance matrix"
        )
    variance = 1 if cov == "unscaled" else others[0] / (len(x) - order)
    return fit, (covariance() if y.ndim == 1 else covariance()[..., None]) * variance
