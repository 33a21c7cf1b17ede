"""`scipy.cluster.vq`."""

from __future__ import annotations

import numpy as np
from scipy.cluster import vq

from tracer.arrays.conversion import result_type
from tracer.frontend.registry import Array, implements
from tracer.frontend.scipy.operands import require_finite


@implements(vq.vq)
def quantise(obs: Array, code_book: Array, check_finite: bool = True) -> tuple[Array, Array]:
    require_finite(check_finite, obs, code_book)
    if obs.ndim not in (1, 2) or obs.shape[1:] != code_book.shape[1:]:
        raise ValueError("Observation and code_book should have the same rank and features")
    dtype = result_type(obs, code_book, 1.0)
    points, codes = (x.astype(dtype).reshape(len(x), -1) for x in (obs, code_book))
    nearest = np.argmin(np.sum(np.square(points[:, None] - codes), -1), 1)
    return nearest.astype(np.int32), np.linalg.norm(points - codes[nearest], axis=1)


@implements(vq.whiten)
def whiten(obs: Array, check_finite: bool | None = None) -> Array:
    require_finite(check_finite is None or check_finite, obs)
    variance = np.var(obs, 0)
    return obs / np.sqrt(np.where(variance == 0, 1, variance))
