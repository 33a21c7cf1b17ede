"""Tell that a large array is unchanged without reading it, by asking which pages were written.

Linux has kept that record since 6.7, for `userfaultfd`'s asynchronous write protection. The kernel
itself resolves the fault of a first write, so no code of ours runs, and system calls work as ever.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import platform
import struct
import threading
import weakref

import numpy as np

from tracer.base.dtypes import NDArray

PAGE = mmap.PAGESIZE
_WORDS_PER_SAMPLE = 2040
"""Just under 16 KiB. With a power of two, all would compete for the same lines of a cache."""

# From <linux/userfaultfd.h> and <linux/fs.h>.
_USERFAULTFD = {("Linux", "x86_64"): 323, ("Linux", "aarch64"): 282}
_USER_MODE_ONLY = 1
_API, _REGISTER, _UNREGISTER, _PROTECT = 0xC018AA3F, 0xC020AA00, 0x8010AA01, 0xC018AA06
_VERSION, _UNPOPULATED, _ASYNCHRONOUS, _MODE_REGISTER, _MODE_PROTECT = 0xAA, 1 << 13, 1 << 15, 2, 1
_SCAN, _ONLY_IF_PROTECTED, _WRITTEN, _PRESENT = 0xC0606610, 2, 2, 8


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _control(file: int, request: int, *words: int) -> int:
    argument = ctypes.create_string_buffer(struct.pack(f"{len(words)}Q", *words))
    return int(_libc().ioctl(file, ctypes.c_ulong(request), argument))


@functools.cache
def _files(process: int) -> tuple[int, int] | None:
    """That which protects pages, and that which reports on them. A child process needs its own."""
    if (number := _USERFAULTFD.get((platform.system(), platform.machine()))) is None:
        return None
    if (faults := _libc().syscall(number, os.O_CLOEXEC | _USER_MODE_ONLY)) < 0:
        return None
    if _control(faults, _API, _VERSION, _UNPOPULATED | _ASYNCHRONOUS, 0) == 0:
        with contextlib.suppress(OSError):
            return faults, os.open("/proc/self/pagemap", os.O_RDONLY)
    os.close(faults)
    return None


class Watch:
    """Whole pages that were write-protected when this was made."""

    def __init__(self, start: int, stop: int, faults: int, pagemap: int) -> None:
        self.start, self.stop, self._pagemap, self._process = start, stop, pagemap, os.getpid()
        self._found = (ctypes.c_uint64 * 3)()
        self._release = weakref.finalize(self, _release, self._process, faults, start, stop)
        self._release.atexit = False

    def end(self) -> None:
        self._release()

    def is_clean(self) -> bool:
        """A page that is missing counts as written, since `free` may have dropped it."""
        output = ctypes.addressof(self._found), 1, 1
        wanted = _PRESENT, 0, _WRITTEN | _PRESENT, _WRITTEN  # inverted, all of, any of, reported
        query = 96, _ONLY_IF_PROTECTED, self.start, self.stop, 0, *output, *wanted
        is_unwritten = self._process == os.getpid() and not _control(self._pagemap, _SCAN, *query)
        return is_unwritten and self._release.alive


def _release(process: int, faults: int, start: int, stop: int) -> None:
    if process == os.getpid():
        _control(faults, _UNREGISTER, start, stop - start)


_LOCK = threading.RLock()
_WATCHES: weakref.WeakSet[Watch] = weakref.WeakSet()


def can_watch() -> bool:
    return _files(os.getpid()) is not None


def watch(memory: NDArray) -> Watch | None:
    """For the whole pages of some bytes that only this process can write. None if it cannot be."""
    address = memory.ctypes.data
    start, stop = address + -address % PAGE, (address + memory.size) // PAGE * PAGE
    if (files := _files(os.getpid())) is None:
        return None
    with _LOCK:
        overlapping = [x for x in _WATCHES if x.start < stop and start < x.stop]
        for other in overlapping:
            if other.start <= start and stop <= other.stop and other.is_clean():
                return other
        for other in overlapping:  # protecting its pages again would erase its record
            other.end()
        memory[start - address :: PAGE].max()  # maps each page that was never touched
        new = Watch(start, stop, *files)
        if _control(files[0], _REGISTER, start, stop - start, _MODE_REGISTER, 0):
            return None
        if _control(files[0], _PROTECT, start, stop - start, _MODE_PROTECT):
            return None
        _WATCHES.add(new)
        return new


def unwatched_bytes(memory: NDArray) -> bytes:
    """Those outside its whole pages, and a sample: a network card's bulk writes leave no mark."""
    head = -memory.ctypes.data % PAGE
    tail = head + (memory.size - head) // PAGE * PAGE
    samples = memory[head:tail].view(np.uint64)[::_WORDS_PER_SAMPLE]
    return b"".join([part.tobytes() for part in (memory[:head], samples, memory[tail:])])
