"""Refuse to load if a file of the user's hides one of our packages. It must be imported first."""

import importlib.util
from pathlib import Path

for _name in ("tracer", "lowering"):
    _ours = Path(__file__).resolve().parents[2] / _name / "__init__.py"
    _spec = importlib.util.find_spec(_name)  # which does not run the file
    if _spec and _spec.origin and Path(_spec.origin).resolve() != _ours:
        _file = Path(_spec.origin)
        raise ImportError(
            f"autodiff needs its own package `{_name}`, but Python finds {_file} under that name "
            f"first. Please rename that {'folder' if _file.stem == '__init__' else 'file'}.",
            name=_name,
            path=_spec.origin,
        )
