"""Ops that a platform lacks or ignores: emulated where we can, and refused where we cannot."""

from __future__ import annotations

from typing import Any, ClassVar

from tracer import ops
from tracer.base.errors import CompileError
from tracer.base.precision import DotGeneralAlgorithm
from tracer.ir import Peephole, Value, current


def _require_fallback(x: Value, *, is_fallback: bool, **_: Any) -> None:
    if not is_fallback:
        raise CompileError.at_line(
            "XLA has no ApproxTopK for this platform, but only for a TPU.",
            "Leave `fallback_approx_top_k_lowering` on, for an exact top-k there.",
            current().origin.source,
        )


class RefuseApproxTopK(Peephole):
    rules: ClassVar = {ops.approx_top_k: _require_fallback}


def _emulated(
    lhs: Value, rhs: Value, *, algorithm: DotGeneralAlgorithm | None = None, **dims: Any
) -> Value | None:
    return ops.emulated_dot(lhs, rhs, algorithm=algorithm, **dims) if algorithm else None


def _emulated_if_nine(lhs: Value, rhs: Value, **attrs: Any) -> Value | None:
    is_nine = attrs.get("algorithm") and attrs["algorithm"].num_primitive_operations == 9
    return _emulated(lhs, rhs, **attrs) if is_nine else None


class EmulateDotAlgorithms(Peephole):
    """XLA ignores every algorithm on a CPU."""

    rules: ClassVar = {ops.dot_general: _emulated}


class EmulateNineProducts(Peephole):
    """On a GPU, XLA computes `BF16_BF16_F32_X9` in TF32."""

    rules: ClassVar = {ops.dot_general: _emulated_if_nine}
