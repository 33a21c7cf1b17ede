"""An entry is a file named by the hash of its key. It is gzipped, for the sake of the checksum."""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import zlib
from collections.abc import Callable
from typing import TypeVar

from lowering.disk import folder
from tracer.base.errors import warn_of_slow_path
from tracer.base.settings import cache_dir
from tracer.base.source import user_line

T = TypeVar("T")


def _read(path: str, name: str) -> bytes:
    """Empty if the entry is missing or damaged."""
    try:
        return gzip.decompress(folder.read(path, name))
    except (OSError, EOFError, zlib.error):
        return b""


def cached(
    make: Callable[[], T],
    *,
    key: object,
    suffix: str,
    dump: Callable[[T], bytes],
    load: Callable[[bytes], T],
) -> T:
    """What `make` gives, from the `cache_dir` in force if that has it.

    The `repr` of the key holds all that the result depends on.
    """
    if (path := cache_dir()) is None:
        return make()
    name = f"{hashlib.sha256(repr(key).encode()).hexdigest()}{suffix}.gz"
    if stored := _read(path, name):
        with contextlib.suppress(Exception):  # such as a pickle from another NumPy
            return load(stored)
    made = make()
    try:
        folder.write(path, name, gzip.compress(dump(made), compresslevel=1))
    except Exception as error:  # a full disk, or an executable that XLA cannot serialise
        reason = getattr(error, "strerror", None) or error  # without the draft's random name
        message = f"compiled code cannot be stored in the cache_dir `{path}`: {reason}."
        warn_of_slow_path(f"{message} The next process will compile it again.", user_line())
    return made
