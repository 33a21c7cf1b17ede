"""From a module in any of its forms to a region."""

from __future__ import annotations

import codecs
import hashlib
import os
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

from lowering.reading.exports import region_of_export
from lowering.reading.reader import read
from lowering.reading.sandbox import parse_safely, require_harmless_calls
from lowering.runtime.cache import Table
from lowering.xla import exported
from lowering.xla.parsing import BYTECODE, parse
from lowering.xla.syntax import Module, Polymorphic, Specialisation
from tracer.base.errors import ModuleError
from tracer.base.settings import current_settings
from tracer.base.source import Source
from tracer.ir import Region, Shape

MOST_BYTES = 2**31
UNNAMED = "<module>"

_parsed: Table[Module | Polymorphic] = Table(32)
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
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        data = data.decode("utf-16" if is_wide else "utf-8", errors="replace")
    return data.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _deserialised(data: bytes, name: str) -> Any:
    try:
        return exported.deserialised(data)
    except Exception as error:  # damaged bytes can give any
        cause = f"this holds bytecode, but is neither that nor a `jax.export.Exported`: {error}"
        way_out = "If it has trees of your own classes, register those and pass the `Exported`."
        raise ModuleError.at_line(cause[:700], way_out, Source(name, 0)) from None


def region_of(
    data: str | bytes,
    function: str,
    name: str,
    given: Specialisation | None = None,
    *,
    is_trusted: bool = False,
) -> Region:
    """Parse and read `function`, with caching. Its ops get the settings that are in force."""
    encoded = data.encode(errors="replace") if isinstance(data, str) else data
    key: Hashable = hashlib.blake2b(encoded).digest(), function, name

    def parsed(key: Hashable, given: Specialisation | None) -> Module | Polymorphic:
        if (found := _parsed.get(key)) is None:
            _parsed.put(
                key, found := (parse if is_trusted else parse_safely)(data, function, name, given)
            )
        return found

    if isinstance(module := parsed(key, None), Polymorphic):
        types = module.parameter_types
        if given is None or len(given.shapes) != len(types):
            cause = f"the module takes {len(types)} inputs with dynamic shapes: {', '.join(types)}."
            way_out = "Give the shape of each, as `shapes` or `--shapes`."
            raise ModuleError.at_line(cause, way_out, Source(name, 0))
        module = parsed(key := (key, given), given)
    assert isinstance(module, Module)
    if (region := _regions.get((key, current_settings()))) is None:
        region = read(module)
        if not is_trusted:
            require_harmless_calls(region)
        _regions.put((key, current_settings()), region)
    return region


def load(
    module: Any,
    function: str = "main",
    name: str = UNNAMED,
    *,
    shapes: Sequence[Shape] | None = None,
    order: int = 0,
) -> Region:
    """`shapes` are those of all the inputs, for a module whose own are dynamic.

    `order` is that of the highest derivative that may be taken.
    """
    function = function.removeprefix("@")
    given = None if shapes is None else Specialisation(tuple(shapes))
    if isinstance(module, os.PathLike):
        name, module = os.fsdecode(module), _file_contents(Path(module))
    if isinstance(module, (bytes, bytearray, memoryview)):
        _require_size(len(module := bytes(module)), name)
        if not module.startswith(BYTECODE) and BYTECODE in module:
            module = _deserialised(module, name)
    if exported.is_exported(module):
        if function != "main":
            return region_of(module.mlir_module_serialized, function, name, given)
        return region_of_export(
            module, lambda data, own: region_of(data, function, name, own), shapes, order
        )
    if not isinstance(module, (str, bytes)):
        raise ModuleError.at_line(
            f"a `{type(module).__name__}` is not a module.",
            "Pass StableHLO text, bytecode, a portable artifact, a `pathlib.Path` to one of "
            "these, or a `jax.export.Exported`.",
        )
    if isinstance(module, str) and "{" not in module and os.path.isfile(module):
        cause = "a string is read as the module's text, not as the name of a file."
        raise ModuleError.at_line(cause, f"Pass `pathlib.Path({module!r})`.")
    return region_of(_normalised(module, name), function, name, given)
