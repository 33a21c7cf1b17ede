"""How calls reach the rules, and how the rest of the tracer sees a sparse matrix."""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tracer.arrays.traced import Traced
from tracer.base import trees
from tracer.base.bytecode import is_augmented
from tracer.base.errors import TracingTypeError
from tracer.base.places import Attribute, Place
from tracer.base.reach import register_holder
from tracer.base.source import calling_frame, treatment_of
from tracer.frontend.labelled.hooks import ADDITIONS, HOOKS, Hook, owners_of
from tracer.frontend.registry import ACCUMULATORS, HARMLESS, Function, declare_harmless
from tracer.frontend.scipy.sparse import construction, increments
from tracer.frontend.scipy.sparse.indexing import writable_data
from tracer.frontend.scipy.sparse.ledger import Ledger
from tracer.frontend.scipy.sparse.patterns import EDITABLE, Pattern
from tracer.frontend.scipy.sparse.routing import METHODS, call_method, scope_that_made
from tracer.frontend.scipy.sparse.storage import (
    ASSEMBLY,
    UNPRUNED,
    Stored,
    holds_stand_in,
    is_traced,
    prune,
    refusal,
    replace_contents,
    require_exact_pattern,
    stored,
    stored_or_dense,
)
from tracer.frontend.scipy.sparse.vectors import is_unknown
from tracer.ir import outside_builders
from tracer.recording.trace import active_scope, active_trial, is_rewriting

_FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
_CLASSES = [getattr(sparse, f"{x}_{kind}") for x in _FORMATS for kind in ("array", "matrix")]
_BASE = next(x for x in sparse.csr_array.__mro__ if "asformat" in vars(x))
_PASSED_ON = frozenset({"T", "_format", "_shape", "format", "mT", "ndim", "shape"})
_HAVE_NO_VALUES = frozenset({"blocksize", "dtype", "get_shape", "getformat", "maxprint"})
_INDICES = frozenset({"col", "coords", "data", "indices", "indptr", "offsets", "row"})
_OF_THE_PATTERN = frozenset({"has_canonical_format", "has_sorted_indices", "nnz", "size"})
_MAKE_CONSTANTS = ("eye", "eye_array", "identity", "issparse", "isspmatrix")
_plain = object.__getattribute__


def _attribute(matrix: Any, name: str) -> Any:
    """A traced matrix has only what we vouch for, since SciPy's kernels need real values."""
    if active_scope() is None or name in _PASSED_ON or name[:2] == "__":
        return _plain(matrix, name)
    if name in METHODS and type(original := getattr(type(matrix), name, None)) is FunctionType:
        return MethodType(_method(name, original), matrix)
    if name == "data" and _is_about_to_be_stored_into(matrix, calling_frame()):
        writable_data(matrix)
    if name in _HAVE_NO_VALUES:
        with outside_builders():
            return _plain(matrix, name)
    return _of_traced(matrix, name) if is_traced(matrix) else _plain(matrix, name)


def _of_traced(matrix: Any, name: str) -> Any:
    if name in ("imag", "real"):
        return METHODS[name](name, matrix)
    if name in ("data", "rows", "_dict") and ASSEMBLY in vars(matrix):
        raise refusal(f"`{type(matrix).__name__}.{name}`", "Index the matrix, or use `.tocsr()`.")
    if name in _INDICES or name in _OF_THE_PATTERN:
        require_exact_pattern(matrix)
    elif callable(getattr(type(matrix), name, None)):
        return functools.partial(_refuse, f"`{type(matrix).__name__}.{name}`")
    owner = stored(matrix).pattern.ones() if name in _OF_THE_PATTERN else matrix
    with outside_builders():
        return _plain(owner, name)


def _is_about_to_be_stored_into(matrix: Any, frame: FrameType) -> bool:
    """By the user's line, where the store itself would not get a stand-in for the array."""
    if matrix.format in EDITABLE or not treatment_of(frame.f_globals).is_intercepted:
        return False
    if holds_stand_in(matrix) or frame.f_lineno not in _lines_that_store(frame.f_code):
        return False
    home = scope_that_made(vars(matrix)["data"])
    is_inner = home and any(x.is_batched or x.is_trial for x in home.outwards())
    return bool(is_inner) or not (is_rewriting() or active_trial())


@functools.lru_cache(maxsize=256)
def _lines_that_store(code: CodeType) -> set[int | None]:
    found = (i for i in dis.get_instructions(code) if i.opname[:7] == "STORE_S" or is_augmented(i))
    return {i.positions.lineno for i in found if i.positions}


def _refuse(what: str, *args: Any, **kwargs: Any) -> None:
    raise refusal(what)


@functools.cache
def _method(name: str, original: Function) -> Function:
    return lambda *args, **kwargs: call_method(name, original, *args, **kwargs)


