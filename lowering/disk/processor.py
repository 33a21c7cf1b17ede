"""What machine code assumes of the CPU. Unlike machines may share a home folder."""

from __future__ import annotations

import functools
import importlib
import os
from typing import NamedTuple

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class Processor(NamedTuple):
    triple: str
    name: str
    features: str


@functools.cache
def processor() -> Processor:
    llvm = importlib.import_module("llvmlite.binding")  # slow, so not before use
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
