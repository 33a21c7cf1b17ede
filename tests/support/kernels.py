"""Put all that can be a native kernel into one, as `--force-kernels` does for any test."""

import contextlib
import itertools
from unittest import mock

import numpy as np

import autodiff as ad
from lowering.passes.optimiser import optimise
from lowering.platforms import pipelines, prepare
from lowering.platforms.native import (
    arrays,
    boxes,
    compiler,
    frames,
    loops,
    products,
    reductions,
    rows,
    splitting,
)
from lowering.platforms.native.assembly import code, literal
from lowering.platforms.native.kernels import kernel, outline
from lowering.runtime.back_ends import Executable
from lowering.runtime.inspection import traced_region
from tracer.ir import Pass, Region


class OutlineEverything(Pass):
    """Each stretch of nodes that can be compiled becomes a kernel, loops or not."""

    def visit_region(self, owner, region):
        return region if owner.op is kernel else super().visit_region(owner, region)

    def inline(self, region, arguments):
        self.copies.update(zip(region.parameters, arguments, strict=True))
        groups = itertools.groupby(region.nodes, lambda n: all(map(compiler.can_compile, n.walk())))
        rest = list(region.nodes)
        for can_compile, group in groups:
            nodes = list(group)
            rest = rest[len(nodes) :]
            used = {*region.results, *(x for node in rest for x in node.inputs)}
            results = [y for node in nodes for y in node.results if y in used]
            if can_compile and (results or any(node.has_effects for node in nodes)):
                self.copies.update(zip(results, outline(self, nodes, results), strict=True))
            else:
                super().inline(Region((), nodes, ()), ())
        return self.copies_of(region.results)


def _poisoned(scratch, type, acquire=frames.Scratch.acquire):
    """New memory holds NaN or a wild index, so that a read of what was never written shows."""
    buffer = acquire(scratch, type)
    junk = np.nan if type.kind in "fc" else True if type.kind == "b" else np.iinfo(type.dtype).max
    for index in boxes.points((buffer.size,)):
        arrays.View.of(buffer, (buffer.size,)).store(index, literal(junk, type.dtype))
    return buffer


@contextlib.contextmanager
def forced(way):
    """In way 0 the program is compiled whole, and in way 1 as if all of its arrays were large. In
    way 2 the usual passes choose, but at any size."""
    changes = [(frames.Scratch, "acquire", _poisoned), (products, "FEWEST_TERMS", 0)]
    if way == 2:
        changes += (loops, "pays", bool), (splitting, "FEWEST_ROWS", 2), (rows, "_pays", bool)
        changes.append((rows, "_ELEMENTS_PER_TASK", 4))
    else:
        changes.append((pipelines, "OutlineLoops", OutlineEverything))
    if way == 1:
        changes += ((module, "FEW", 1) for module in (boxes, compiler, frames, reductions))
        changes += (boxes, "_SHORT_ROW", 1), (reductions, "_MOST_UNROLLED_TERMS", 1)
    with contextlib.ExitStack() as stack:
        for change in changes:
            stack.enter_context(mock.patch.object(*change))
        yield


@contextlib.contextmanager
def forced_in_turn():
    """Each program that is compiled takes the next way."""
    turns, compile = itertools.count(), Executable.__init__

    def in_turn(*arguments, **options):
        with forced(next(turns) % 3):
            compile(*arguments, **options)

    with mock.patch.object(Executable, "__init__", in_turn):
        yield


def loads_in_a_run(f, *args):
    """The result of `f`, and how many elements its kernels read from memory."""
    counter, load = np.zeros((), np.int64), arrays.View.load

    def counted(view, index):
        pointer = f"inttoptr (i64 {counter.ctypes.data} to ptr)"
        code().do(f"atomicrmw add ptr {pointer}, i64 1 monotonic")
        return load(view, index)

    ad.clear_cache()
    with mock.patch.object(arrays.View, "load", counted):
        result = ad.compile(f)(*args)
    ad.clear_cache()
    return result, int(counter)


def run(region, inputs):
    outputs, checks = Executable(region, [None] * len(inputs)).run(list(map(np.array, inputs)), ())
    for check in checks:
        check.enforce()
    return [np.asarray(y) for y in outputs]


@contextlib.contextmanager
def without_kernels():
    ad.clear_cache()
    with mock.patch.object(pipelines.jit, "is_available", lambda: False):
        yield
    ad.clear_cache()


def text_for_a_cpu(f, *args):
    return prepare(optimise(traced_region(ad.trace(f), args)), "cpu").text


def count_kernels(f, *args):
    return text_for_a_cpu(f, *args).count('"autodiff_kernel_')
