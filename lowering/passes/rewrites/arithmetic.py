"""Identities of elementwise arithmetic."""

from __future__ import annotations

import numpy as np

from lowering.passes.rewrites.registry import is_all, rewrite
from tracer import ops
from tracer.base.dtypes import DType
from tracer.ir import Node, Op, Region, Trait, Value

_LONGEST_PRODUCT = 8


@rewrite(Trait.ELEMENTWISE)
def compute_before_broadcasting(op: Op, *operands: Value, **attrs: object) -> Value | None:
    """Compute before broadcasting, if all operands are broadcast along the same axes."""
    small: dict[Value, Value] = {}
    layouts = set()
    for x in operands:
        match x.producer:
            case Node(ops.broadcast_in_dim, [source], {"broadcast_dimensions": axes}):
                small[x] = source
                layouts.add((source.shape, axes))
            case _:
                return None
    layouts.discard(((), ()))
    if len(layouts) > 1:
        return None
    shape, axes = layouts.pop() if layouts else ((), ())
    result = op(*(ops.broadcast_to(small[x], shape) for x in operands), **attrs)
    return ops.broadcast_in_dim(result, shape=operands[0].shape, broadcast_dimensions=axes)


@rewrite(ops.add)
def add_zero(a: Value, b: Value) -> Value | None:
    return a if is_all(b, 0) else b if is_all(a, 0) else None


@rewrite(ops.add)
def add_negated(a: Value, b: Value) -> Value | None:
    match a.producer, b.producer:
        case _, Node(ops.negate, [negated]):
            return a - negated
        case Node(ops.negate, [negated]), _:
            return b - negated
    return None


@rewrite(ops.subtract)
def subtract_zero(a: Value, b: Value) -> Value | None:
    return a if is_all(b, 0) else None


@rewrite(ops.multiply)
def multiply_by_one(a: Value, b: Value) -> Value | None:
    return a if is_all(b, 1) else b if is_all(a, 1) else None


@rewrite(ops.divide)
def divide_by_one(a: Value, b: Value) -> Value | None:
    return a if is_all(b, 1) else None


@rewrite(ops.bit_and)
def and_true(a: Value, b: Value) -> Value | None:
    return None if a.kind != "b" else a if is_all(b, True) else b if is_all(a, True) else None


@rewrite(ops.stop_gradient)
def stop_twice(x: Value) -> Value | None:
    return x if x.producer and x.producer.op is ops.stop_gradient else None


@rewrite(ops.negate)
def negate_twice(x: Value) -> Value | None:
    match x.producer:
        case Node(ops.negate, [inner]):
            return inner
    return None


@rewrite(ops.power)
def small_whole_power(base: Value, exponent: Value) -> Value | None:
    element = ops.uniform_element(exponent)
    if element is None or element not in range(_LONGEST_PRODUCT + 1):
        return None
    count = int(element.real)
    if count < 2:
        return base if count else ops.full_like(base, 1)
    half = base ** (count // 2)
    return half * half * base if count % 2 else half * half


@rewrite(ops.power)
def power_of_a_half(base: Value, exponent: Value) -> Value | None:
    return ops.sqrt(base) if is_all(exponent, 0.5) else None


def _is_finite_and_nonzero(factor: Value) -> bool:
    """Whether `factor` is a finite, nonzero constant, for which strong zeros change nothing."""
    element = ops.uniform_element(factor)
    return element is not None and bool(np.isfinite(element) and element != 0)


@rewrite(ops.strong_multiply)
def unguarded_product(a: Value, b: Value) -> Value | None:
    if is_all(a, 0) or is_all(b, 0):
        return ops.zeros_like(a)
    return a * b if _is_finite_and_nonzero(a) or _is_finite_and_nonzero(b) else None


@rewrite(ops.strong_divide)
def unguarded_quotient(a: Value, b: Value) -> Value | None:
    if is_all(a, 0):
        return a
    is_plain = _is_finite_and_nonzero(b) or (a.kind == "f" and _is_finite_and_nonzero(a))
    return a / b if is_plain else None


@rewrite(ops.select)
def decided_choice(condition: Value, if_true: Value, if_false: Value) -> Value | None:
    if if_true is if_false or is_all(condition, True):
        return if_true
    return if_false if is_all(condition, False) else None


@rewrite(ops.convert)
def widen_and_narrow(x: Value, *, dtype: DType) -> Value | None:
    match x.producer:
        case Node(ops.convert, [source]) if source.dtype == dtype and source.kind == x.kind:
            return source if x.dtype.itemsize > dtype.itemsize else None
    return x if x.dtype == dtype else None


@rewrite(ops.real)
def real_of_parts(z: Value) -> Value | None:
    return z.producer.operands[0] if z.producer and z.producer.op is ops.make_complex else None


@rewrite(ops.imag)
def imag_of_parts(z: Value) -> Value | None:
    return z.producer.operands[1] if z.producer and z.producer.op is ops.make_complex else None


@rewrite(ops.make_complex)
def rejoin_parts(real: Value, imaginary: Value) -> Value | None:
    match real.producer, imaginary.producer:
        case Node(ops.real, [z]), Node(ops.imag, [same]) if z is same:
            return z
    return None


@rewrite(ops.check)
def check_that_cannot_fail(failed: Value, culprit: Value, **_: object) -> tuple[()] | None:
    return () if is_all(failed, False) else None


def _is_sum_of_squares(x: Value, depth: int = 6) -> bool:
    match x.producer:
        case Node(ops.multiply, [a, b]) if a is b:
            return x.kind == "f"
        case Node(ops.add | ops.reduce_sum | ops.reshape, terms) if depth:
            return all(_is_sum_of_squares(term, depth - 1) for term in terms)
        case Node(ops.divide, [total, count]) if depth:
            divisor = ops.uniform_element(count)
            return (
                divisor is not None and _is_sum_of_squares(total, depth - 1) and bool(divisor > 0)
            )
    return False


@rewrite(ops.multiply)
def square_of_a_length(a: Value, b: Value) -> Value | None:
    """Simplify `abs(r) ** 2` and `norm(r) ** 2`: the inner kink would hide their curvature at 0."""
    match a.producer if a is b else None:
        case Node(ops.absolute, [x]):
            return x * x
        case Node(ops.hypot, [x, y]):
            return x * x + y * y
        case Node(ops.sqrt, [total]) if _is_sum_of_squares(total):
            return total
        case Node(ops.multiply, [Value(producer=Node(ops.sqrt, [total])), scale]):
            if _is_sum_of_squares(total):  # as in a norm that guards against overflow
                return total * scale * scale
    return None


def derivative_depends_on_constants(region: Region) -> bool:
    """Whether `square_of_a_length` could change a derivative, as it does for `norm(r) ** p`.

    Whether it applies depends on the values of constants. With strong zeros, only second and
    higher derivatives can tell.
    """
    for node in (node for node in region.walk() if node.op.has(Trait.DERIVATIVE)):
        _, *inside = node.walk()
        is_nested = any(inner.op.has(Trait.DERIVATIVE) for inner in inside)
        for kink in filter(_may_be_a_length, inside):
            if is_nested or not kink.origin.settings.config.strong_zero:
                return True
    return False


def _may_be_a_length(node: Node) -> bool:
    if node.op is ops.power:
        return ops.uniform_element(node.operands[1]) == 0.5
    return node.op in (ops.absolute, ops.hypot, ops.sqrt)
