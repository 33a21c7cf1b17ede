"""Special functions that StableHLO lacks, as calls of SciPy on the host.

They work in double precision. A degree or an order keeps its own dtype beside a complex argument.
An op named `..._partial` is a derivative in the parameters, `orders` times in each.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from tracer.base import dtypes
from tracer.base.dtypes import DType, NDArray
from tracer.ir import Op, Tensor, Trait, op, require
from tracer.ops.transcendental import quadrature

_TRAITS = Trait.ELEMENTWISE, Trait.HOST, Trait.SLOW


def _promoted(*operands: Tensor, **attrs: Any) -> Tensor:
    require(len({x.shape for x in operands}) == 1, "the operands must have one shape")
    return Tensor(operands[0].shape, np.result_type(dtypes.float64, *(x.dtype for x in operands)))


def _declare(name: str, evaluate: Callable[..., Any] | None = None) -> Op:
    """By default it is SciPy's function of that name."""
    evaluate = evaluate or inspect.unwrap(getattr(special, name))
    return op(f"ad.{name}", evaluate, *_TRAITS)(_promoted)


def _look_up(*operands: NDArray, name: str, dtype: DType) -> Any:
    return getattr(special, name)(*operands)


@op("ad.special_value", _look_up, *_TRAITS)
def special_value(*operands: Tensor, name: str, dtype: DType) -> Tensor:
    """SciPy's function of that name, with no derivative."""
    return Tensor(_promoted(*operands).shape, dtype)


gammainc, gammaincc = _declare("gammainc"), _declare("gammaincc")
gammaincinv, gammainccinv = _declare("gammaincinv"), _declare("gammainccinv")
gammainc_partial = _declare("gammainc_partial", quadrature.gammainc)
betainc, betaincc = _declare("betainc"), _declare("betaincc")
betaincinv, betainccinv = _declare("betaincinv"), _declare("betainccinv")
betainc_partial = _declare("betainc_partial", quadrature.betainc)
"""Of `(a, b, x, 1 - x)`. The last only lends its precision, and has no derivative of its own."""
stdtr, stdtrit = _declare("stdtr"), _declare("stdtrit")
owens_t = _declare("owens_t")
