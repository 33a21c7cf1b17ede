"""`Rotation` and `Slerp`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy.spatial.transform import Rotation, Slerp

from tracer.arrays.conversion import as_array
from tracer.frontend.libraries import holds_traced
from tracer.frontend.registry import (
    METHODS,
    Array,
    Raw,
    declare_harmless,
    implements_exactly,
    implements_method,
    unsupported,
)
from tracer.frontend.scipy.operands import doubles, reject
from tracer.frontend.scipy.spatial import alignment, quaternions
from tracer.frontend.scipy.spatial.rotation_class import (
    TracedRotation,
    constructor,
    method,
    quat_of,
)


def _like(model: Rotation, quat: Array) -> TracedRotation:
    """SciPy's versions differ in the shapes that they take. It made `model` from placeholders."""
    return TracedRotation(quat.reshape(model.as_quat().shape).copy())


def _radians(angles: Array, degrees: bool) -> Array:
    return np.deg2rad(doubles(angles)) if degrees else doubles(angles)


@constructor("from_quat")
def from_quat(quat: Array, *, scalar_first: bool = False) -> Any:
    model, quat = Rotation.from_quat(np.ones(quat.shape)), doubles(quat)
    reject(np.all(quat == 0, -1), "Found zero norm quaternions in `quat`.")
    return _like(model, quaternions.normalised(np.roll(quat, -1, -1) if scalar_first else quat))


@implements_exactly(Rotation)
def construct(
    quat: Array, normalize: bool = True, copy: bool = True, scalar_first: bool = False
) -> Any:
    if not holds_traced(quat):
        return NotImplemented
    if normalize:
        return from_quat(quat, scalar_first=scalar_first)
    return TracedRotation(np.roll(doubles(quat), -int(scalar_first), -1))


@functools.cache
def _orthogonalises() -> bool:
    """Older versions take any matrix for a rotation."""
    stretched = Rotation.from_rotvec([0, 0, 1]).as_matrix() * 2
    return bool(np.isclose(Rotation.from_matrix(stretched).magnitude(), 1))


@constructor("from_matrix")
def from_matrix(matrix: Array, *, assume_valid: bool = False) -> Any:
    if matrix.shape[-2:] != (3, 3):
        raise ValueError(f"Expected `matrix` to have shape (..., 3, 3), got {matrix.shape}")
    matrix = doubles(matrix)
    if assume_valid or not _orthogonalises():
        return TracedRotation(quaternions.from_orthogonal(matrix))
    reject(np.linalg.det(matrix) <= 0, "Non-positive determinant in a rotation matrix.")
    return TracedRotation(quaternions.nearest_to(matrix))


@constructor("from_rotvec")
def from_rotvec(rotvec: Array, degrees: bool = False) -> Any:
    model = Rotation.from_rotvec(np.zeros(rotvec.shape))
    return _like(model, quaternions.from_rotvec(_radians(rotvec, degrees)))


@constructor("from_mrp")
def from_mrp(mrp: Array) -> Any:
    return _like(Rotation.from_mrp(np.zeros(mrp.shape)), quaternions.from_mrp(doubles(mrp)))


def _axes(seq: str) -> list[int]:
    return ["xyz".index(letter) for letter in seq.lower()]


def _from_turns(model: Rotation, axes: Array, angles: Array, is_intrinsic: bool) -> Any:
    angles = angles.reshape(*model.as_quat().shape[:-1], len(axes))
    return _like(model, quaternions.from_turns(axes, angles, is_intrinsic))


@constructor("from_euler")
def from_euler(seq: str, angles: Array, degrees: bool = False) -> Any:
    model = Rotation.from_euler(seq, np.zeros(angles.shape))
    return _from_turns(model, np.eye(3)[_axes(seq)], _radians(angles, degrees), seq.isupper())


@constructor("from_davenport")
def from_davenport(axes: Any, order: str, angles: Array, degrees: bool = False) -> Any:
    model = Rotation.from_davenport(axes, order, np.zeros(angles.shape))
    units = np.atleast_2d(axes) / np.linalg.norm(axes, axis=-1, keepdims=True)
    return _from_turns(model, units, _radians(angles, degrees), order.startswith("i"))


@constructor("concatenate")
def concatenate(rotations: Raw) -> Any:
    if isinstance(rotations, Rotation):
        return TracedRotation(quat_of(rotations).copy())
    if not all(isinstance(x, Rotation) for x in rotations):
        raise TypeError("input must contain Rotation objects only")
    return TracedRotation(np.concatenate([np.atleast_2d(quat_of(x)) for x in rotations]))


@constructor("align_vectors")
def align_vectors(
    a: Array, b: Array, weights: Array = None, return_sensitivity: bool = False
) -> Any:
    quat, *others = alignment.aligned(a, b, weights, return_sensitivity)
    return TracedRotation(quat), *others


@method("as_quat")
def as_quat(self: Raw, canonical: bool = False, *, scalar_first: bool = False) -> Array:
    quat = quaternions.canonical(quat_of(self)) if canonical else quat_of(self)
    return np.roll(quat, 1, -1) if scalar_first else quat.copy()


@method("as_matrix")
def as_matrix(self: Raw) -> Array:
    return quaternions.as_matrix(quat_of(self))


@method("as_rotvec")
def as_rotvec(self: Raw, degrees: bool = False) -> Array:
    rotvec = quaternions.as_rotvec(quat_of(self))
    return np.rad2deg(rotvec) if degrees else rotvec


