"""An op that StableHLO cannot express, as a call of its own NumPy evaluation."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from lowering import xla
from lowering.writing.spelling.registry import Verbatim, raw
from tracer import ops
from tracer.base.dtypes import NDArray
from tracer.ir import Op, Tensor, Value, evaluate_op, outside_builders


class CallbackTarget:
    """An attribute that the writer fills in, since it depends on the platform."""


@functools.cache
def _callback(op: Op, types: tuple[Tensor, ...], *attrs: tuple[str, Hashable]) -> int:
    def call(*operands: NDArray) -> list[NDArray]:
        with outside_builders():
            results = evaluate_op(op, operands, dict(attrs), types)
        return [np.asarray(y, order="C") for y in results]

    return xla.new_callback(call)


def _row_major(types: Sequence[Tensor]) -> Verbatim:
    orders = ([*reversed(range(len(type.shape)))] for type in types)
    layouts = (f"dense<{order or ''}> : tensor<{len(order)}xindex>" for order in orders)
    return Verbatim(f"[{', '.join(layouts)}]")


def on_the_host(op: Op, *operands: Value, **attrs: Any) -> Sequence[Value]:
    types = tuple(op.result_types(operands, attrs, ()))
    inputs = [ops.integer(_callback(op, types, *attrs.items())), *operands]
    return raw(
        "stablehlo.custom_call",
        inputs,
        types,
        call_target_name=CallbackTarget(),
        api_version=Verbatim("4 : i32"),
        backend_config=Verbatim(xla.CALLBACK_CONFIG),
        has_side_effect=op is ops.host_call,
        operand_layouts=_row_major([x.type for x in inputs]),
        result_layouts=_row_major(types),
    )
