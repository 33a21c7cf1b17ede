"""Systems with a band matrix, whose element `i, j` is stored at `above + i - j, j`."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.ir import Tensor, Trait, require
from tracer.ops.factorising import on_each_matrix


def _solve(band: NDArray, b: NDArray, above: int, transposed: bool, definite: bool) -> Any:
    def lapack(name: str, *args: Any, **options: Any) -> Any:
        return scipy.linalg.get_lapack_funcs(name, [band])(*args, **options)

    below = len(band) - 1 - above
    if not b.size:
        return b, False
    if definite:
        *_, x, info = lapack("pbsv", band[above:], b, lower=True)
    elif not (above and below):
        x, info = lapack("tbtrs", band, b, uplo="L" if below else "U", trans="NT"[transposed])
    elif above == below == 1 < len(b):
        diagonals = band[2, :-1], band[1], band[0, 1:]
        *_, x, info = lapack("gtsv", *diagonals[:: -1 if transposed else 1], b)
    else:
        with_room = np.concatenate([np.zeros_like(band[:below]), band])
        factors, swaps, info = lapack("gbtrf", with_room, below, above)
        x, _ = lapack("gbtrs", factors, below, above, b, swaps, trans=int(transposed))
    return (np.nan, True) if info else (x, False)


@on_each_matrix("ad.banded_solve", _solve, Trait.HOST)
def banded_solve(
    band: Tensor, b: Tensor, *, above: int, transposed: bool, definite: bool
) -> list[Tensor]:
    """The solution, and whether the matrix is singular, or not `definite` though it should be.

    Native kernels have their own code for it, so a loop on a CPU need not call the host.
    """
    require(b.shape[:-1] == (*band.shape[:-2], band.shape[-1]), "the sides must match")
    require(band.dtype == b.dtype and not (definite and transposed), "one dtype and one form")
    return [b, Tensor(b.shape[:-2], dtypes.bool_)]