@method("as_mrp")
def as_mrp(self: Raw) -> Array:
    return quaternions.as_mrp(quat_of(self))


@method("as_euler")
def as_euler(
    self: Raw, seq: str, degrees: bool = False, *, suppress_warnings: bool = False
) -> Array:
    Rotation.from_rotvec([0.1, 0.2, 0.3]).as_euler(seq)  # for its errors
    angles = quaternions.as_euler(quat_of(self), _axes(seq), seq.isupper())
    return np.rad2deg(angles) if degrees else angles


@method("apply")
def apply(self: Raw, vectors: Array, inverse: bool = False) -> Array:
    if vectors.shape[-1:] != (3,):
        raise ValueError(f"Expected input of shape (..., 3), got {vectors.shape}.")
    matrix = as_matrix(self).mT if inverse else as_matrix(self)
    return np.einsum("...ij,...j->...i", matrix, doubles(vectors))


@method("__mul__")
def compose(self: Raw, other: Raw) -> Any:
    if not isinstance(other, Rotation):
        return NotImplemented
    return TracedRotation(
        quaternions.normalised(quaternions.product(quat_of(self), quat_of(other)))
    )


@method("__pow__")
def power(self: Raw, n: Array, modulus: None = None) -> Any:
    if modulus is not None:
        raise NotImplementedError("modulus not supported")
    quat, n = quat_of(self), doubles(n).reshape(())
    scaled = quaternions.from_rotvec(n * quaternions.as_rotvec(quat))
    # The powers 1 and -1 keep the sign of the quaternion.
    keeps_sign = (abs(n) == 1) & np.any(quat != quaternions.canonical(quat), -1, keepdims=True)
    return TracedRotation(np.where(keeps_sign, -scaled, scaled))


@method("inv")
def inv(self: Raw) -> Any:
    return TracedRotation(quaternions.inverse(quat_of(self)))


@method("magnitude")
def magnitude(self: Raw) -> Array:
    """As a norm, whose square the optimiser keeps smooth at the identity."""
    return np.linalg.norm(as_rotvec(self), axis=-1)


@method("approx_equal")
def approx_equal(self: Raw, other: Raw, atol: float | None = None, degrees: bool = False) -> Array:
    limit = 1e-8 if atol is None else np.deg2rad(atol) if degrees else atol
    return magnitude(compose(self, inv(other))) < limit


@method("mean")
def mean(self: Raw, weights: Array = None, axis: Any = None) -> Any:
    quat = np.atleast_2d(quat_of(self))
    if not quat.size:
        raise ValueError("Mean of an empty rotation set is undefined.")
    terms = quat[..., :, None] * quat[..., None, :]
    if weights is not None:
        reject(weights < 0, "`weights` must be non-negative.")
        terms = terms * np.broadcast_to(weights, quat.shape[:-1])[..., None, None]
    batch = quat.ndim - 1
    axes = normalize_axis_tuple(range(batch) if axis is None else axis, batch)
    return TracedRotation(quaternions.dominant_eigenvector(np.sum(terms, axes)))


def _indexed(self: Rotation) -> Array:
    if self.single:
        raise TypeError("Single rotation is not subscriptable.")
    return quat_of(self)


@method("__getitem__")
def item(self: Raw, indexer: Raw) -> Any:
    return TracedRotation(_indexed(self)[indexer].copy())


@method("__setitem__")
def set_item(self: Raw, indexer: Raw, value: Raw) -> Any:
    if not isinstance(value, Rotation):
        raise TypeError("value must be a Rotation object")
    if type(self) is not TracedRotation:
        raise unsupported(
            "a store into a constant `Rotation`", "Join the rotations with `Rotation.concatenate`."
        )
    self.quat = as_array(_indexed(self))
    self.quat[indexer] = quat_of(value)


@implements_method(Slerp, "__init__")
def initialise_slerp(self: Raw, times: Array, rotations: Raw) -> None:
    if not isinstance(rotations, Rotation):
        raise TypeError("`rotations` must be a `Rotation` instance.")
    if times.ndim != 1 or len(times) < 2 or quat_of(rotations).shape != (len(times), 4):
        raise ValueError("Expected a sequence of at least 2 rotations, and a time for each.")
    self.times, self.timedelta = doubles(times), np.diff(doubles(times))
    reject(self.timedelta <= 0, "Times must be in strictly increasing order.")
    self.rotations = item(rotations, slice(-1))
    self.rotvecs = as_rotvec(compose(inv(self.rotations), item(rotations, slice(1, None))))


@implements_method(Slerp, "__call__")
def call_slerp(self: Raw, times: Array) -> Any:
    if times.ndim > 1:
        raise ValueError("`times` must be at most 1-dimensional.")
    keys, steps, rotvecs = map(as_array, (self.times, self.timedelta, self.rotvecs))
    is_inside = (keys[0] <= times) & (times <= keys[-1])
    reject(~is_inside, "Interpolation times must be within the range of the key times.")
    first = as_array(np.searchsorted(keys[1:-1], times))
    share = as_array((times - keys[first]) / steps[first])
    return compose(item(self.rotations, first), from_rotvec(rotvecs[first] * share[..., None]))


declare_harmless(Slerp, "__init__", "__call__")
declare_harmless(Rotation, "identity", *(n for c, n in METHODS if c is Rotation and n[0] != "_"))
