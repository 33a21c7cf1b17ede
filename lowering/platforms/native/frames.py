"""Bufferisation: which arrays are stored, where, and which writes can be made in place.

One rule keeps writes safe. Before a buffer is overwritten, each live array that reads it is stored
elsewhere. A region writes only into buffers that no live array outside it reads.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lowering.platforms.native import arrays, masks
from lowering.platforms.native.arrays import Array, Buffer, View
from lowering.platforms.native.assembly import Scalar, code
from lowering.platforms.native.boxes import FEW, ORIGIN, Box, meet, points, whole
from tracer.base.dtypes import DType, bool_
from tracer.ir import Constant, Ranges, Region, Tensor, Value

CHEAP = 4
"""An element that costs no more is computed again for each use."""
_ALIGNMENT = 64


class Scratch:
    """The memory for a kernel's temporaries. XLA allocates it, and so counts it."""

    def __init__(self) -> None:
        self.offsets: dict[Buffer, int] = {}
        self.nbytes = 0
        self._free: dict[tuple[DType, int], list[Buffer]] = defaultdict(list)

    def acquire(self, type: Tensor) -> Buffer:
        if type.size <= FEW:
            return Buffer(code().allocate(type.dtype, type.size), type.dtype, type.size)
        if free := self._free[type.dtype, type.size]:
            return free.pop()
        buffer = Buffer(code().name(), type.dtype, type.size)
        self.offsets[buffer] = self.nbytes
        self.nbytes += -(-type.size * type.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        return buffer

    def release(self, buffer: Buffer) -> None:
        if buffer in self.offsets:
            self._free[buffer.dtype, buffer.size].append(buffer)


class Frame:
    """The live arrays of one region, while its code is emitted."""

    def __init__(
        self,
        region: Region,
        given: Mapping[Value, Array],
        homes: Sequence[Buffer],
        scratch: Scratch,
        ranges: Ranges,
    ) -> None:
        """Each result must end in its one of the `homes`, which the region may write into."""
        self._region, self._homes, self._scratch = region, homes, scratch
        self.ranges = ranges
        self._uses = Counter(x for node in region.nodes for x in node.inputs)
        self._uses.update(region.results)
        self._demands = masks.demanded(region)
        self._supports: dict[Value, Box] = {}
        self._arrays: dict[Value, Array] = {}
        self._readers: dict[Value, None] = {}
        """The live values that read any memory, in a fixed order."""
        self._temporaries: list[Buffer] = []
        self._claimed = {view.buffer for x in given.values() for view in x.reads}
        for value, array in given.items():
            self.define(value, array)

    def define(self, x: Value, array: Array) -> None:
        if x.dtype == bool_:
            self._supports[x] = array.support
        if self._uses[x]:
            self._arrays[x] = array
            self._readers.pop(x, None)
            if array.reads:
                self._readers[x] = None

    def peek(self, x: Value) -> Array:
        if isinstance(x, Constant) and x not in self._arrays:
            self._arrays[x] = arrays.of_constant(x.array)
        return self._arrays[x]

    def use(self, x: Value) -> Array:
        """The array, for one of its uses. After the last, it may be overwritten."""
        array = self.peek(x)
        self._uses[x] -= 1
        if not self._uses[x]:
            del self._arrays[x]
            self._readers.pop(x, None)
        return array

    def scalar(self, x: Value) -> Scalar:
        return self.use(x).at((ORIGIN,) * x.ndim)

    def needed(self, x: Value) -> Box:
        """Outside this box, `x` may hold anything."""
        box = list(whole(x.ndim))
        for axis, mask, mask_axis in self._demands.get(x, ()):
            box[axis] = box[axis].meet(self.support_of(mask)[mask_axis])
        return tuple(box)

    def support_of(self, mask: Value) -> Box:
        """Outside this box it is false. It need not be live, nor be computed yet."""
        return self._supports.get(mask, whole(mask.ndim))

    def new_buffer(self, type: Tensor, holding: Value | None = None) -> Buffer:
        """A result is made where it must end, if that home has not been used yet."""
        for y, home in zip(self._region.results, self._homes, strict=True):
            if y is holding and home not in self._claimed:
                self._claimed.add(home)
                return home
        self._temporaries.append(self._scratch.acquire(type))
        return self._temporaries[-1]

    def release_dead_buffers(self) -> None:
        live = {view.buffer for x in self._readers for view in self._arrays[x].reads}
        for buffer in self._temporaries:
            if buffer not in live:
                self._scratch.release(buffer)
        self._temporaries = [buffer for buffer in self._temporaries if buffer in live]

    def copied(self, array: Array, needed: Box | None = None) -> Array:
        """`array` in new memory or in registers, so that it costs little and reads nothing old."""
        if array.type.size <= FEW:
            return arrays.in_registers(array)
        view = View.of(self.new_buffer(array.type), array.shape)
        copy, sparsity = arrays.in_memory(view, array.shape), array.sparsity
        if sparsity and sparsity.has_signed_zeros and not sparsity.background:
            _fill(view, array, needed)
            return replace(copy, sparsity=sparsity)
        _fill(view, array, meet(array.support, needed or array.support))
        return arrays.within(array.support, copy)

    def stored(self, x: Value, array: Array) -> Array:
        """The same for a value being defined. A change to part of a buffer is made in place."""
        buffer = self._reusable(array)
        if buffer is None or not array.sparsity or not array.sparsity.background:
            return self.copied(array, self.needed(x))
        self.write(View.of(buffer, array.shape), array)
        return arrays.in_buffer(buffer, array.shape)

    def cheapen(self, x: Value) -> None:
        """Store `x` unless it is cheap, since each of its elements is about to be read often."""
        if self.peek(x).cost > CHEAP:
            self._move(x)

    def detach(self, x: Value) -> None:
        """The same, and also if it reads the state of a loop, which is soon overwritten."""
        array = self.peek(x)
        if array.cost > CHEAP or any(map(array.depends_on, self._homes)):
            self._move(x)

    def contiguous(self, array: Array) -> View:
        """All of `array` in C's order, for reading."""
        if array.view and array.is_contiguous:
            return array.view
        view = View.of(self.new_buffer(array.type), array.shape)
        _fill(view, array)
        return view

    def _move(self, x: Value) -> None:
        self.define(x, self.copied(self.peek(x), self.needed(x)))

    def _dependents(self, buffer: Buffer) -> list[Value]:
        return [x for x in self._readers if self._arrays[x].depends_on(buffer)]

    def _evict(self, buffer: Buffer) -> None:
        """Make it safe to overwrite `buffer`."""
        for x in self._dependents(buffer):
            self._move(x)

    def _reusable(self, array: Array) -> Buffer | None:
        """A buffer that `array` reads element for element, and that is worth overwriting."""
        for buffer in (*self._homes, *self._temporaries):
            if (buffer.dtype, buffer.size) == (array.type.dtype, array.type.size):
                view = View.of(buffer, array.shape)
                background = array.sparsity and array.sparsity.background
                if view == background or (view in array.reads and not background):
                    # A loop's state would have to be copied back, so it stays at any price.
                    price = sum(x.size for x in self._dependents(buffer))
                    is_kept = buffer in self._homes and array.view is not None
                    return buffer if is_kept or price < buffer.size else None
        return None

    def take(self, x: Value, successor: Value) -> Buffer:
        """A buffer with the contents of `x`, in which to `write` its `successor`."""
        array = self.use(x)
        buffer = self._reusable(array) or self.new_buffer(x.type, successor)
        if not array.is_blank:
            self.write(View.of(buffer, x.shape), array)
        return buffer

    def own(self, x: Value, successor: Value) -> Buffer:
        """The same, but nothing else reads it, so it may be changed in any way."""
        buffer = self.take(x, successor)
        self._evict(buffer)
        return buffer

    def write(self, view: View, array: Array) -> None:
        """Overwrite a part of a buffer of ours."""
        if array.view == view:
            return
        box = array.sparsity.box if array.sparsity and array.sparsity.background == view else None
        self._claimed.add(view.buffer)
        self._evict(view.buffer)
        if any(read.buffer is view.buffer and read != view for read in array.reads):
            array = self.copied(array, box)
        _fill(view, array, box)

    def finish(self) -> None:
        for y, home in zip(self._region.results, self._homes, strict=True):
            self.write(View.of(home, y.shape), self.use(y))
        self.release_dead_buffers()


def _fill(view: View, array: Array, box: Box | None = None) -> None:
    for index in points(array.shape, box):
        view.store(index, array.at(index))
