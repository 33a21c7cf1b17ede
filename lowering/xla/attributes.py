"""MLIR's types and attributes as Python values, with one codec for each kind."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import chlo, stablehlo

from tracer.base import dtypes
from tracer.base.dtypes import DType, NDArray
from tracer.ir import Tensor

MOST_ELEMENTS = 2**44

_DTYPES = {name: dtype for dtype, name in dtypes.MLIR_NAMES.items()}


class Narrow(NamedTuple):
    own: DType
    wide: DType
    """One of ours that holds each of its values."""


NARROW = {
    name: Narrow(np.dtype(getattr(ml_dtypes, own)), np.dtype(wide))
    for wide, names in {
        "int8": {"i2": "int2", "i4": "int4"},
        "uint8": {"ui2": "uint2", "ui4": "uint4"},
        "float32": {
            "f4E2M1FN": "float4_e2m1fn",
            "f6E2M3FN": "float6_e2m3fn",
            "f6E3M2FN": "float6_e3m2fn",
            "f8E3M4": "float8_e3m4",
            "f8E4M3": "float8_e4m3",
            "f8E4M3FNUZ": "float8_e4m3fnuz",
            "f8E4M3B11FNUZ": "float8_e4m3b11fnuz",
            "f8E5M2FNUZ": "float8_e5m2fnuz",
            "f8E8M0FNU": "float8_e8m0fnu",
        },
    }.items()
    for name, own in names.items()
}
"""The element types of stored weights that the IR lacks."""
_DTYPES |= {name: narrow.wide for name, narrow in NARROW.items()}


class Unreadable(Exception):
    """Its arguments are the cause, a suggested fix and perhaps a location."""


def tensors(type: Any) -> list[Tensor]:
    """A tensor type, or all that a tuple type holds."""
    if isinstance(type, ir.TupleType):
        return [tensor for i in range(type.num_types) for tensor in tensors(type.get_type(i))]
    if not isinstance(type, (ir.RankedTensorType, ir.UnrankedTensorType)):
        raise Unreadable(f"`{type}` is not a tensor.", "Only ops that compute can be read.")
    if not isinstance(type, ir.RankedTensorType) or not type.has_static_shape:
        cause = f"`{type}` has a dynamic shape that does not follow from the inputs' shapes."
        raise Unreadable(cause, "Give it a fixed size, and mask what is not used.")
    if (element := str(type.element_type)) not in _DTYPES:
        raise Unreadable(
            f"the element type `{element}` is not supported.", f"These are: {', '.join(_DTYPES)}."
        )
    tensor = Tensor(tuple(type.shape), _DTYPES[element])
    if max((tensor.size, *tensor.shape)) > MOST_ELEMENTS:
        raise Unreadable(f"`{type}` is over the limit of {MOST_ELEMENTS:,} elements.", "")
    return [tensor]


def _from_hex(digits: str, type: Tensor) -> NDArray:
    raw = np.frombuffer(bytes.fromhex(digits), np.uint8)
    if raw.size != type.size * type.dtype.itemsize:
        raise Unreadable("a constant's data does not fit its type.", "")
    return raw.view(type.dtype).reshape(type.shape)


def _float(token: str, dtype: DType) -> Any:
    if token.startswith("0x"):
        return np.array(int(token, 16), f"u{dtype.itemsize}").view(dtype)
    return np.array(float(token)).astype(dtype)


def _from_print(printed: str, type: Tensor, resources: Callable[[], str]) -> NDArray:
    """Parse a printed constant: the bindings hide resources, complex numbers and unusual floats."""
    if resource := re.search(r"dense_resource<(.*?)> :", printed):
        # The first four bytes give the alignment.
        blob = re.search(rf'\s{re.escape(resource[1])}: "0x\w{{8}}(\w*)"', resources())
        if blob is None:
            raise Unreadable(f"the data of `{resource[0][:-2]}` is not in the module.", "")
        return _from_hex(blob[1], type)
    contents = re.search(r"dense<(.*?)> :", printed)
    if contents is None:
        raise Unreadable("only dense constants are supported.", "")
    if contents[1].startswith('"'):
        return _from_hex(contents[1][3:-1], type)
    part = dtypes.real_part(type.dtype) if type.dtype.kind == "c" else type.dtype
    numbers = np.array([_float(x, part) for x in re.findall(r"[^\[\](),\s]+", contents[1])], part)
    elements = numbers.view(type.dtype)
    return elements.reshape(() if elements.size == 1 else type.shape)


def constant_value(operation: Any, resources: Callable[[], str]) -> NDArray:
    """The `value` of a constant op; one element if it is a splat."""
    (type,) = tensors(operation.results[0].type)
    if narrow := NARROW.get(str(operation.results[0].type.element_type)):
        printed = str(operation.attributes["value"])
        return _from_print(printed, Tensor(type.shape, narrow.own), resources).astype(type.dtype)
    if type.kind == "c":
        alone = operation.clone(ip=False)  # in place, the printer would number the whole function
        return _from_print(alone.operation.get_asm(print_generic_op_form=True), type, resources)
    value = operation.attributes["value"]
    if isinstance(value, ir.DenseElementsAttr) and type.dtype.isbuiltin == 1:
        return _array(value).astype(type.dtype)
    return _from_print(str(value), type, resources)


def _array(dense: Any) -> NDArray:
    array = np.asarray(dense)
    return np.array(array.flat[0] if dense.is_splat and array.size else array)


def _fields(cls: Any, attribute: Any) -> dict[str, Any]:
    names = (name for name, member in vars(cls).items() if isinstance(member, property))
    found = {name: getattr(cls(attribute), name) for name in names}
    return {
        name: tuple(x) if isinstance(x, list) else str(x) if isinstance(x, ir.Type) else x
        for name, x in found.items()
    }


_STRUCTURES = {
    "dot": stablehlo.DotDimensionNumbers,
    "dot_algorithm": stablehlo.DotAlgorithm,
    "conv": stablehlo.ConvDimensionNumbers,
    "#chlo.ragged_dot": chlo.RaggedDotDimensionNumbers,
    "gather": stablehlo.GatherDimensionNumbers,
    "scatter": stablehlo.ScatterDimensionNumbers,
}
_CODECS: list[tuple[Any, Callable[[Any], Any]]] = [
    ((ir.BoolAttr, ir.IntegerAttr, ir.FloatAttr, ir.FlatSymbolRefAttr), lambda x: x.value),
    (ir.StringAttr, lambda x: x.value_bytes.decode(errors="replace")),
    ((ir.DenseI64ArrayAttr, ir.DenseI32ArrayAttr, ir.DenseBoolArrayAttr), tuple),
    (ir.ArrayAttr, lambda items: tuple(map(decoded, items))),
    (ir.DictAttr, lambda entries: {entry.name: decoded(entry.attr) for entry in entries}),
    (ir.DenseIntElementsAttr, _array),
]


@functools.lru_cache(maxsize=256)
def _enum_member(text: str) -> str:
    member = re.fullmatch(r"#\w+<\w+ (\w+)>", text)
    return member[1] if member else text


def decoded(attribute: Any) -> Any:
    """`attribute` as a Python value. A kind that no reader needs stays a string of MLIR."""
    for kinds, codec in _CODECS:
        if isinstance(attribute, kinds):
            return codec(attribute)
    text = str(attribute)
    if structure := _STRUCTURES.get(text.partition("<")[0].removeprefix("#stablehlo.")):
        return _fields(structure, attribute)
    return _enum_member(text)
