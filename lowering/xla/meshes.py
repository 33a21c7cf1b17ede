"""The attributes that speak of several devices, as plain data with their meshes looked up."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import sdy, stablehlo

from lowering.xla.attributes import Unreadable, decoded
from lowering.xla.syntax import Mesh, Sharding
from tracer.base.dtypes import NDArray

MOST_DEVICES = 2**16
_SERIALISED = "xla.sdy."
"""Where Shardy's dialect cannot go, its attributes are strings under keys that start so."""


def device_counts(module: Any) -> tuple[int, int]:
    """How many replicas and partitions the module says that it is for."""
    given = module.attributes
    keys = "mhlo.num_replicas", "mhlo.num_partitions"
    replicas, partitions = (int(given[key].value) if key in given else 1 for key in keys)
    return replicas, min(partitions, MOST_DEVICES)


def _serialised(attributes: Any) -> dict[str, str]:
    key = "mhlo.frontend_attributes"
    entries = decoded(attributes[key]) if key in attributes else {}
    return {k.removeprefix(_SERIALISED): x for k, x in entries.items() if k.startswith(_SERIALISED)}


def _mesh(attribute: Any) -> Mesh:
    dialect: Any = sdy if sdy.MeshAttr.isinstance(attribute) else stablehlo
    mesh = dialect.MeshAttr(attribute)
    axes = {axis.name: axis.size for axis in map(dialect.MeshAxisAttr, mesh.axes)}
    if np.prod(list(axes.values()), dtype=float) > MOST_DEVICES:
        raise Unreadable(f"the mesh is over the limit of {MOST_DEVICES:,} devices.", "")
    order = () if mesh.device_ids is None else mesh.device_ids
    return Mesh(axes, tuple(map(int, order)))


def _span(axis: Any, whole: int) -> tuple[int, int]:
    """The size and the step of a reference to an axis, or to a factor of it."""
    if axis.sub_axis_info is None:
        return whole, 1
    part = stablehlo.SubAxisInfoAttr(axis.sub_axis_info)
    return part.size, whole // part.size // part.pre_size


class Meshes:
    """Those of one module."""

    def __init__(self, module: Any) -> None:
        self._module, (_, self.partitions) = module, device_counts(module)
        self._codecs: dict[str, Callable[[Any], Any]] = {
            "in_shardings": self._shardings,
            "out_shardings": self._shardings,
            "manual_axes": _manual_axes,
            "replica_groups": self._groups,
            "source_target_pairs": self._groups,
            "channel_handle": lambda handle: stablehlo.ChannelHandle(handle).handle,
        }

    @functools.cached_property
    def _named(self) -> dict[str, Any]:
        listed = ir.DictAttr(
            ir.Attribute.parse(_serialised(self._module.attributes).get("meshes", "{}"))
        )
        named = {entry.name: entry.attr for entry in map(listed.__getitem__, range(len(listed)))}
        for view in self._module.regions[0].blocks[0].operations:
            if view.operation.name == "sdy.mesh":
                named[view.attributes["sym_name"].value] = view.attributes["mesh"]
        return named

    def _find(self, attribute: Any) -> Mesh:
        if not isinstance(attribute, (ir.FlatSymbolRefAttr, ir.StringAttr)):
            return _mesh(attribute)
        if attribute.value not in self._named:
            raise Unreadable(f"the module defines no mesh `{attribute.value}`.", "")
        return _mesh(self._named[attribute.value])

    def _sharding(self, attribute: Any) -> Sharding:
        def names(axes: Any) -> tuple[str, ...]:
            return tuple([sdy.AxisRefAttr(axis).name for axis in axes])

        sharding = sdy.TensorShardingAttr(attribute)
        dimensions = map(sdy.DimensionShardingAttr, sharding.dimension_shardings)
        reduction = getattr(sharding, "reduction_op", None)  # older Shardy knows only sums
        return Sharding(
            self._find(sharding.mesh_or_ref),
            tuple([names(dimension.axes) for dimension in dimensions]),
            names(sharding.unreduced_axes),
            "SUM" if reduction is None else vars(sdy)["ReductionOp"](reduction).name,
        )

    def _shardings(self, attribute: Any) -> tuple[Sharding, ...]:
        return tuple(map(self._sharding, sdy.TensorShardingPerValueAttr(attribute).shardings))

    def _groups(self, attribute: Any) -> NDArray:
        """Groups that are given by the axes that each spans, as rows of device numbers."""
        if isinstance(attribute, ir.DenseElementsAttr):
            shape = tuple(attribute.type.shape)
            return np.broadcast_to(decoded(attribute), shape) if all(shape) else np.zeros((0, 0))
        groups: Any = stablehlo.ReplicaGroupMeshAxesAttr(attribute)
        mesh = self._find(groups.mesh)
        places = np.arange(mesh.ids.size)
        coordinates = dict(zip(mesh.axes, np.unravel_index(places, mesh.ids.shape), strict=True))
        first, rank, count = places.copy(), np.zeros_like(places), 1
        for axis in map(stablehlo.AxisRefAttr, groups.axes):
            size, step = _span(axis, mesh.axes[axis.name])
            index = coordinates[axis.name] // step % size
            first -= index * step * mesh.stride(axis.name)
            rank, count = rank * size + index, count * size
        return mesh.ids.ravel()[np.lexsort((rank, first))].reshape(-1, count)

    def attributes(self, given: dict[str, Any]) -> dict[str, Any]:
        """Those of an op's attributes that need more than `decoded`."""
        strings = _serialised(given).items()
        given = given | {key: ir.Attribute.parse(x) for key, x in strings if key in self._codecs}
        return {key: self._codecs[key](x) for key, x in given.items() if key in self._codecs}


def _manual_axes(attribute: Any) -> tuple[str, ...]:
    axes: Any = sdy.ManualAxesAttr(attribute)
    return tuple([axes[i] for i in range(len(axes))])
