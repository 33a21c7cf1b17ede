"""Print `functions.md` from the registry of traced functions. Run it with `make docs`."""

import importlib
import textwrap
from typing import Any

import numpy as np
from scipy import stats

from autodiff.solvers.refusals import REFUSED
from tracer.frontend.loading import RULES_FOR, load_rules
from tracer.frontend.registry import HOST_CALLS, IMPLEMENTATIONS, METHODS
from tracer.frontend.scipy.stats.formulas import TABLE

INTRODUCTION = """\
# Supported functions

These functions and classes have rules for traced values. `make docs` generates this page from the
registry. Many others work too, since [a library's Python is traced](libraries.md). So do operators,
indexing and the ndarray methods that mirror a listed function, and every ufunc of two arguments has
`reduce`, `accumulate` and `outer`. A keyword that is not honoured raises. Functions that only make
arrays, such as `zeros` and `eye`, are in [what traces](tracing.md).

† For some arguments or derivatives it [calls the host](libraries.md#host-calls).
"""
_SERIES = "polynomial", "chebyshev", "legendre", "laguerre", "hermite", "hermite_e"
_MODULES = sorted(
    {"math", "numpy", "numpy.fft", "numpy.lib.scimath", "numpy.linalg"}
    | {f"numpy.polynomial.{name}" for name in _SERIES}
    | {name for name in RULES_FOR if name.startswith("scipy.")}
)


def _rules_of(x: object) -> set[object]:
    if isinstance(x, type):
        return {key for key in METHODS if issubclass(x, key[0])} or {x} & IMPLEMENTATIONS.keys()
    return {x} if callable(x) and x.__hash__ and x in IMPLEMENTATIONS.keys() - REFUSED else set()


def _marked(namespace: dict[str, Any]) -> list[str]:
    public = sorted(namespace.keys() & set(namespace.get("__all__", namespace)))
    rules = {name: _rules_of(namespace[name]) for name in public if name[0] != "_"}
    return [f"`{name}`{'†' * bool(own & HOST_CALLS)}" for name, own in rules.items() if own]


def _distributions() -> list[str]:
    return [f"`{name}`" for name, x in sorted(vars(stats).items()) if type(x) in TABLE]


def listed() -> dict[str, list[str]]:
    modules = [importlib.import_module(name) for name in _MODULES]
    load_rules()
    sections = {f"`{module.__name__}`": _marked(vars(module)) for module in modules}
    sections["`ndarray`"] = _marked(dict(vars(np.ndarray)))
    sections["Distributions of `scipy.stats`"] = _distributions()
    return sections


def page() -> str:
    parts = [f"## {x}\n\n{textwrap.fill(', '.join(y), 100)}\n" for x, y in listed().items() if y]
    return "\n".join([INTRODUCTION, *parts])


if __name__ == "__main__":
    print(page(), end="")
