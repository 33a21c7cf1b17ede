"""How precisely a matrix product or a convolution is computed."""

import enum
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from tracer.base.dtypes import (
    KINDS,
    MLIR_NAMES,
    DType,
    bfloat16,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
)

TF32 = "tf32"
"""Not a dtype: 8 bits of exponent and 10 of mantissa, stored as float32."""
_F8 = (float8_e4m3fn, float8_e5m2)


class _Option(enum.Enum):
    __hash__ = object.__hash__  # each op's settings are hashed, and an enum's own hash is slow


class PrecisionConfig(_Option):
    """On recent GPUs only HIGHEST multiplies float32 in float32; the others use TF32."""

    DEFAULT = "DEFAULT"
    HIGH = "HIGH"
    HIGHEST = "HIGHEST"


def _precision_type(given: Any) -> DType | str:
    by_name: dict[str, DType | str] = {name.lower(): dtype for dtype, name in MLIR_NAMES.items()}
    named = {**by_name, TF32: TF32}.get(given.lower(), given) if isinstance(given, str) else given
    if named is TF32:
        return TF32
    if named is None or KINDS.get(np.dtype(named)) != "f":
        raise ValueError(f"a dot algorithm takes float dtypes or 'tf32', not {given!r}")
    return np.dtype(named)


@dataclass(frozen=True)
class DotGeneralAlgorithm:
    """The types to which a product rounds its operands, and in which it sums.

    A type is a float dtype or "tf32". XLA takes only the combinations that the presets have.
    """

    lhs_type: Any
    rhs_type: Any
    accumulation_type: Any
    _: KW_ONLY
    lhs_component_count: int = 1
    rhs_component_count: int = 1
    num_primitive_operations: int = 1
    allow_imprecise_accumulation: bool = False

    def __post_init__(self) -> None:
        for name in ("lhs_type", "rhs_type", "accumulation_type"):
            object.__setattr__(self, name, _precision_type(getattr(self, name)))
        for name in ("lhs_component_count", "rhs_component_count", "num_primitive_operations"):
            if type(count := getattr(self, name)) is not int or count < 1:
                raise ValueError(f"{name} must be a positive integer, not {count!r}")

    def swapped(self) -> Self:
        return replace(self, lhs_type=self.rhs_type, rhs_type=self.lhs_type)


@dataclass(frozen=True)
class _Recipe:
    rounding: DType | str | None
    """The type that operands are rounded to; None to keep each operand's own 8-bit type."""
    accumulation: DType
    stored: tuple[DType, ...]
    """The operand types that XLA takes. Any other is cast to the last."""
    operations: int = 1
    is_imprecise: bool = False


class DotGeneralAlgorithmPreset(_Option):
    """Named as `LHS_RHS_ACCUMULATION`. `Xn` splits the operands and sums n partial products."""

    DEFAULT = enum.auto()
    ANY_F8_ANY_F8_F32 = enum.auto()
    ANY_F8_ANY_F8_F32_FAST_ACCUM = enum.auto()
    ANY_F8_ANY_F8_ANY = enum.auto()
    ANY_F8_ANY_F8_ANY_FAST_ACCUM = enum.auto()
    F16_F16_F16 = enum.auto()
    F16_F16_F32 = enum.auto()
    BF16_BF16_BF16 = enum.auto()
    BF16_BF16_F32 = enum.auto()
    BF16_BF16_F32_X3 = enum.auto()
    BF16_BF16_F32_X6 = enum.auto()
    BF16_BF16_F32_X9 = enum.auto()
    TF32_TF32_F32 = enum.auto()
    TF32_TF32_F32_X3 = enum.auto()
    F32_F32_F32 = enum.auto()
    F64_F64_F64 = enum.auto()

    def supported_lhs_eltype(self) -> tuple[DType, ...] | None:
        """The dtypes that the product takes without a cast; None for any."""
        return _RECIPES[self.name].stored if self.name in _RECIPES else None

    def supported_rhs_eltype(self) -> tuple[DType, ...] | None:
        return self.supported_lhs_eltype()

    def accumulation_eltype(self) -> DType | None:
        return _RECIPES[self.name].accumulation if self.name in _RECIPES else None

    def supported_output_eltype(self, lhs: Any, rhs: Any) -> tuple[DType, ...] | None:
        """The dtypes that XLA can give for operands of these dtypes; None for any."""
        if (recipe := _RECIPES.get(self.name)) is None:
            return None
        if recipe.rounding is None:
            return (float32, bfloat16, float16, *_F8)
        are_rounded = np.dtype(lhs) == np.dtype(rhs) == recipe.stored[0]
        return tuple(dict.fromkeys([recipe.accumulation, *recipe.stored[:are_rounded]]))


