"""Bring a module down to static shapes and plain element types, by StableHLO's own passes."""

from __future__ import annotations

import functools
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import stablehlo

from lowering.xla.attributes import NARROW, Unreadable
from lowering.xla.syntax import Specialisation

_DEQUANTISE = "func.func(stablehlo-legalize-quantized-op-to-qdq,stablehlo-legalize-quant-to-math)"
_KEEP_ELEMENTS = frozenset(
    {
        "func.call",
        *(
            f"stablehlo.{name}"
            for name in (
                *("broadcast", "broadcast_in_dim", "case", "composite", "concatenate", "constant"),
                *("dynamic_slice", "dynamic_update_slice", "gather", "get_tuple_element", "if"),
                *("maximum", "minimum", "optimization_barrier", "pad", "reshape", "reverse"),
                *("select", "slice", "transpose", "while"),
            )
        ),
        *("sdy.manual_computation", "sdy.sharding_constraint"),
    }
)
"""Each element of their results is one that they were given, and so fits a narrow type."""
_CHANGE_THE_TYPE = frozenset({"stablehlo.bitcast_convert", "stablehlo.convert"})


@functools.cache
def _register_passes() -> None:
    stablehlo.register_stablehlo_passes()


def _run(pipeline: str, module: Any) -> None:
    _register_passes()
    passmanager.PassManager.parse(f"builtin.module({pipeline})").run(module.operation)


def load_quantised_types() -> None:
    """jaxlib has their dialect, but only a pass that depends on it brings it into a context."""
    _run(
        "stablehlo-legalize-to-vhlo,vhlo-legalize-to-stablehlo",
        ir.Module.create(ir.Location.unknown()),
    )


def operations_in(module: Any) -> list[Any]:
    found: list[Any] = []
    module.operation.walk(lambda op: found.append(op) or ir.WalkResult.ADVANCE)  # type: ignore[func-returns-value]
    return found


def _tensor_types(module: Any) -> Iterator[Any]:
    types = set()
    for op in operations_in(module):
        types.update(op.results.types)
        if op.name == "func.func":
            types.update(op.attributes["function_type"].value.inputs)
    return (x for x in types if isinstance(x, ir.ShapedType))


def open_shapes(function: Any) -> list[str] | None:
    """The types of its parameters, if one of those has a dynamic shape."""
    types = function.attributes["function_type"].value.inputs
    is_open = any(isinstance(x, ir.ShapedType) and not x.has_static_shape for x in types)
    return list(map(str, types)) if is_open else None


def _static_type(type: Any, shape: Sequence[int], position: int) -> str:
    if not isinstance(type, ir.ShapedType):
        raise Unreadable(f"`{type}` is not a tensor.", "Only ops that compute can be read.")
    if type.has_rank and (
        type.rank != len(shape)
        or any(
            n != size and not type.is_dynamic_size(n)
            for n, size in zip(type.shape, shape, strict=True)
        )
    ):
        raise Unreadable(
            f"input {position} has the shape {tuple(shape)}, which is no `{type}`.", ""
        )
    return f"tensor<{''.join(f'{size}x' for size in shape)}{type.element_type}>"


def _as_main(module: Any, entry: Any) -> None:
    """The passes start from the function of that name, and take it to be the only public one."""
    for op in (view.operation for view in module.body.operations):
        if op.name == "func.func":
            name = op.attributes["sym_name"].value
            op.attributes["sym_visibility"] = ir.StringAttr.get(
                "public" if op == entry else "private"
            )
            if name == "main" and op != entry:
                _rename(module, op, "ad.former_main")
    _rename(module, entry, "main")


def _rename(module: Any, function: Any, name: str) -> None:
    old = function.attributes["sym_name"].value
    ir.SymbolTable.replace_all_symbol_uses(old, name, module.operation)
    ir.SymbolTable.set_symbol_name(function, name)


def _refined(module: Any, entry: Any, given: Specialisation | None) -> Any:
    _as_main(module, entry)
    if given:
        block = entry.regions[0].blocks[0]
        if given.platform is not None:  # JAX passes it on as a constant of the shapes' arithmetic
            with ir.InsertionPoint.at_block_begin(block), entry.location:
                index = block.arguments[0]
                number = ir.IntegerAttr.get(index.type.element_type, given.platform)
                index.replace_all_uses_with(
                    stablehlo.constant(ir.DenseElementsAttr.get_splat(index.type, number))
                )
        pairs = enumerate(zip(block.arguments, given.shapes, strict=True))
        types = ",".join(_static_type(x.type, shape, i) for i, (x, shape) in pairs)
        _run(f"stablehlo-refine-arguments{{types='{types}'}}", module)
    file = io.BytesIO()
    module.operation.write_bytecode(file)
    try:
        refined = jax.extend.mlir.refine_polymorphic_shapes(
            file.getvalue(), validate_static_shapes=False, enable_shardy=True
        )
    except jax.errors.JaxRuntimeError as error:
        cause = re.sub(r"^.*?error: (loc\(.*?\): )?", "", str(error).splitlines()[0])
        raise Unreadable(f"its dynamic shapes cannot be resolved: {cause[:700]}", "") from None
    return ir.Module.parse(refined)


def _narrow_name(type: Any) -> str | None:
    name = str(type.element_type) if isinstance(type, ir.ShapedType) else None
    return name if name in NARROW else None


def _note_narrow_types(module: Any) -> None:
    """They are read as wider ones, so an op that makes new elements must know the true type."""
    for op in operations_in(module):
        result = next(filter(None, map(_narrow_name, op.results.types)), None)
        if op.name in _CHANGE_THE_TYPE:
            names = {"narrow_from": _narrow_name(op.operands[0].type), "narrow_to": result}
            for key in filter(names.get, names):
                op.attributes[key] = ir.StringAttr.get(str(names[key]))
        elif result and op.name not in _KEEP_ELEMENTS:
            cause = f"`{op.name}` computes in `{result}`, which is read only as data."
            raise Unreadable(cause, "Convert it to a wider type first.", op.location)


def prepared(module: Any, entry: Any, given: Specialisation | None) -> Any | None:
    """A new module whose entry is `main`; None if `module` could be changed in place."""
    types, refined = list(_tensor_types(module)), None
    if any(not x.has_static_shape for x in types):
        module = refined = _refined(module, entry, given)
    elements = {str(x.element_type) for x in types}
    if is_quantised := any(name.startswith("!quant.") for name in elements):
        _run(_DEQUANTISE, module)
    if is_quantised or not elements.isdisjoint(NARROW):
        _note_narrow_types(module)
    return refined
