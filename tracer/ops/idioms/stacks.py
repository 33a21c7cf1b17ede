"""Arrays that a loop fills or reads one item at a time."""

from __future__ import annotations

from tracer.ir import Value
from tracer.ops.constants import full, integer
from tracer.ops.idioms.arranging import reshaped
from tracer.ops.indexing import dynamic_slice, dynamic_update_slice


def new_stack(like: Value, length: int) -> Value:
    return full((length, *like.shape), 0, like.dtype)


def with_item(stack: Value, at: Value, item: Value) -> Value:
    row = reshaped(item, (1, *item.shape))
    return dynamic_update_slice(stack, row, at, *[integer(0)] * item.ndim)


def item_of(stack: Value, at: Value) -> Value:
    shape = stack.shape[1:]
    row = dynamic_slice(stack, at, *[integer(0)] * len(shape), slice_sizes=(1, *shape))
    return reshaped(row, shape)
