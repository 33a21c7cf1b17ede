"""The same program in double precision, in which finite differences mean something."""

from __future__ import annotations

import numpy as np

from tracer import ops
from tracer.base import dtypes
from tracer.base.dtypes import DType
from tracer.ir import (
    Builder,
    Copies,
    Node,
    Region,
    Tensor,
    Value,
    current,
    replay,
)


def _wide(dtype: DType) -> DType:
    return np.dtype({"f": np.float64, "c": np.complex128}.get(dtypes.KINDS[dtype], dtype))


_DEPEND_ON_THE_FORMAT = {ops.bitcast, ops.sort_order}


def _widen(x: Value) -> Value:
    return ops.cast(x, _wide(x.dtype))


def _copy_wide(node: Node, copies: Copies) -> None:
    operands, attrs = [copies.get(x, x) for x in node.operands], node.attrs
    is_foreign = "types" in attrs
    if is_foreign or node.op in _DEPEND_ON_THE_FORMAT:
        operands = [ops.cast(x, old.dtype) for x, old in zip(operands, node.operands, strict=True)]
    else:
        operands = list(map(_widen, operands))
        attrs = {key: _wide(x) if key == "dtype" else x for key, x in attrs.items()}
    regions = (
        node.regions
        if is_foreign
        else [_widened(r, current().nested(), copies) for r in node.regions]
    )
    results = node.op.emit(*operands, regions=tuple(regions), **attrs)
    copies.update(zip(node.results, map(_widen, results), strict=True))


def _widened(region: Region, builder: Builder, copies: Copies) -> Region:
    types = [Tensor(x.shape, _wide(x.dtype)) for x in region.parameters]
    return builder.build(types, lambda *xs: [*map(_widen, replay(region, xs, copies, _copy_wide))])


def in_double_precision(region: Region) -> Region:
    return _widened(region, Builder(), {})
