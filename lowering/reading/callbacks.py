"""JAX's callbacks into Python. Only `from_jax` has the functions, and it replaces these ops."""

from __future__ import annotations

import itertools
from typing import Any

from lowering.reading.custom_calls import calls
from lowering.reading.reader import Use
from lowering.xla.callbacks import IMPORTED_CALLBACK
from tracer import ops
from tracer.base import dtypes
from tracer.base.errors import ModuleError
from tracer.ir import Op, Tensor, Trait, Value

_INSTANCES = itertools.count()


def _types(*_: Tensor, types: tuple[Tensor, ...], **__: Any) -> list[Tensor]:
    return list(types)


pure_callback = Op("jax.pure_callback", _types, None, (Trait.OPAQUE, Trait.COSTLY))
effectful_callback = Op("jax.io_callback", _types, None, (Trait.OPAQUE, Trait.COSTLY, Trait.EFFECT))


@calls(IMPORTED_CALLBACK)
def imported(use: Use, *operands: Value, index: int) -> list[Value]:
    floats = [x for x in operands if dtypes.is_inexact(x.dtype)]
    held = [ops.stop_gradient(x) if x in floats else x for x in operands]
    op = effectful_callback if use.operation.attrs.get("has_side_effect") else pure_callback
    instance = next(_INSTANCES) if op is effectful_callback else 0  # so that none is merged
    results = op.emit(*held, index=index, instance=instance, types=use.types)
    what = f"`{op.name}`"
    return [
        ops.no_rule(y, *floats, what=what) if dtypes.is_inexact(y.dtype) else y for y in results
    ]


@calls(*(f"xla_{ffi}python_{unit}_callback" for ffi in ("", "ffi_") for unit in ("cpu", "gpu")))
def orphaned(use: Use, *operands: Value) -> None:
    raise ModuleError.at_line(
        "the module calls back into Python, which only the JAX function that made it can do.",
        "Pass that function to `ad.from_jax`, or take out `jax.debug.print` and its kin.",
        use.operation.source,
    )
