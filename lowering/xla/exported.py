"""What `jax.export` returns: its calling convention, its VJP and its serialised form."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import jax
import numpy as np

from lowering.xla.attributes import NARROW
from lowering.xla.settings import our_settings
from tracer.base import dtypes
from tracer.base.dtypes import DType
from tracer.base.errors import ModuleError

_WIDE = {narrow.own: narrow.wide for narrow in NARROW.values()}


def is_exported(module: object) -> bool:
    return isinstance(module, jax.export.Exported)


def deserialised(data: bytes) -> Any:
    return jax.export.deserialize(bytearray(data))


def _is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


class Parameter(NamedTuple):
    shape: tuple[int | None, ...]
    """None for a symbolic size."""
    dtype: DType


def _parameter(aval: Any) -> Parameter:
    aval = jax.eval_shape(jax.random.key_data, aval) if _is_key(aval) else aval
    dtype = dtypes.bool_ if aval.dtype == jax.dtypes.float0 else np.dtype(aval.dtype)
    shape = tuple(None if jax.export.is_symbolic_dim(size) else size for size in aval.shape)
    return Parameter(shape, _WIDE.get(dtype, dtype))


def signature(module: Any) -> tuple[list[Parameter], tuple[int, ...], int | None]:
    """All the arguments, those that `main` takes, and the platform that we pick."""
    platforms = module.platforms
    choice = None if len(platforms) == 1 else platforms.index("cpu") if "cpu" in platforms else 0
    return list(map(_parameter, module.in_avals)), tuple(module.module_kept_var_idx), choice


def result_ranks(module: Any) -> list[int]:
    """Without the axis that holds the integers of a random key."""
    return [len(aval.shape) for aval in module.out_avals]


_VJPS: dict[int, Any] = {}
"""By the identity of the module, which has no hash."""


def vjp_of(module: Any) -> Any | None:
    """It takes the arguments and then a cotangent for each result. None if there is none."""
    if id(module) not in _VJPS:
        _VJPS[id(module)] = _new_vjp(module) if module.has_vjp() else None
        weakref.finalize(module, _VJPS.pop, id(module), None).atexit = False
    return _VJPS[id(module)]


def _new_vjp(module: Any) -> Any | None:
    """Until it is serialised, JAX makes it on demand, and runs the user's rules for that."""
    own = (_parameter(x).dtype for x in (*module.in_avals, *module.out_avals))
    is_wide = any(dtype.itemsize > (8 if dtype.kind == "c" else 4) for dtype in own)
    with our_settings(x64=is_wide or jax.enable_x64.value):
        try:
            return module.vjp()
        except Exception as error:
            if isinstance(error, NotImplementedError) or "lax.while_loop" in str(error):
                return None  # JAX cannot reverse one of its ops
            raise ModuleError(f"JAX fails to make it: {error!r:.500}") from error


def as_module_takes(x: Any) -> Any:
    """A random key as its integers, and an array of a narrow type in the wider one."""
    if isinstance(x, jax.Array) and _is_key(x):
        return jax.random.key_data(x)
    is_array = type(x) is np.ndarray or isinstance(x, (np.generic, jax.Array))
    return x.astype(_WIDE[x.dtype]) if is_array and x.dtype in _WIDE else x
