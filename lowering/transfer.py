"""Pickles of a `DeviceArray` from the first release name this module, so it must stay."""

from lowering.runtime.transfer import to_device

__all__ = ["to_device"]
