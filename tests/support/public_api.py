"""The public names with their arguments, as plain data.

`python -m tests.support.public_api` prints them, to record a release in `tests/system/released`.
"""

import enum
import inspect
import json

import numpy as np

import autodiff as ad

_PROTOCOLS = ("__init__", "__call__", "__enter__", "__array__", "__dlpack__", "__getitem__")


def _parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def _members(cls):
    """Those that the manual promises: of a `DeviceArray`, what an ndarray has too."""
    if issubclass(cls, BaseException):
        return []
    if issubclass(cls, enum.Enum):
        own = (name for name, x in vars(cls).items() if inspect.isfunction(x))
        return sorted([*cls.__members__, *(name for name in own if name[0] != "_")])
    names = [name for name in dir(cls) if name[0] != "_" or name in _PROTOCOLS]
    if cls is ad.DeviceArray:
        return [name for name in names if hasattr(np.ndarray, name) or name == "block_until_ready"]
    return [name for name in names if name != "swapped"]


def _described(x):
    if isinstance(x, type):
        is_constructed = x is not ad.DeviceArray and not issubclass(x, (enum.Enum, BaseException))
        bases = [b.__name__ for b in x.__mro__[1:] if b.__module__ == "builtins" or b is ad.Error]
        entry = {"bases": bases, "members": _members(x)}
        return entry | ({"parameters": _parameters(x)} if is_constructed else {})
    return {"parameters": _parameters(x)} if callable(x) else {}


def public_api():
    modules = {"": ad, "nn.": ad.nn, "optim.": ad.optim, "testing.": ad.testing}
    api = {
        prefix + name: _described(getattr(module, name))
        for prefix, module in modules.items()
        for name in module.__all__
    }
    options = [[name, "KEYWORD_ONLY", repr(x)] for name, x in ad.config()._asdict().items()]
    return api | {"with_config options": {"parameters": options}}


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in public_api().items())
    print("{\n" + ",\n".join(lines) + "\n}")
