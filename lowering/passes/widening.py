"""The same program in double precision, in which finite differences mean something."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracer import ops
from tracer.base import dtypes
from tracer.base.dtypes import DType
from tracer.ir import (
    Builder,
    Node,
    Pass,
    Region,
    Tensor,
    Value,
    checked,
    current,
)


def _wide(dtype: DType) -> DType:
    return np.dtype({"f": np.float64, "c": np.complex128}.get(dtypes.KINDS[dtype], dtype))


_DEPEND_ON_THE_FORMAT = {ops.bitcast, ops.sort_order}


def _widen(x: Value) -> Value:
    return ops.cast(x, _wide(x.dtype))


def _wide_types(region: Region) -> list[Tensor]:
    return [Tensor(x.shape, _wide(x.dtype)) for x in region.parameters]


class _Widen(Pass):
    def visit(self, node: Node) -> Sequence[Value]:
        operands, attrs, regions = self.copies_of(node.operands), node.attrs, node.regions
        is_foreign = "types" in attrs
        if is_foreign or node.op in _DEPEND_ON_THE_FORMAT:
            operands = [
                ops.cast(x, old.dtype) for x, old in zip(operands, node.operands, strict=True)
            ]
        else:
            operands = list(map(_widen, operands))
            attrs = {key: _wide(x) if key == "dtype" else x for key, x in attrs.items()}
        if not is_foreign:
            regions = tuple(self.widened(region, current().nested()) for region in regions)
        return list(map(_widen, node.op.emit(*operands, regions=regions, **attrs)))

    def widened(self, region: Region, builder: Builder) -> Region:
        return builder.build(
            _wide_types(region), lambda *xs: [*map(_widen, self.inline(region, xs))]
        )


def in_double_precision(region: Region) -> Region:
    return checked("widening", _Widen().widened(region, Builder()))