_RECIPES = {
    "ANY_F8_ANY_F8_F32": _Recipe(None, float32, _F8),
    "ANY_F8_ANY_F8_F32_FAST_ACCUM": _Recipe(None, float32, _F8, is_imprecise=True),
    "ANY_F8_ANY_F8_ANY": _Recipe(None, float32, _F8),
    "ANY_F8_ANY_F8_ANY_FAST_ACCUM": _Recipe(None, float32, _F8, is_imprecise=True),
    "F16_F16_F16": _Recipe(float16, float16, (float16,)),
    "F16_F16_F32": _Recipe(float16, float32, (float16,)),
    "BF16_BF16_BF16": _Recipe(bfloat16, bfloat16, (bfloat16, float32)),
    "BF16_BF16_F32": _Recipe(bfloat16, float32, (bfloat16, float32)),
    "BF16_BF16_F32_X3": _Recipe(bfloat16, float32, (float32,), 3),
    "BF16_BF16_F32_X6": _Recipe(bfloat16, float32, (float32,), 6),
    "BF16_BF16_F32_X9": _Recipe(bfloat16, float32, (float32,), 9),
    "TF32_TF32_F32": _Recipe(TF32, float32, (float32,)),
    "TF32_TF32_F32_X3": _Recipe(TF32, float32, (float32,), 3),
    "F32_F32_F32": _Recipe(float32, float32, (float32,)),
    "F64_F64_F64": _Recipe(float64, float64, (float64,)),
}

Algorithm = DotGeneralAlgorithm | DotGeneralAlgorithmPreset | None


def _spelled_out(recipe: _Recipe, lhs: Any, rhs: Any) -> DotGeneralAlgorithm:
    return DotGeneralAlgorithm(
        lhs if recipe.rounding is None else recipe.rounding,
        rhs if recipe.rounding is None else recipe.rounding,
        recipe.accumulation,
        num_primitive_operations=recipe.operations,
        allow_imprecise_accumulation=recipe.is_imprecise,
    )


_KNOWN = {_spelled_out(r, lhs, rhs): r for r in _RECIPES.values() for lhs in _F8 for rhs in _F8}


def is_known(algorithm: DotGeneralAlgorithm) -> bool:
    return algorithm in _KNOWN


def is_default(algorithm: Algorithm) -> bool:
    return algorithm is None or algorithm is DotGeneralAlgorithmPreset.DEFAULT


def resolved(algorithm: Algorithm, lhs: DType, rhs: DType) -> DotGeneralAlgorithm | None:
    """What `algorithm` means for operands of these dtypes; None if it cannot take them."""
    if algorithm is None or isinstance(algorithm, DotGeneralAlgorithm):
        return algorithm
    recipe = _RECIPES[algorithm.name]
    return (
        _spelled_out(recipe, lhs, rhs)
        if recipe.rounding is not None or {lhs, rhs} <= {*_F8}
        else None
    )


def stored_types(algorithm: DotGeneralAlgorithm, dtype: DType) -> tuple[DType, DType]:
    """The dtypes to which operands of `dtype` must be cast for XLA to run `algorithm`."""
    recipe = _KNOWN[algorithm]
    if recipe.rounding is None:
        return algorithm.lhs_type, algorithm.rhs_type
    stored = dtype if dtype in recipe.stored else recipe.stored[-1]
    return stored, stored
