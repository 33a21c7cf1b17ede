"""The functions of SciPy's Cython interfaces that kernels call. The C library has the others."""

from __future__ import annotations

import ctypes
import functools
import importlib

from tracer import ops
from tracer.base import dtypes

GEMM = {
    dtypes.float32: "scipy.linalg.cython_blas.sgemm",
    dtypes.float64: "scipy.linalg.cython_blas.dgemm",
    dtypes.complex64: "scipy.linalg.cython_blas.cgemm",
    dtypes.complex128: "scipy.linalg.cython_blas.zgemm",
}
SPECIAL_FUNCTIONS = {
    ops.digamma: "scipy.special.cython_special.__pyx_fuse_1psi",
    ops.erf_inv: "scipy.special.cython_special.__pyx_fuse_0erfinv",
    ops.bessel_i0e: "scipy.special.cython_special.i0e",
    ops.bessel_i1e: "scipy.special.cython_special.i1e",
}
SYMBOLS = (*GEMM.values(), *SPECIAL_FUNCTIONS.values())

_SIGNATURES = {"linalg": b"void (char *, char *, int *, ", "special": b"double (double, int "}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def address_of(symbol: str) -> int | None:
    """None if SciPy lacks it or declares it otherwise, as a build with 64-bit indices does."""
    module, _, name = symbol.rpartition(".")
    capsule = importlib.import_module(module).__pyx_capi__.get(name)
    if capsule is None or not _name_of(capsule).startswith(_SIGNATURES[module.split(".")[1]]):
        return None
    return int(_pointer_of(capsule, _name_of(capsule)))
