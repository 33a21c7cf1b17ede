"""Functions whose code shows that they depend only on their arguments, and change nothing else."""

from __future__ import annotations

import builtins
import dis
import functools
import math
import re
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tracer.control.syntax.sources import as_written
from tracer.frontend.builtin_functions import traced_form
from tracer.frontend.wrappers import intercepted, is_intercepted, original

_BUILTINS = abs, enumerate, len, list, max, min, range, reversed, sum, tuple, zip
_ATTRIBUTES = {"T", "append", "copy", "dot", "dtype", "ndim", "shape", "size", "sum"}
_READS = {"LOAD_ATTR", "LOAD_METHOD"}
_FORBIDDEN = re.compile("_ATTR$|GLOBAL|IMPORT|IS_OP|WITH|SPECIAL|EXC_|BUILD_CLASS")
"""Parts of the names of instructions, but for the reads that are checked one by one."""


def _is_unsafe(name: str, argument: Any, code: CodeType) -> bool:
    if name in _READS:
        return argument not in _ATTRIBUTES
    writes_outer_cell = name in ("STORE_DEREF", "DELETE_DEREF") and argument in code.co_freevars
    return writes_outer_cell or bool(_FORBIDDEN.search(name))


@functools.lru_cache(maxsize=256)
def _paths(code: CodeType) -> list[tuple[str, ...]] | None:
    """Each global that it reads, with the attributes that follow at once, as in `np.linalg.det`."""
    paths: list[tuple[str, ...]] = []
    is_in_a_path = False
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        if name == "LOAD_GLOBAL":
            paths.append((argument,))
        elif name in _READS and is_in_a_path and not instruction.is_jump_target:
            paths[-1] += (argument,)
            continue
        elif _is_unsafe(name, argument, code):
            return None
        is_in_a_path = name == "LOAD_GLOBAL"
    for inner in (x for x in code.co_consts if isinstance(x, CodeType)):
        if (more := _paths(inner)) is None:
            return None
        paths += more
    return list(dict.fromkeys(paths))


def _outer_values(function: FunctionType) -> Iterator[Any]:
    """All that it can get from outside. `NotImplemented` stands for what cannot be told."""
    paths = _paths(function.__code__)
    if paths is None:
        yield NotImplemented
    for name, *attributes in paths or ():
        x = function.__globals__.get(name, vars(builtins).get(name, NotImplemented))
        for attribute in attributes:
            is_known = isinstance(x, ModuleType) and x in (np, np.linalg, math)
            x = vars(x).get(attribute, NotImplemented) if is_known else NotImplemented
        yield x
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            yield NotImplemented
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())


def _is_fixed(x: Any) -> bool:
    if x is None or type(x) in (bool, int, float, complex):
        return True
    is_builtin = any(x is f or x is traced_form(f) for f in _BUILTINS)
    return is_builtin or (callable(x) and is_intercepted(intercepted(original(x))))


def dependencies(function: FunctionType) -> list[Any] | None:
    """The immutable things that it and its callees use now. None if they may use anything else."""
    found: list[Any] = []
    pending, seen = [function], {function}
    while pending:
        for x in _outer_values(as_written(pending.pop())):
            found.append(x)
            if _is_fixed(x):
                continue
            if type(x) is not FunctionType:
                return None
            pending += {x} - seen
            seen.add(x)
    return found
