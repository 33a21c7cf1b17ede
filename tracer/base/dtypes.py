"""The element types that the IR can hold."""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from tracer.base.errors import TracingTypeError

DType: TypeAlias = np.dtype[Any]
NDArray: TypeAlias = np.ndarray[Any, Any]

# Sets of kinds, in NumPy's letters.
BOOL = "b"
INTEGER = "iu"
FLOAT = "f"
COMPLEX = "c"
BITS = BOOL + INTEGER
INEXACT = FLOAT + COMPLEX
REAL = INTEGER + FLOAT
NUMBER = REAL + COMPLEX
ANY = BOOL + NUMBER

bool_: DType = np.dtype(np.bool_)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float8_e4m3fn: DType = np.dtype(ml_dtypes.float8_e4m3fn)
float8_e5m2: DType = np.dtype(ml_dtypes.float8_e5m2)
float16: DType = np.dtype(np.float16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)

# NumPy itself does not know that the types of `ml_dtypes` are floats.
_CODES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
KINDS: dict[DType, str] = {np.dtype(code): code[0] for code in _CODES}
KINDS.update(dict.fromkeys([bfloat16, float8_e4m3fn, float8_e5m2], FLOAT))


def is_inexact(dtype: DType) -> bool:
    return KINDS[dtype] in INEXACT


def real_part(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if KINDS[dtype] == COMPLEX else dtype


def with_imaginary_part(dtype: DType) -> DType:
    return np.promote_types(dtype, np.complex64)


def at_least_single(dtype: DType) -> DType:
    """The type in which NumPy does the arithmetic of `dtype`."""
    return float32 if KINDS[dtype] == FLOAT and dtype.itemsize < 4 else dtype


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def supported(dtype_like: Any) -> DType:
    """`dtype_like` in native byte order, or an error if XLA has no such type."""
    dtype = native(np.dtype(dtype_like))
    if dtype not in KINDS:
        raise TracingTypeError.at_line(
            f"arrays of dtype {dtype} cannot be traced.",
            "Convert to a boolean, integer, float or complex dtype of at most double precision, "
            "as in `x.astype(float)`.",
        )
    return dtype


def _in_mlir(dtype: DType) -> str:
    bits = 8 * dtype.itemsize
    by_kind = {"b": "i1", "i": f"i{bits}", "u": f"ui{bits}", "f": f"f{bits}"}
    return by_kind.get(KINDS[dtype], f"complex<f{bits // 2}>")


MLIR_NAMES = {dtype: _in_mlir(dtype) for dtype in KINDS}
MLIR_NAMES |= {bfloat16: "bf16", float8_e4m3fn: "f8E4M3FN", float8_e5m2: "f8E5M2"}
