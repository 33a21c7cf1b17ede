"""State of the whole process, which libraries read with no path from the user's code."""

from __future__ import annotations

import abc
import sys
import warnings
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from tracer.guards import matchers
from tracer.guards.reads import Reads

_ERROR_STATE = np._core.umath._extobj_contextvar  # type: ignore[attr-defined]
_SETTINGS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("numpy._core.arrayprint", "numpy"): lambda numpy: numpy.get_printoptions(),
    ("numpy.ma", "numpy.ma"): lambda ma: str(ma.masked_print_option),
    ("scipy", "scipy.special"): lambda special: special.geterr(),
    ("scipy.constants", "scipy.constants"): lambda constants: constants.physical_constants,
    ("pandas", "pandas._config.config"): lambda config: config._global_config,
    ("xarray", "xarray.core.options"): lambda options: options.OPTIONS,
    ("jax", "jax._src.config"): lambda config: config.trace_context(),
}
"""By the code that reads them, and the module that has them."""
_READ_NONE = frozenset({"jax._src.lib", "jax._src.tree_util"})
"""Any trace may run these, to ask whether an object is a container."""


def _always(_: object = None) -> tuple[Any, ...]:
    return abc.get_cache_token(), *warnings.filters


def _same_error_state() -> matchers.Matcher:
    """NumPy replaces its state to change it, and to compare that is quicker than `geterr`."""
    state, modes = _ERROR_STATE.get(), np.geterr()
    return lambda x: x is state or np.geterr() == modes


def _copy(x: Any) -> Any:
    return {key: _copy(value) for key, value in x.items()} if type(x) is dict else x


def _get(key: tuple[str, str]) -> Any:
    return _SETTINGS[key](sys.modules[key[1]]) if key[1] in sys.modules else None


class Ambient:
    """Make it before the run. A library's settings are guarded only if the run uses that."""

    def __init__(self, reads: Reads) -> None:
        self._reads, self._names = reads, set[str]()
        self._before = {key: _copy(_get(key)) for key in _SETTINGS}
        reads.check(reads.root, lambda _: _ERROR_STATE.get(), _same_error_state(), "np.geterr()")
        name = "warnings.filters or an abstract class"
        reads.check(reads.root, _always, matchers.equal_to(_always()), name)

    def depend_on(self, get: Callable[[], Any], name: str, before: Any) -> None:
        if name not in self._names:
            self._names.add(name)
            self._reads.check(self._reads.root, lambda _: get(), matchers.equal_to(before), name)

    def depend_on_settings(self, modules: Collection[str]) -> None:
        readers = [f"{module}." for module in modules if module not in _READ_NONE]
        for key, before in self._before.items():
            if any(reader.startswith(f"{key[0]}.") for reader in readers):
                self.depend_on(lambda key=key: _get(key), f"a setting of {key[1]}", before)  # type: ignore[misc]
