"""A typed SSA IR with regions and static shapes, close to StableHLO."""

from tracer.ir.builder import (
    Builder,
    Expander,
    active_builder,
    build_region,
    current,
    outside_builders,
)
from tracer.ir.debugging import checked
from tracer.ir.evaluation import evaluate, evaluate_node, evaluate_op
from tracer.ir.graph import REGISTRY, Attributes, Axes, Constant, Node, Region, Shape, Tensor, Value
from tracer.ir.numbering import Numbering
from tracer.ir.op import InvalidIR, Op, op, require
from tracer.ir.passes import Copies, ExpandTransforms, Pass, Peephole, closed, replay
from tracer.ir.printer import format_region
from tracer.ir.ranges import Ranges
from tracer.ir.recipe import Recipe
from tracer.ir.remarks import remark
from tracer.ir.traits import Trait
from tracer.ir.verifier import verify

__all__ = [
    "REGISTRY",
    "Attributes",
    "Axes",
    "Builder",
    "Constant",
    "Copies",
    "ExpandTransforms",
    "Expander",
    "InvalidIR",
    "Node",
    "Numbering",
    "Op",
    "Pass",
    "Peephole",
    "Ranges",
    "Recipe",
    "Region",
    "Shape",
    "Tensor",
    "Trait",
    "Value",
    "active_builder",
    "build_region",
    "checked",
    "closed",
    "current",
    "evaluate",
    "evaluate_node",
    "evaluate_op",
    "format_region",
    "op",
    "outside_builders",
    "remark",
    "replay",
    "require",
    "verify",
]