def _hook(name: str, rule: Function) -> None:
    """`rule` takes SciPy's own method first. It sees each call, to note what a trial has made."""
    for owner in owners_of(_CLASSES, name):
        if owner.__module__.startswith("scipy"):
            HOOKS.append(Hook(owner, name, functools.partial(rule, vars(owner)[name]), bool))


class _Layout(NamedTuple):
    """The label of a matrix in a tree, whose one child is its values."""

    pattern: Pattern
    is_unpruned: bool

    def children_in(self, seed: Any) -> list[Any]:
        if getattr(seed, "shape", None) != self.pattern.shape:
            raise ValueError(f"expected a matrix of the shape {self.pattern.shape}")
        entries = stored_or_dense(seed).in_pattern(self.pattern)
        return [Stored.of_entries(self.pattern, entries, False).values]

    def around(self, children: list[Any]) -> Any:
        """Values of a larger shape, as in a Jacobian or a batch, are left bare."""
        (values,) = children
        shape, wanted = getattr(values, "shape", None), self.pattern.data_shape
        if shape is not None and len(shape) < len(wanted):
            raise TracingTypeError.at_line(
                "a sparse matrix cannot be mapped over.",
                "Give it the axis `None`, or map over its `.data` and build it in the function.",
            )
        if shape != wanted:
            return values
        values = values if isinstance(values, Traced) else np.asarray(values)
        return Stored(self.pattern, values, self.is_unpruned).matrix()


def _opened(matrix: Any) -> Any:
    if (assembly := vars(matrix).get(ASSEMBLY)) and not (assembly.stored or active_scope()):
        return None  # its trace has ended, so nothing can be gathered
    pattern, values, is_unpruned = stored(matrix)
    return (
        _Layout.around,
        _Layout(pattern, is_unpruned and pattern.format not in EDITABLE),
        [values],
    )


class _UnprunedValues(Attribute):
    """When the trace ends and these become real, their zeros can go."""

    def set(self, value: Any) -> None:
        super().set(np.asarray(value))
        prune(self.owner)


class _Piece(Place):
    """Of an assembly. Once the last has become real, so does the matrix."""

    __slots__ = ("_assembly", "_missing", "_real")

    def __init__(self, matrix: Any, index: int, real: Ledger, missing: set[int]) -> None:
        super().__init__(matrix, index)
        self._assembly, self._real, self._missing = vars(matrix)[ASSEMBLY], real, missing

    def get(self) -> Any:
        return self._assembly.ledger.pieces[self.key]

    def set(self, value: Any) -> None:
        self._real.pieces[self.key] = np.asarray(value)
        self._missing.discard(self.key)
        if not self._missing:
            listed = self._assembly.listed()
            listed.data = self._real.resolved(listed.data, vars(self.owner)["dtype"])
            listed.eliminate_zeros()
            replace_contents(self.owner, type(self.owner)(listed))


class _Pieces:
    """Those that a matrix uses. They may be many, and most searches end at the first."""

    def __init__(self, matrix: Any, first: int) -> None:
        self._matrix, self._first = matrix, first

    def contents(self) -> Iterator[tuple[Place | None, Any]]:
        assembly = vars(self._matrix)[ASSEMBLY]
        pieces, real = assembly.ledger.pieces, assembly.ledger.copy()
        # With one traced piece at least, since nothing else would tell that the trace has ended.
        used = {self._first, *assembly.ledger.used_by(assembly.listed().data)}
        missing = {i for i in used if is_unknown(pieces[i])}
        yield from [(_Piece(self._matrix, i, real, missing), pieces[i]) for i in missing]


def _contents(matrix: Any) -> Iterator[tuple[Place | None, Any]]:
    if UNPRUNED in (fields := vars(matrix)):
        yield _UnprunedValues(matrix, "data"), fields["data"]
    if ASSEMBLY in fields:
        pieces = fields[ASSEMBLY].ledger.pieces
        first = next((i for i, x in enumerate(pieces) if is_unknown(x)), 0)
        yield from ((None, x) for x in (pieces[first], _Pieces(matrix, first)))


ADDITIONS.append((_BASE, "__getattribute__", _attribute))
_hook("__init__", construction.initialise)
for _name in [name for name in METHODS if name.startswith("__")]:
    _hook(_name, functools.partial(call_method, _name))
for _getter in [vars(owner)["__getitem__"] for owner in owners_of(_CLASSES, "__getitem__")]:
    # Python 3.13 goes on calling this past a hook, once the class has been changed a thousand
    # times. It does not for a function whose code has been set.
    _getter.__code__ = _getter.__code__
for _cls in _CLASSES:
    trees.register_class(_cls, _opened)
    declare_harmless(_cls, "__init__")
HARMLESS.update({id(x): x for x in (getattr(sparse, name) for name in _MAKE_CONSTANTS)})
register_holder(_BASE, _contents)
register_holder(_Pieces, _Pieces.contents)
ACCUMULATORS.update({x: increments.record for x in _CLASSES if x._format in EDITABLE})
