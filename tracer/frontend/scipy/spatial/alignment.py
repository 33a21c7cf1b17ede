"""Wahba's problem: the rotation that best takes the vectors `b` to the vectors `a`."""

from __future__ import annotations

import numpy as np

from tracer.frontend.registry import Array
from tracer.frontend.scipy.operands import doubles, reject
from tracer.frontend.scipy.spatial import quaternions


def _about_a_primary(a: Array, b: Array, weights: Array, primary: int) -> Array:
    """One pair is aligned exactly, and the others only choose the turn about it."""
    for vector in (a[primary], b[primary]):
        reject(np.all(vector == 0), "Cannot align zero length primary vectors")
    axis = quaternions.normalised(a[primary])
    arc = quaternions.shortest_arc(quaternions.normalised(b[primary]), axis)
    if len(a) == 1:
        return arc
    moved = b @ quaternions.as_matrix(arc).T
    sine = weights @ (np.cross(moved, a) @ axis)
    cosine = weights @ (np.sum(moved * a, -1) - (moved @ axis) * (a @ axis))
    return quaternions.product(quaternions.from_rotvec(np.arctan2(sine, cosine) * axis), arc)


def aligned(a: Array, b: Array, weights: Array, return_sensitivity: bool) -> tuple[Array, ...]:
    """The quaternion, the root of the weighted squared distances, and maybe the sensitivity."""
    a, b = np.atleast_2d(doubles(a)), np.atleast_2d(doubles(b))
    weights = doubles(np.ones(len(a)) if weights is None else weights)
    if not a.shape == b.shape == (*weights.shape, 3):
        raise ValueError("Expected `a` and `b` of the shape (N, 3), and `weights` of length N")
    reject(weights < 0, "`weights` may not contain negative values")
    if weights.is_known:
        primaries = np.flatnonzero(np.isinf(weights.known()))
        weights = np.where(np.isinf(weights), 0, weights)
    else:
        primaries = np.zeros(0, int)
        reject(np.isinf(weights), "an infinite weight must be a constant", NotImplementedError)
    if len(primaries) > 1:
        raise ValueError("Only one infinite weight is allowed")
    profile = (a.T * weights) @ b
    if len(primaries) or len(a) == 1:
        if return_sensitivity:
            raise ValueError("there is no sensitivity with an infinite weight or one vector pair")
        quat = _about_a_primary(a, b, weights, int(primaries.sum()))
    else:
        quat = quaternions.nearest_to(profile)
    matrix = quaternions.as_matrix(quat)
    distance = np.sqrt(weights @ np.sum(np.square(a - b @ matrix.T), -1))
    if not return_sensitivity:
        return quat, distance
    stretch = profile @ matrix.T
    return quat, distance, np.mean(weights) * np.linalg.inv(np.trace(stretch) * np.eye(3) - stretch)
