"""The `autodiff` command."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from autodiff.api.enzyme import Mode
from autodiff.interop.modules import call_region, derivative_text, differentiable
from autodiff.testing import check_gradients
from lowering import xla
from lowering.passes.widening import in_double_precision
from lowering.runtime.staging import run_now
from lowering.xla import environment
from tracer.arrays.conversion import as_value
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.base.errors import Error, ModuleError
from tracer.base.settings import CACHE_DIR_VARIABLE
from tracer.ir import Region, Tensor
from tracer.recording.options import config


def _read(options: argparse.Namespace) -> Region:
    if options.input == "-":
        return differentiable(sys.stdin.buffer.read(), options.function, options.shapes, "<stdin>")
    return differentiable(Path(options.input), options.function, options.shapes)


def _replace(path: Path, text: str) -> None:
    """Whatever goes wrong, a file that was there is either whole or replaced."""
    if path.exists() and not path.is_file():  # a device or a pipe
        path.write_text(text, "utf-8")
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise NotADirectoryError(f"cannot write `{path}`: there is no such folder.")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_text(text, "utf-8")
        if path.exists():
            shutil.copymode(path, draft)
        os.replace(draft, path)


def _grad(options: argparse.Namespace) -> None:
    mode = Mode(("Forward" if options.forward else "Reverse") + "WithPrimal" * options.with_primal)
    text = derivative_text(_read(options), options.wrt, mode)
    if options.output == "-":
        sys.stdout.write(text)
    else:
        _replace(Path(options.output), text)


def _points(types: Sequence[Tensor]) -> Iterator[list[NDArray]]:
    """Random inputs, in ever narrower ranges. Small integers are valid as indices and as counts."""
    rng = np.random.default_rng(0)

    def sample(type: Tensor, low: float, high: float, diagonal: float) -> NDArray:
        if not dtypes.is_inexact(type.dtype):
            return rng.integers(0 if type.shape else 1, 3, type.shape).astype(type.dtype)
        real, imaginary = rng.uniform(low, high, (2, *type.shape))
        if type.ndim >= 2 and type.shape[-1] == type.shape[-2]:
            real += diagonal * type.shape[-1] * np.eye(type.shape[-1])
        return np.asarray(real + 1j * imaginary if type.kind == "c" else real, type.dtype)

    for ranges in ((-1, 1, 0), (0.1, 0.9, 0), (1.1, 1.9, 0), (0.1, 0.9, 1)):
        yield [sample(type, *ranges) for type in types]


def _check(options: argparse.Namespace) -> None:
    region = in_double_precision(_read(options))
    if not all(
        any(dtypes.is_inexact(x.dtype) for x in xs) for xs in (region.parameters, region.results)
    ):
        raise ModuleError("there is nothing to check: the module needs a float input and result.")

    def call(*inputs: Any) -> Any:
        return run_now(lambda: call_region(region, list(map(as_value, inputs))), on_device=False)

    with warnings.catch_warnings(action="ignore"):
        points = (
            p
            for p in _points(region.parameter_types)
            if all(np.isfinite(y).all() for y in call(*p))
        )
        if (point := next(points, None)) is None:
            raise ModuleError(
                "the module's results are not finite at any of the random inputs that were tried.\n"
                "Choose the inputs yourself, with `ad.testing.check_gradients` and `ad.hlo_call`."
            )
        check_gradients(call, *point)
    print("ok: reverse mode, forward mode and finite differences agree")


def _info(_: argparse.Namespace) -> None:
    print(f"python: {platform.python_version()}")
    for package in ("stablehlo-autodiff", "jax", "jaxlib", "numpy", "scipy"):
        found = next(iter(importlib.metadata.distributions(name=package)), None)
        print(f"{package}: {found.version if found else 'not installed'}")
    print(f"StableHLO: reads up to {xla.newest_version()}, writes {xla.ARTIFACT_VERSION}")
    print(f"devices: {', '.join(f'{d.platform}:{d.id} ({d.device_kind})' for d in xla.devices())}")
    for name, value in config()._asdict().items():
        print(f"{name}: {getattr(value, 'name', value)}")
    for name in (*environment.VARIABLES, CACHE_DIR_VARIABLE):
        print(f"{name}: {os.environ.get(name, 'not set')}")


def _positions(text: str) -> list[int]:
    try:
        return [int(number) for number in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected positions such as 0,2, not {text!r}") from None


def _shapes(text: str) -> list[list[int]]:
    shapes = [shape.strip() for shape in text.split(",")]
    if not all(re.fullmatch(r"([0-9]+(x[0-9]+)*)?", shape) for shape in shapes):
        raise argparse.ArgumentTypeError(f"expected shapes such as 8x3,3, not {text!r}")
    return [list(map(int, shape.split("x"))) if shape else [] for shape in shapes]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="autodiff", description="Differentiate StableHLO modules."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    grad = commands.add_parser("grad", help="write the module that computes a module's derivative")
    check = commands.add_parser("check", help="hold its derivative to finite differences")
    info = commands.add_parser("info", help="show versions, devices and settings")
    for command in (grad, check):
        command.add_argument(
            "input",
            metavar="IN",
            help="a module in any form; - is standard input",
        )
        command.add_argument("--function", default="main", metavar="NAME", help="if not main")
        command.add_argument(
            "--shapes",
            type=_shapes,
            metavar="8x3,3",
            help="of all inputs, if some are dynamic; a scalar's is empty",
        )
    grad.add_argument("-o", "--output", default="-", metavar="OUT", help="if not standard output")
    grad.add_argument("--wrt", type=_positions, metavar="0,2", help="if not all float inputs")
    grad.add_argument("--with-primal", action="store_true", help="return the results first")
    grad.add_argument("--forward", action="store_true", help="take and return tangents")
    for command, run in ((grad, _grad), (check, _check), (info, _info)):
        command.set_defaults(run=run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # nobody reads the rest
        return 1
    except (Error, OSError, ValueError, AssertionError, MemoryError) as error:
        print(f"autodiff: {str(error).removeprefix('<unknown>: ')}", file=sys.stderr)
        return 1
    return 0
