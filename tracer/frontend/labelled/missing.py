"""Products of data with gaps.

A later reduction may skip the NaNs of a product. Its adjoint is zero there, but a product has no
strong zeros, and would spread those NaNs over the whole gradient.
"""

from __future__ import annotations

import numpy as np

from tracer.base import dtypes
from tracer.frontend.registry import Array, Function


def _may_have_gaps(x: Array) -> bool:
    return dtypes.is_inexact(x.dtype) and (not x.is_known or bool(np.isnan(x.known()).any()))


def product_with_gaps(product: Function, *factors: Array) -> Array:
    """`product(*factors)`, which is linear in each, with the NaNs kept out of its operands."""
    gaps = {i: np.isnan(x) for i, x in enumerate(factors) if _may_have_gaps(x)}
    result = product(*(np.where(gaps[i], 0, x) if i in gaps else x for i, x in enumerate(factors)))
    for i, is_gap in gaps.items():
        ones = [np.ones(x.shape, np.float32) for x in factors]
        count = product(*ones[:i], is_gap.astype(np.float32), *ones[i + 1 :])
        result = result + np.where(count > 0, np.nan, 0).astype(result.dtype)
    return result
