"""XLA's foreign function interface: the layout of its C structures, and registering a handler."""

from __future__ import annotations

import ctypes
import functools
import pathlib
import re
import sys

import jax

_KNOWN_VERSIONS = [(0, 3), (0, 4), (0, 5), (0, 6)]


class Offset:
    """In bytes, in `xla/ffi/api/c_api.h` of each known version."""

    FRAME_EXTENSION, FRAME_API, FRAME_CONTEXT, FRAME_OPERANDS, FRAME_RESULTS = 8, 16, 24, 72, 112
    BUFFER_DATA = 24
    EXTENSION_TYPE, EXTENSION_METADATA = 8, 24
    METADATA_VERSION = 8
    API_DESTROY_ERROR, API_SCHEDULE, API_COUNT_THREADS = 64, 136, 144


METADATA_EXTENSION = 1


@functools.cache
def version() -> tuple[int, int] | None:
    """None unless we know its layout, since a wrong offset would crash the process."""
    header = pathlib.Path(jax.ffi.include_dir(), "xla", "ffi", "api", "c_api.h")
    if sys.maxsize < 2**32 or not header.is_file():
        return None
    numbers = re.findall(rb"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", header.read_bytes())
    return next((known for known in _KNOWN_VERSIONS if known == tuple(map(int, numbers))), None)


def register(name: str, handler: int) -> None:
    """For the rest of the process, so the code at that address must never be freed."""
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(handler)), platform="cpu")
