"""From a module in any of its forms to a region."""

from __future__ import annotations

import codecs
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lowering.passes.optimiser import Optimiser
from lowering.reading.reader import read
from lowering.reading.sandbox import parse_safely
from lowering.runtime.cache import Table
from lowering.xla import exported
from lowering.xla.parsing import BYTECODE, parse
from lowering.xla.syntax import Module
from tracer import ops
from tracer.base import dtypes
from tracer.base.errors import ModuleError
from tracer.base.settings import current_settings
from tracer.base.source import Source
from tracer.ir import Region, Value, replay

MOST_BYTES = 2**31
UNNAMED = "<module>"

_parsed: Table[Module] = Table(32)
_regions: Table[Region] = Table(32)


def _require_size(size: int, name: str) -> None:
    if size > MOST_BYTES:
        cause = f"the module's size is over the limit of {MOST_BYTES:,} bytes."
        raise ModuleError.at_line(cause, "Pass its weights as arguments.", Source(name, 0))


def _file_contents(path: Path) -> bytes:
    try:
        _require_size(path.stat().st_size, str(path))
        with path.open("rb") as file:
            return file.read(MOST_BYTES + 1 if not path.is_file() else -1)
    except OSError as error:
        raise ModuleError.at_line(f"cannot read `{path}`: {error.strerror}.", "") from error


def _normalised(data: str | bytes, name: str) -> str | bytes:
    """Text with plain line ends, or bytecode."""
    _require_size(len(data), name)
    if isinstance(data, bytes):
        if data.startswith(BYTECODE):
            return data
        if BYTECODE in data:
            cause = "this holds bytecode but is none, as from `jax.export.Exported.serialize`."
            raise ModuleError.at_line(
                cause, "Pass what `jax.export.deserialize` makes of it.", Source(name, 0)
            )
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        data = data.decode("utf-16" if is_wide else "utf-8", errors="replace")
    return data.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def region_of(data: str | bytes, function: str, name: str, *, is_trusted: bool = False) -> Region:
    """Parse and read `function`, with caching. Its ops get the settings that are in force."""
    encoded = data.encode(errors="replace") if isinstance(data, str) else data
    key = hashlib.blake2b(encoded).digest(), function, name
    if (region := _regions.get((key, current_settings()))) is None:
        if (module := _parsed.get(key)) is None:
            module = (parse if is_trusted else parse_safely)(data, function, name)
            _parsed.put(key, module)
        region = read(module)
        _regions.put((key, current_settings()), region)
    return region


def _with_all_arguments(region: Region, module: Any) -> Region:
    """Restore the exported signature: JAX drops unused arguments, and may add a platform index."""
    types, kept, platform = exported.signature(module)

    def body(*arguments: Value) -> Sequence[Value]:
        choice = [] if platform is None else [ops.constant(platform, dtypes.int32)]
        return replay(region, [*choice, *(arguments[i] for i in kept)])

    if (cached := _regions.get((region, *types, kept))) is None:
        cached = Optimiser().build(types, body)
        _regions.put((region, *types, kept), cached)
    return cached


def load(module: Any, function: str = "main", name: str = UNNAMED) -> Region:
    if exported.is_exported(module):
        region = region_of(module.mlir_module_serialized, function, name)
        return _with_all_arguments(region, module) if function == "main" else region
    if isinstance(module, os.PathLike):
        name, module = os.fsdecode(module), _file_contents(Path(module))
    if not isinstance(module, (str, bytes, bytearray, memoryview)):
        raise ModuleError.at_line(
            f"a `{type(module).__name__}` is not a module.",
            "Pass StableHLO text, bytecode, a portable artifact, a `pathlib.Path` to one of "
            "these, or a `jax.export.Exported`.",
        )
    if isinstance(module, str) and "{" not in module and os.path.isfile(module):
        cause = "a string is read as the module's text, not as the name of a file."
        raise ModuleError.at_line(cause, f"Pass `pathlib.Path({module!r})`.")
    data = module if isinstance(module, str) else bytes(module)
    return region_of(_normalised(data, name), function.removeprefix("@"), name)
