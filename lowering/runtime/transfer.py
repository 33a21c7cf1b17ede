"""Moving trees between the host and devices."""

from __future__ import annotations

import copyreg
from typing import Any

from lowering import xla
from lowering.runtime.device_array import DeviceArray, is_on_device, on_host
from lowering.runtime.storage import Storage
from tracer.arrays.base import PythonKind
from tracer.arrays.conversion import host_copy, python_kind_of
from tracer.arrays.traced import Traced
from tracer.base import trees
from tracer.base.errors import Error


class DeviceError(Error, RuntimeError):
    """The device that was asked for is not there."""


def devices() -> list[xla.Device]:
    """This process's GPUs if it has any, else its CPU."""
    return xla.devices()


def _placement(device: Any) -> xla.Device | xla.Sharding:
    if xla.is_placement(device):
        return device
    if device not in (None, "cpu", "gpu"):
        raise ValueError(
            f"device must be None, 'cpu', 'gpu', a device or a sharding, not {device!r}"
        )
    found = xla.devices(device)
    if not found:
        raise DeviceError.at_line(
            f"no {device.upper()} was found.",
            'For an NVIDIA GPU, install the extra for its driver: `pip install ".[cuda13]"` or '
            '`".[cuda12]"` in a clone of stablehlo-autodiff.',
        )
    return found[0]


def to_device(tree: Any, device: Any = None) -> Any:
    """`tree` with its arrays and floats copied to `device`.

    `device` is None (the GPU if there is one), "cpu", "gpu", a device or a sharding.
    """
    placement = _placement(device)

    def move(leaf: Any) -> Any:
        python_kind = python_kind_of(leaf)
        if python_kind is None or (isinstance(leaf, Traced) and not leaf.is_known):
            return leaf
        if isinstance(leaf, DeviceArray):
            source = leaf.whole()
            return DeviceArray(
                Storage(xla.put(source.array, placement, may_alias=False), source.checks),
                python_kind,
            )
        if is_on_device(leaf):  # a copy, or donating one of the two would destroy both
            return DeviceArray(Storage(xla.put(leaf, placement, may_alias=False)), python_kind)
        return DeviceArray(Storage(xla.put(host_copy(leaf), placement)), python_kind)

    return trees.map_leaves(move, tree)


def to_host(tree: Any) -> Any:
    """`tree` with its device arrays copied to ndarrays and scalars."""

    def move(leaf: Any) -> Any:
        return (
            on_host(leaf, python_kind_of(leaf) or PythonKind.ARRAY) if is_on_device(leaf) else leaf
        )

    return trees.map_leaves(move, tree)


def block_until_ready(tree: Any) -> Any:
    """Wait for the arrays in `tree`, raise any error from computing them, and return `tree`."""
    for leaf in [tree] if type(tree) is DeviceArray else trees.flatten(tree)[0]:
        if is_on_device(leaf):
            leaf.block_until_ready()
    return tree


# Pickles name the public path, also in a process that has loaded one without `import autodiff`.
to_device.__module__ = "autodiff"
copyreg.pickle(DeviceArray, lambda array: (to_device, (to_host(array),)))
