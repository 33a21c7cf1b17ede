"""The multivariate normal and t distributions, which share their treatment of a covariance."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError
from scipy import stats
from scipy.stats._covariance import CovViaPSD

from tracer.arrays.conversion import as_array
from tracer.frontend import dispatch
from tracer.frontend.registry import Array, Raw
from tracer.frontend.scipy.operands import held, reject, require_finite
from tracer.frontend.scipy.stats.incomplete import student_decay
from tracer.frontend.scipy.stats.normal import ENTROPY
from tracer.frontend.scipy.stats.numerics import LOG_2PI, double, method, special
from tracer.recording.trace import prepared

_Normal: Any = type(stats.multivariate_normal)
_Student: Any = type(stats.multivariate_t)
_FrozenNormal: Any = type(stats.multivariate_normal())
_FrozenStudent: Any = type(stats.multivariate_t())
_CUTOFF = 1e6 * np.finfo(float).eps
"""Relative to the largest eigenvalue, those that SciPy takes for zero."""


class Factored:
    """A covariance, with the attributes that SciPy's frozen distributions keep of one.

    `x @ U` is white. At full rank that comes from Cholesky's factor, whose derivative, unlike an
    eigenvector's, is sound at repeated eigenvalues.
    """

    def __init__(self, matrix: Array, allow_singular: bool) -> None:
        require_finite(True, matrix)
        self._M, identity = matrix, np.eye(len(matrix))
        spectrum = np.linalg.eigvalsh(held(matrix))
        self._cutoff = _CUTOFF * np.max(abs(spectrum))
        reject(spectrum < -self._cutoff, "The matrix must be symmetric positive semidefinite.")
        is_kept = spectrum > self._cutoff
        self.rank = np.sum(is_kept) if allow_singular else len(matrix)
        if not allow_singular:
            reject(~is_kept, "The matrix is singular, and `allow_singular` is False.", LinAlgError)
        is_regular = np.all(is_kept)
        factor = np.linalg.cholesky(np.where(is_regular, matrix, identity))
        self.U = whitening(factor)
        self.log_pdet = 2 * np.sum(np.log(np.diagonal(factor)))
        self._null_space = np.zeros_like(identity)
        if allow_singular:
            # Where they are not needed, the eigenvectors are of a matrix that has distinct values.
            distinct = np.diag(np.arange(1.0, len(matrix) + 1))
            values, vectors = np.linalg.eigh(np.where(is_regular, distinct, matrix))
            values = np.where(is_kept, values, 1.0)
            self.U = np.where(is_regular, self.U, vectors * (is_kept / np.sqrt(values)))
            self.log_pdet = np.where(is_regular, self.log_pdet, np.sum(np.log(values)))[()]
            self._null_space = held(vectors) * ~is_kept

    def _support_mask(self, x: Array) -> Array:
        return np.linalg.norm(held(x) @ self._null_space, axis=-1) < 1e3 * self._cutoff


def whitening(factor: Array) -> Array:
    """The inverse of the transpose of a lower triangular matrix."""
    options = {"lower": True, "check_finite": False}
    return dispatch.call(scipy.linalg.solve_triangular, (factor, np.eye(len(factor))), options).T


def _centre_and_matrix(centre: Any, spread: Any) -> tuple[Array, Array]:
    """A spread may be a variance for all axes, one for each, or the matrix."""
    matrix = double(1.0 if spread is None else spread)
    mean = double(np.zeros(len(matrix) if matrix.ndim > 1 else 1) if centre is None else centre)
    if (n := mean.size) == 1:
        return mean.reshape(1), matrix.reshape(1, 1)
    if mean.ndim != 1:
        raise ValueError(f"The mean must be a vector of length {n}.")
    if matrix.ndim < 2:
        matrix = np.diag(matrix) if matrix.ndim else matrix * np.eye(n)
    if matrix.shape != (n, n):
        raise ValueError(
            f"Dimension mismatch: a covariance of shape {matrix.shape} in {n} dimensions."
        )
    return mean, matrix


def _normal_parameters(mean: Any, cov: Any, allow_singular: bool) -> tuple[Array, Any]:
    if isinstance(cov, stats.Covariance):
        return np.broadcast_to(double(0.0 if mean is None else mean), cov.shape[-1]), cov
    mean, matrix = _centre_and_matrix(mean, cov)
    return mean, CovViaPSD(Factored(matrix, allow_singular))


def _deviations(x: Any, mean: Array) -> Array:
    """A row for each point. In one dimension, a vector is many points."""
    points = double(x)
    if points.ndim == 1:
        points = points[:, None] if len(mean) == 1 else points[None]
    return points - mean


def _normal_log_density(x: Any, mean: Array, cov: Any) -> Array:
    deviations = _deviations(x, mean)
    white = deviations @ cov._LP if type(cov) is CovViaPSD else prepared(cov._whiten)(deviations)
    y = -0.5 * (cov._rank * LOG_2PI + cov._log_pdet + np.sum(white * white, -1))
    is_singular = as_array(cov._rank < len(mean))
    if not is_singular.is_known or is_singular.known():
        owner = cov._psd if type(cov) is CovViaPSD else cov
        y = np.where(is_singular & ~prepared(owner._support_mask)(deviations), -np.inf, y)
    return np.squeeze(y)[()]


@method(_Normal, "logpdf")
def logpdf(
    self: Raw, x: Raw, mean: Raw = None, cov: Raw = 1, allow_singular: bool = False
) -> Array:
    return _normal_log_density(x, *_normal_parameters(mean, cov, allow_singular))


@method(_Normal, "pdf")
def pdf(self: Raw, x: Raw, mean: Raw = None, cov: Raw = 1, allow_singular: bool = False) -> Array:
    return np.exp(logpdf(self, x, mean, cov, allow_singular))


@method(_Normal, "entropy")
def entropy(self: Raw, mean: Raw = None, cov: Raw = 1) -> Array:
    _, factored = _normal_parameters(mean, cov, allow_singular=True)
    return factored._rank * ENTROPY + factored._log_pdet / 2


@method(_FrozenNormal, "__init__")
def freeze(
    self: Raw,
    mean: Raw = None,
    cov: Raw = 1,
    allow_singular: bool = False,
    *args: Any,
    **kwargs: Any,
) -> None:
    mean, factored = _normal_parameters(mean, cov, allow_singular)
    placeholder = stats.Covariance.from_diagonal(np.ones(len(mean)))
    self.__dict__.update(_FrozenNormal(None, placeholder, False, *args, **kwargs).__dict__)
    self.mean, self.cov_object = mean, factored
    self.allow_singular = allow_singular or factored._allow_singular


@method(_FrozenNormal, "logpdf")
def frozen_logpdf(self: Raw, x: Raw) -> Array:
    return _normal_log_density(x, self.mean, self.cov_object)


def _student_parameters(loc: Any, shape: Any, df: Any) -> tuple[Array, Array, Array]:
    degrees = double(1 if df is None else df)
    reject(~(degrees > 0), "'df' must be greater than zero.")
    return *_centre_and_matrix(loc, shape), degrees


def _student_peak(df: Array, n: int) -> Array:
    """The log density at the centre, for the identity matrix."""
    excess = special.gammaln(n / 2) - special.betaln(df / 2, n / 2) - n / 2 * np.log(df / 2)
    return np.where(np.isinf(df), 0.0, excess) - n / 2 * LOG_2PI


def _student_log_density(x: Any, loc: Array, shape: Any, df: Array) -> Array:
    white = _deviations(x, loc) @ shape.U
    decay = student_decay(np.sum(white * white, -1), df, len(loc))
    return np.squeeze(_student_peak(df, len(loc)) - shape.log_pdet / 2 - decay)[()]


def _student_entropy(n: int, shape: Any, df: Array) -> Array:
    decay = (df + n) / 2 * (special.digamma((df + n) / 2) - special.digamma(df / 2))
    series = (1 + n / df) * n / 2 * (1 - (n - 2) / (2 * df) + (n - 1) * (n - 2) / (3 * df * df))
    return np.where(df > 1e4 * n, series, decay) - _student_peak(df, n) + shape.log_pdet / 2


@method(_Student, "logpdf")
def student_logpdf(self: Raw, x: Raw, loc: Raw = None, shape: Raw = 1, df: Raw = 1) -> Array:
    loc, matrix, df = _student_parameters(loc, shape, df)
    return _student_log_density(x, loc, Factored(matrix, allow_singular=True), df)


@method(_Student, "pdf")
def student_pdf(
    self: Raw, x: Raw, loc: Raw = None, shape: Raw = 1, df: Raw = 1, allow_singular: bool = False
) -> Array:
    loc, matrix, df = _student_parameters(loc, shape, df)
    return np.exp(_student_log_density(x, loc, Factored(matrix, allow_singular), df))


@method(_Student, "entropy")
def student_entropy(self: Raw, loc: Raw = None, shape: Raw = 1, df: Raw = 1) -> Array:
    _, matrix, df = _student_parameters(None, shape, df)
    return _student_entropy(len(matrix), Factored(matrix, allow_singular=True), df)


@method(_Student, "__call__")
def freeze_student(
    self: Raw,
    loc: Raw = None,
    shape: Raw = 1,
    df: Raw = 1,
    allow_singular: bool = False,
    seed: Raw = None,
) -> Any:
    frozen = _FrozenStudent(allow_singular=allow_singular, seed=seed)
    frozen.loc, frozen.shape, frozen.df = _student_parameters(loc, shape, df)
    frozen.dim, frozen.shape_info = len(frozen.loc), Factored(frozen.shape, allow_singular)
    return frozen


@method(_FrozenStudent, "logpdf")
def frozen_student_logpdf(self: Raw, x: Raw) -> Array:
    return _student_log_density(x, self.loc, self.shape_info, double(self.df))


@method(_FrozenStudent, "entropy")
def frozen_student_entropy(self: Raw) -> Array:
    return _student_entropy(self.dim, self.shape_info, double(self.df))
