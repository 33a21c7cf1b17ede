"""Files in a folder that only this user can write to, since we run what they hold."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
import stat
from collections.abc import Iterator
from typing import NoReturn

from tracer.base.errors import ConfigurationError


def _refuse(path: str, cause: str, way_out: str) -> NoReturn:
    raise ConfigurationError.at_line(f"the cache_dir `{path}` {cause}.", way_out)


def _is_ours(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid()


def _is_open_to_others(status: os.stat_result) -> bool:
    return bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _require_private(path: str, status: os.stat_result) -> None:
    another = "Name a folder that does not exist yet, and it is made private."
    danger = "who could run code in this process"
    if not stat.S_ISDIR(status.st_mode):
        _refuse(path, "is not a folder", another)
    if not _is_ours(status):
        _refuse(path, f"belongs to another user, {danger}", another)
    if _is_open_to_others(status):
        chmod = f"Or run `chmod 700 {shlex.quote(path)}`."
        _refuse(path, f"is writable by its group or by others, {danger}", f"{another} {chmod}")


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    """The folder's descriptor. By its path, it could be swapped for another after the check."""
    if os.name != "posix":
        _refuse(path, "cannot be checked for privacy on this system", "Use JAX's own cache.")
    with contextlib.suppress(FileExistsError):
        os.makedirs(path, mode=0o700)
    _require_private(path, os.stat(path))  # one that we may not even open is refused too
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _require_private(path, os.fstat(folder))
        yield folder
    finally:
        os.close(folder)


def _open_in(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW, 0o600, dir_fd=folder)


def read(path: str, name: str) -> bytes:
    with (
        _opened(path) as folder,
        open(name, "rb", opener=functools.partial(_open_in, folder)) as file,
    ):
        status = os.fstat(file.fileno())
        if not _is_ours(status) or _is_open_to_others(status):  # from before a `chmod`, say
            raise PermissionError(f"another user may have written {name}")
        return file.read()


def write(path: str, name: str, contents: bytes) -> None:
    """Readers see all of it or none, however many processes write it at once."""
    draft = f"{os.urandom(16).hex()}.tmp"
    with _opened(path) as folder:
        try:
            with open(draft, "xb", opener=functools.partial(_open_in, folder)) as file:
                file.write(contents)
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)
