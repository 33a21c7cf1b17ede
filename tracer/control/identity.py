"""`is`, for values that a compiled branch or loop has merged, and so has made anew."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.addresses import rule_out_aliases
from tracer.arrays.base import PYTHON_NUMBERS, PythonKind
from tracer.arrays.buffer import Buffer
from tracer.arrays.conversion import as_value
from tracer.arrays.merged import MergedScalar, variants_of
from tracer.arrays.traced import Traced, scalar
from tracer.base import dtypes
from tracer.base.errors import MergeError
from tracer.control.merging import with_partners
from tracer.control.stores import refuse_effect, require_own_identity
from tracer.frontend.wrappers import original
from tracer.ir import Value
from tracer.recording.journal import UnstableState
from tracer.recording.trace import active_scope, current_scope, raise_if

_UNDECIDED = "whether these are one object depends on a traced value."
_WAY_OUT = "Keep a flag in place of testing with `is`."
_COMPARED_BY_VALUE = (bool, int, np.bool_)
"""Python keeps one object for each of these, or for each of the small ones that people test for."""


def identical(a: Any, b: Any) -> Any:
    a, b = original(a), original(b)
    if a is b or a is None or b is None or active_scope() is None:
        return a is b
    require_own_identity(a, b)
    if _is_number(a) and _is_number(b):
        return _are_one_number(a, b)
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        _require_distinct_arrays(*sorted((a, b), key=lambda x: not isinstance(x, Traced)))
    if type(a) is type(b):
        _require_distinct_containers(a, b)
    return False


def _require_distinct_containers(a: Any, b: Any) -> None:
    ours, theirs = (set(map(id, with_partners(x))) for x in (a, b))
    carried = (x for trial in current_scope().trace.trials for x in trial.carried)
    if not (ours | theirs).isdisjoint(map(id, carried)):
        raise UnstableState("it tests the identity of an object that it replaces")
    if id(a) in theirs:
        raise MergeError.at_line(_UNDECIDED, _WAY_OUT)


def _is_number(x: Any) -> bool:
    if isinstance(x, Traced):
        return x.python_kind is not PythonKind.ARRAY
    return type(x) in PYTHON_NUMBERS or issubclass(type(x), (np.number, np.bool_))


def _is_variant(x: Any, variant: Any) -> Value:
    found = x.is_one_that(lambda own: own == variant) if isinstance(x, MergedScalar) else True
    return found if isinstance(found, Value) else ops.constant(found, dtypes.bool_)


def _are_equal(a: Any, b: Any) -> Any:
    return (a == b) | ((a != a) & (b != b))


def _are_one_number(a: Any, b: Any) -> Any:
    if not isinstance(a, Traced):
        a, b = b, a
    if not isinstance(a, Traced) or a.is_known:
        return False
    is_argument = not isinstance(a, MergedScalar) and not a.read().producer and isinstance(a, float)
    if is_argument and not isinstance(b, Traced) and variants_of(b)[0].sentinel:
        return _are_equal(a, b).item()  # which tells that the caller passed that object
    is_merged = isinstance(a, MergedScalar) or isinstance(b, MergedScalar)
    common = [variant for variant in variants_of(a) if variant in variants_of(b)]
    cases = []
    for variant in (v for v in common if is_merged or v.cls in _COMPARED_BY_VALUE):
        case = _is_variant(a, variant) & _is_variant(b, variant)
        if not variant.sentinel:
            case &= as_value(_are_equal(a, b), dtypes.bool_)
        if variant.cls in _COMPARED_BY_VALUE or not isinstance(b, Traced) or variant.sentinel:
            cases.append(case)
        else:  # two equal floats may be one object or two
            raise_if(case, MergeError, f"{_UNDECIDED} {_WAY_OUT}")
    return scalar(functools.reduce(ops.bit_or, cases), PythonKind.NUMBER) if cases else False


def _require_distinct_arrays(a: Any, b: Any) -> None:
    if not isinstance(a, Traced) or a.type != (b.shape, b.dtype):
        return
    refuse_effect("it compares arrays by identity", _WAY_OUT)
    if _may_be_one(a.buffer, b):
        rule_out_aliases(a.buffer)
    if _may_be_one(a.buffer, b):
        raise MergeError.at_line(_UNDECIDED, _WAY_OUT)


def _may_be_one(buffer: Buffer, array: Any) -> bool:
    if not isinstance(array, Traced):
        return buffer.may_be(array)
    if array.buffer is buffer:
        return buffer.may_alias_itself
    return array.buffer in buffer.possible_aliases()


class _Singleton(type):
    """For a class pattern that matches `True` or `False`, traced or not."""

    value: bool

    def __instancecheck__(cls, x: object) -> bool:
        return bool(identical(x, cls.value))


class IsTrue(metaclass=_Singleton):
    value = True


class IsFalse(metaclass=_Singleton):
    value = False
