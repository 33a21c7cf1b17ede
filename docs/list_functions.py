"""Print `functions.md` from the registry of traced functions. Run it with `make docs`."""

import textwrap
from collections import defaultdict

import numpy as np

import autodiff  # noqa: F401
from tracer.frontend.registry import IMPLEMENTATIONS, name_of

INTRODUCTION = """\
# Supported functions

These work on traced values. `make docs` generates this page from the registry. Operators and
indexing work too, as do the ndarray methods that mirror a listed function, and every ufunc of two
arguments has `reduce`, `accumulate` and `outer`. A keyword that is not honoured raises. Functions
that only make arrays, such as `zeros` and `eye`, are in [what traces](tracing.md).
"""
_IMPLIED = ("reduce", "accumulate", "outer")
_SECTIONS = (
    "numpy.linalg",
    "numpy.fft",
    "numpy",
    "scipy.special",
    "scipy.linalg",
    "math",
    "ndarray",
)


def listed() -> dict[str, set[str]]:
    sections = defaultdict(set)
    for function in IMPLEMENTATIONS:
        if (
            isinstance(getattr(function, "__self__", None), np.ufunc)
            and function.__name__ in _IMPLIED
        ):
            continue
        name = name_of(function)
        section = next((s for s in _SECTIONS if name.startswith(f"{s}.")), None)
        if section:
            sections[section].add(name.removeprefix(f"{section}."))
    return sections


def page() -> str:
    parts = [INTRODUCTION]
    for section, names in sorted(listed().items()):
        words = ", ".join(f"`{name}`" for name in sorted(names))
        parts.append(f"## `{section}`\n\n{textwrap.fill(words, 100)}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
