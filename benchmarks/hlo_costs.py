"""Count the kernels in a program that XLA has compiled for a GPU, and the bytes that they move.

A kernel reads each operand once and writes each result, but only the part that it slices out or
updates in place. Copies and library calls are kernels too. A loop's body counts once for each trip.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(, .*)?")
_ARRAY = re.compile(r"(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}
_READS_A_PART = {"slice", "dynamic-slice", "gather"}
_WRITES_A_PART = {"dynamic-update-slice": 1, "scatter": 2}
"""With the number of the operand that is written."""


class Instruction(NamedTuple):
    name: str
    type: str
    opcode: str
    operands: list[str]
    attributes: str

    @property
    def sizes(self) -> list[int]:
        """In bytes, for each array among its results."""
        return [
            math.prod(int(n) for n in shape.split(",") if n) * int(bits or 8) // 8
            for _, bits, shape in _ARRAY.findall(self.type)
        ]


Computation = dict[str, Instruction]
"""In the order in which they run; the root is last."""


class Kernel(NamedTuple):
    instruction: Instruction
    runs: int
    bytes: int
    """In one run."""


def _is_kernel(x: Instruction) -> bool:
    only_allocates = 'custom_call_target="AllocateBuffer"' in x.attributes
    return not (x.opcode in _NO_KERNEL or x.opcode.endswith("-done") or only_allocates)


def _root(computation: Computation) -> Instruction:
    return next(reversed(computation.values()))


def _source(computation: Computation, name: str) -> Instruction:
    while computation[name].opcode == "bitcast":
        name = computation[name].operands[0]
    return computation[name]


def _read(fused: Computation, x: Instruction) -> int:
    total = 0
    for user in (y for y in fused.values() if x.name in y.operands):
        is_array = user.operands[0] == x.name
        if user.opcode == "bitcast":
            total += _read(fused, user)
        elif is_array and user.opcode in _READS_A_PART:
            total += sum(user.sizes)
        elif not (is_array and user.opcode in _WRITES_A_PART):
            return sum(x.sizes)
    return min(total, sum(x.sizes))


def _in_place(fused: Computation, y: Instruction) -> bool:
    return y.opcode in _WRITES_A_PART and _source(fused, y.operands[0]).opcode == "parameter"


def _fusion_bytes(fused: Computation) -> int:
    root = _root(fused)
    total = sum(_read(fused, x) for x in fused.values() if x.opcode == "parameter")
    for name in root.operands if root.opcode == "tuple" else [root.name]:
        y = _source(fused, name)
        written = fused[y.operands[_WRITES_A_PART[y.opcode]]] if _in_place(fused, y) else y
        total += sum(written.sizes)
    return total


class Module:
    def __init__(self, text: str) -> None:
        self._computations: dict[str, Computation] = {}
        for line in text.splitlines():
            if header := re.match(r"(ENTRY )?%(\S+) .*\{$", line):
                current = self._computations[header[2]] = {}
                if header[1]:
                    self._entry = current
            elif found := _INSTRUCTION.fullmatch(line):
                name, type, opcode, operands, attributes = found.groups("")
                names = re.findall(r"%([\w.-]+)", operands)
                current[name] = Instruction(name, type, opcode, names, attributes)

    def _called(self, x: Instruction, role: str) -> Computation:
        return self._computations[re.search(rf"\b{role}=%([\w.-]+)", x.attributes)[1]]

    def _bytes(self, x: Instruction, around: Computation) -> int:
        if x.opcode == "fusion":
            return _fusion_bytes(self._called(x, "calls"))
        if x.opcode in _READS_A_PART:
            return 2 * sum(x.sizes)
        if x.opcode in _WRITES_A_PART:
            return 2 * sum(around[x.operands[_WRITES_A_PART[x.opcode]]].sizes)
        # The last result of a library call is scratch memory.
        written = x.sizes[:-1] if x.opcode == "custom-call" and x.sizes[1:] else x.sizes
        return sum(written) + sum(sum(around[name].sizes) for name in x.operands)

    def _kernels(self, computation: Computation, runs: int) -> Iterator[Kernel]:
        for x in computation.values():
            if x.opcode == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', x.attributes)
                if not known:  # XLA would also wait for the test's result in each trip
                    raise ValueError(f"XLA does not know the trip count of {x.name}")
                yield from self._kernels(self._called(x, "body"), runs * int(known[1]))
            elif x.opcode == "conditional":  # its last branch, which is the one that is taken
                name = re.findall(r"%([\w.-]+)", x.attributes.partition("metadata")[0])[-1]
                yield from self._kernels(self._computations[name], runs)
            elif x.opcode == "call":
                yield from self._kernels(self._called(x, "to_apply"), runs)
            elif x.opcode in ("async-start", "fusion-start"):
                yield from self._kernels(self._called(x, "calls"), runs)
            elif _is_kernel(x):
                yield Kernel(x, runs, self._bytes(x, computation))

    def kernels(self) -> list[Kernel]:
        return list(self._kernels(self._entry, 1))
