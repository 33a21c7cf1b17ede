"""Write a function in LLVM's textual IR: typed scalars, memory and structured control flow."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from tracer.base import dtypes
from tracer.base.dtypes import KINDS, DType, NDArray, bool_, int64

TYPES: dict[DType, str] = {
    bool_: "i1",
    **{np.dtype(f"{kind}{size}"): f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)},
    dtypes.float32: "float",
    dtypes.float64: "double",
    dtypes.complex64: "{float, float}",
    dtypes.complex128: "{double, double}",
}


class Scalar:
    """A register or a literal. A boolean is one bit here, and a byte in memory."""

    __slots__ = ("dtype", "text")

    def __init__(self, text: str, dtype: DType) -> None:
        self.text, self.dtype = text, dtype

    def __str__(self) -> str:
        return f"{TYPES[self.dtype]} {self.text}"

    @property
    def kind(self) -> str:
        return KINDS[self.dtype]


def literal(number: Any, dtype: DType) -> Scalar:
    array = np.asarray(number, dtype)
    if dtype == bool_:
        return Scalar(str(bool(array)).lower(), dtype)
    if KINDS[dtype] == "c":
        real, imaginary = (literal(part, part.dtype) for part in (array.real, array.imag))
        return Scalar(f"{{{real}, {imaginary}}}", dtype)
    bits = int(array.view(f"i{dtype.itemsize}"))
    if KINDS[dtype] == "f":
        return Scalar(f"bitcast (i{8 * dtype.itemsize} {bits} to {TYPES[dtype]})", dtype)
    return Scalar(str(bits), dtype)


TRUE, FALSE = literal(True, bool_), literal(False, bool_)


class _Active(threading.local):
    function: Function


_ACTIVE = _Active()


def code() -> Function:
    """The function that is being written."""
    return _ACTIVE.function


class Function:
    """Instructions go into it while it is entered. Equal pure ones are emitted once."""

    def __init__(self) -> None:
        self.globals: dict[str, str] = {}
        """The declaration of each function and constant that it uses."""
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._gaps: dict[int, list[str]] = {}
        self._available: list[dict[str, Scalar]] = [{}]
        self._exits: list[str] = []
        self._numbers = itertools.count()

    def __enter__(self) -> Self:
        _ACTIVE.function = self
        return self

    def __exit__(self, *_: object) -> None:
        del _ACTIVE.function

    def body(self) -> str:
        spliced = ([*self._gaps.get(i, ()), line] for i, line in enumerate(self._lines))
        return "\n".join([*self._allocations, *itertools.chain(*spliced), "ret void"])

    def name(self) -> str:
        return f"%v{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def fresh(self, dtype: DType, instruction: str) -> Scalar:
        """The result of an instruction that may give another each time, as a load does."""
        result = Scalar(self.name(), dtype)
        self.do(f"{result.text} = {instruction}")
        return result

    def pure(self, dtype: DType, instruction: str) -> Scalar:
        for scope in self._available:
            if known := scope.get(instruction):
                return known if known.dtype == dtype else Scalar(known.text, dtype)
        result = self._available[-1][instruction] = self.fresh(dtype, instruction)
        return result

    def call(self, dtype: DType, callee: str, *arguments: Scalar) -> Scalar:
        """Of an intrinsic, or of a library's function that has no effects."""
        types = ", ".join(TYPES[x.dtype] for x in arguments)
        self.globals[callee] = (
            f"declare {TYPES[dtype]} @{callee}({types}) memory(none) nounwind willreturn"
        )
        return self.pure(dtype, f"call {TYPES[dtype]} @{callee}({', '.join(map(str, arguments))})")

    def run(self, callee: str, *pointers: str) -> None:
        """Call a library's procedure."""
        self.globals[callee] = f"declare void @{callee}({', '.join(['ptr'] * len(pointers))})"
        self.do(f"call void @{callee}({', '.join(f'ptr {x}' for x in pointers)})")

    def allocate(self, dtype: DType, count: int = 1) -> str:
        """A pointer into the stack. LLVM keeps in registers what only constants index."""
        pointer = self.name()
        self._allocations.append(f"{pointer} = alloca [{count} x {_stored(dtype)}]")
        return pointer

    def constant(self, array: NDArray) -> str:
        data = "".join(f"\\{byte:02x}" for byte in array.tobytes())
        name = f"@constant{len(self.globals)}"
        self.globals[name] = f'{name} = private constant [{array.nbytes} x i8] c"{data}", align 16'
        return name

    def gap(self) -> Callable[[], contextlib.AbstractContextManager[None]]:
        """Mark this point. Instructions that use only what precedes it can be put in later."""
        position = len(self._lines)

        @contextlib.contextmanager
        def reopened() -> Iterator[None]:
            outer = self._lines, self._available
            self._lines, self._available = self._gaps.setdefault(position, []), [{}]
            yield
            self._lines, self._available = outer

        return reopened

    def _start(self, label: str) -> None:
        self.do(f"{label[1:]}:")

    @contextlib.contextmanager
    def _block(self, label: str, successor: str) -> Iterator[None]:
        self._start(label)
        self._available.append({})
        yield
        self._available.pop()
        self.do(f"br label {successor}")

    def switch(self, number: Scalar, count: int) -> Iterator[int]:
        """Yield once in each of `count` branches. The last takes any number out of range."""
        *labels, after = (self.name() for _ in range(count + 1))
        arms = (f"{literal(i, number.dtype)}, label {to}" for i, to in enumerate(labels[:-1]))
        self.do(f"switch {number}, label {labels[-1]} [{' '.join(arms)}]")
        for i, label in enumerate(labels):
            with self._block(label, after):
                yield i
        self._start(after)

    @contextlib.contextmanager
    def when(self, condition: Scalar, *, is_rare: bool = False) -> Iterator[None]:
        then, after = self.name(), self.name()
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' * is_rare
        self.do(f"br {condition}, label {then}, label {after}{weights}")
        with self._block(then, after):
            yield
        self._start(after)

    @contextlib.contextmanager
    def loop(self, start: Scalar, stop: Scalar) -> Iterator[Scalar]:
        before, test, body, latch, after, following = (self.name() for _ in range(6))
        self.do(f"br label {before}")
        with self._block(before, test):
            pass
        self._start(test)
        counter = self.fresh(int64, f"phi i64 [{start.text}, {before}], [{following}, {latch}]")
        goes_on = self.fresh(bool_, f"icmp slt {counter}, {stop.text}")
        self.do(f"br {goes_on}, label {body}, label {after}")
        self._exits.append(after)
        with self._block(body, latch):
            yield counter
        self._exits.pop()
        with self._block(latch, test):
            self.do(f"{following} = add nsw {counter}, 1")
        self._start(after)

    def break_unless(self, condition: Scalar) -> None:
        rest = self.name()
        self.do(f"br {condition}, label {rest}, label {self._exits[-1]}")
        self._start(rest)


def _stored(dtype: DType) -> str:
    return "i8" if dtype == bool_ else TYPES[dtype]


def address(pointer: str, dtype: DType, offset: Scalar) -> str:
    if offset.text == "0":
        return pointer
    instruction = f"getelementptr inbounds {_stored(dtype)}, ptr {pointer}, {offset}"
    return code().pure(int64, instruction).text


def load(pointer: str, dtype: DType) -> Scalar:
    found = code().fresh(dtype, f"load {_stored(dtype)}, ptr {pointer}")
    return code().pure(dtype, f"icmp ne i8 {found.text}, 0") if dtype == bool_ else found


def store(pointer: str, x: Scalar) -> None:
    text = code().pure(int64, f"zext {x} to i8").text if x.dtype == bool_ else x.text
    code().do(f"store {_stored(x.dtype)} {text}, ptr {pointer}")


class Variable:
    def __init__(self, initial: Scalar) -> None:
        self.pointer, self._dtype = code().allocate(initial.dtype), initial.dtype
        self.set(initial)

    def get(self) -> Scalar:
        return load(self.pointer, self._dtype)

    def set(self, x: Scalar) -> None:
        store(self.pointer, x)
