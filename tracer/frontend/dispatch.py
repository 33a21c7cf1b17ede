"""Route a NumPy call: to NumPy itself if all of its values are known, else into the trace."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.alignment import OF_A_STORE, matched
from tracer.arrays.base import ArrayLike, Flat, offers_array
from tracer.arrays.bounded import extents_of, filled, is_bounded, new_array, padded_of
from tracer.arrays.buffer import stored_into_ndarray
from tracer.arrays.conversion import as_array, as_value, astype
from tracer.arrays.integrality import is_in_doubt
from tracer.arrays.layout import C_ORDER
from tracer.arrays.merged import is_mixed
from tracer.arrays.stacking import packed
from tracer.arrays.subclasses import Subclassed, is_instance
from tracer.arrays.takeover import must_take_over, stand_in_if_taken_over, taken_over
from tracer.arrays.traced import Traced, TracedArray, TracedScalar, adopted, array_or_scalar
from tracer.base import trees
from tracer.base.errors import TracingError, refusals_ignored, refusals_kept, without_a_rule
from tracer.base.settings import config, current_settings
from tracer.base.source import user_line
from tracer.frontend import float_errors, integer_arrays, native, outlines, recipes, subclass_calls
from tracer.frontend.array_protocols import as_numpy_sees
from tracer.frontend.foreign_arrays import call_with_labels, meets_labels, require_bare_operands
from tracer.frontend.libraries import Entered, misfits_refused, python_behind
from tracer.frontend.loading import load_rules
from tracer.frontend.registry import (
    IMPLEMENTATIONS,
    SOLVERS,
    Function,
    Implementation,
    Returns,
    name_of,
)
from tracer.frontend.rules import rule_for
from tracer.ir import Value
from tracer.recording.trace import active_scope, active_trial, current_scope, prepared

_is_known = operator.attrgetter("is_known")
_TELL_LISTS_FROM_ARRAYS = {np.block}
_WRITE_INTO_THE_FIRST = {np.copyto, np.fill_diagonal, np.ndarray.fill, np.place, np.put, np.putmask}
_TAKE_THEIR_DTYPE = {np.array, np.asarray, np.full, np.zeros_like, np.ones_like, np.empty_like}
_GO_THROUGH_A_VIEW = {
    # The most arguments that each takes by position, for `_is_plain_access`.
    **dict.fromkeys((operator.getitem, np.reshape, np.transpose, np.expand_dims, np.squeeze), 2),
    operator.setitem: 3,
}


def call(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (scope := active_scope()) is None:
        return _route(function, args, kwargs)
    is_checked = current_settings().config.debug_nans or float_errors.are_raised()
    # Check only the user's own calls: our implementations make and discard NaN on purpose.
    if not is_checked or scope.trace.context.in_library_call:
        if function in recipes.OPERAND_COUNTS:
            if (result := recipes.call(scope, function, args, kwargs, _route)) is not None:
                return result
        elif function in _GO_THROUGH_A_VIEW and not kwargs and _is_plain_access(function, args):
            return IMPLEMENTATIONS[function](args, kwargs)
        return _route(function, args, kwargs)
    operands = float_errors.operands_to_check(function, args, kwargs)
    with scope.trace.within(in_library_call=True):
        result = _route(function, args, kwargs)
    if operands:
        float_errors.check(function, operands, result)
    for item in result if isinstance(result, (tuple, list)) else [result]:
        if config().debug_nans and isinstance(item, (Traced, np.inexact)):
            ops.check_for_nan(filled(as_array(item), 0), name_of(function), "primal", user_line())
    return result


def _is_plain_access(function: Function, args: tuple[Any, ...]) -> bool:
    """Whether it views a stand-in by constants and must be traced, so `_route` has no choice."""
    if not 0 < len(args) <= _GO_THROUGH_A_VIEW[function] or type(args[0]) is not TracedArray:
        return False
    if args[0].buffer.is_integral_if is not None:
        return False
    if len(args) > 1 and outlines.of_basic_key(args[1]) is None:
        return False
    if len(args) < 3:
        return not args[0].is_known
    if type(value := args[2]) in (TracedArray, TracedScalar):
        return not (args[0].is_known and value.is_known)
    return type(value) in (float, int) and not args[0].is_known


def any_array(x: Any) -> Any:
    """`x` as an ndarray or a stand-in for one, inside a trace or outside."""
    return x if isinstance(x, ArrayLike) else call(np.asanyarray, (x,), {})


def _route(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = active_scope()
    if scope and function in SOLVERS:
        return IMPLEMENTATIONS[function](args, kwargs)
    args = tuple([list(x) if issubclass(type(x), deque) else x for x in args])
    if scope and meets_labels((*args, *kwargs.values())):
        return call_with_labels(function, args, kwargs)
    if scope:
        args, kwargs = as_numpy_sees(function, args, kwargs)
    if scope and scope.trace.has_rows and function not in _TELL_LISTS_FROM_ARRAYS:
        args, kwargs = tuple(map(packed, args)), {k: packed(x) for k, x in kwargs.items()}
    arrays: list[Any] = []
    _find_arrays((*args, *kwargs.values()) if kwargs else args, arrays)
    stand_ins = [array for array in arrays if isinstance(array, ArrayLike)]
    unknown = next(itertools.filterfalse(_is_known, stand_ins), None)
    if len(stand_ins) < len(arrays) and _meets_a_subclass(arrays, unknown is not None):
        if any(type(x) is x.__class__ and is_instance(x) for x in _targets(function, args, kwargs)):
            raise stored_into_ndarray()
        return subclass_calls.call(function, args, kwargs)
    if (implementation := IMPLEMENTATIONS.get(function)) is None:
        load_rules()
        implementation = IMPLEMENTATIONS.get(function)
    if unknown is None:
        # A view of a stand-in must be a stand-in too, or it would miss a later traced write.
        keeps_alias = stand_ins and implementation and implementation.returns is Returns.VIEW
        is_write = stand_ins and (
            function is operator.setitem or "out" in kwargs or native.is_ufunc_at(function)
        )
        is_noted = is_write and implementation and active_trial()
        if not (active_scope() and (keeps_alias or is_noted)):
            return native.call(function, args, kwargs)
    elif active_scope() is None:
        return unknown.call_untraced(function, args, kwargs)
    if len(stand_ins) < len(arrays) and _takes_over_a_target(function, args, kwargs, stand_ins):
        args, kwargs = trees.map_leaves(stand_in_if_taken_over, (args, kwargs))
    if function in _TAKE_THEIR_DTYPE and _may_be_an_integer_array(args, kwargs, arrays):
        return _route(function, trees.map_leaves(_in_its_own_class, args), kwargs)
    if any(map(is_in_doubt, stand_ins)) and current_scope().trace.context.follows_integers:
        return integer_arrays.call(function, args, kwargs, _targets(function, args, kwargs), _route)
    require_bare_operands(function, (*args, *kwargs.values()))
    if (rule := rule_for(function)) and rule.is_wanted(args, kwargs, stand_ins):
        options = dict(kwargs)
        out = None if "out" in rule.signature.parameters else options.pop("out", None)
        if (result := rule.apply(function, args, options)) is not NotImplemented:
            return result if out is None else _store(result, out)
    if implementation is None:
        return _fall_back(function, args, kwargs, stand_ins, f"`{name_of(function)}`")
    taken = implementation.takes(len(args))
    options = {**_name_extras(function, args, taken), **kwargs} if taken < len(args) else kwargs
    out = None
    if options and not options.keys() <= implementation.keywords.keys():
        options = _without_defaults(function, options, implementation)
        out = None if "out" in implementation.keywords else options.pop("out", None)
        if (
            refused := options.keys() - implementation.keywords.keys()
        ) and not implementation.accepts((), options):
            what = f"the argument `{min(refused)}` of `{name_of(function)}`"
            return _fall_back(function, args, kwargs, stand_ins, what)
    result = implementation(args[:taken], options)
    if result is NotImplemented:
        return _fall_back(function, args, kwargs, stand_ins, f"this use of `{name_of(function)}`")
    if implementation.returns in (Returns.NEW, Returns.NEW_ANY_ORDER):
        result = _as_new(result, implementation.returns is Returns.NEW and _in_c_order(arrays))
        result = result[...] if implementation.keeps_0d and not result.ndim else result
    return result if out is None else _store(result, out)


def _meets_a_subclass(arrays: list[Any], is_traced: bool) -> bool:
    is_traced = is_traced or bool(active_trial())  # NumPy would run the class's hooks unseen
    return any(is_instance(x) if is_traced else isinstance(x, Subclassed) for x in arrays)


def _targets(function: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    out = kwargs.get("out")
    targets = [*(out if type(out) is tuple else [out])]
    if type(function) is np.ufunc:
        targets += args[function.nin :]
    elif function in _WRITE_INTO_THE_FIRST or native.is_ufunc_at(function):
        targets += args[:1]
    return targets


def _takes_over_a_target(function: Any, args: Any, kwargs: dict[str, Any], given: Any) -> bool:
    """Do so for each plain ndarray that the call writes into, if that cannot take the result."""
    plain = [x for x in _targets(function, args, kwargs) if type(x) is np.ndarray]
    return bool(plain and must_take_over(given) and list(map(taken_over, plain)))


def _may_be_an_integer_array(args: Any, kwargs: dict[str, Any], arrays: list[Any]) -> bool:
    """Whether the new array's dtype depends on a traced value that can be computed."""
    if "dtype" in kwargs or not any(map(is_mixed, arrays)):
        return False
    leaves = (x for x in trees.flatten(args)[0] if not is_mixed(x) or not x.may_be_integral)
    is_float = any(isinstance(x, (float, complex, np.inexact, np.ndarray)) for x in leaves)
    trace = current_scope().trace
    return not is_float and trace.has_all_values and not trace.context.must_compile


def _in_its_own_class(x: Any) -> Any:
    return x.in_its_own_class() if is_mixed(x) else x


def stand_ins_among(items: Iterable[Any]) -> list[ArrayLike]:
    _find_arrays(items, found := list[Any]())
    return [array for array in found if isinstance(array, ArrayLike)]


def _find_arrays(items: Iterable[Any], found: list[Any]) -> None:
    for item in items:
        if isinstance(item, (ArrayLike, np.ndarray)):
            found.append(item)
        elif isinstance(item, (tuple, list)):
            _find_arrays(item, found)
        elif isinstance(item, Flat):
            found.append(item.base)
        elif type(item) is slice:
            found += [x for x in (item.start, item.stop, item.step) if isinstance(x, ArrayLike)]
        elif offers_array(type(item)):
            _find_arrays(
                [x for x in getattr(item, "__dict__", {}).values() if isinstance(x, ArrayLike)],
                found,
            )


@functools.cache
def _numpy_parameters(function: Function) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:  # older NumPy has no signatures for its C functions
        return {}


def _name_extras(function: Function, args: tuple[Any, ...], taken: int) -> dict[str, Any]:
    names = list(_numpy_parameters(function)) or [*map(str, range(taken)), "out"]
    if len(args) > len(names):
        raise TypeError(f"{name_of(function)}() takes fewer positional arguments")
    return dict(zip(names[taken:], args[taken:], strict=False))


def _without_defaults(
    function: Function, options: dict[str, Any], implementation: Implementation
) -> dict[str, Any]:
    def says_nothing(name: str, value: Any) -> bool:
        parameter = _numpy_parameters(function).get(name)
        default = parameter.default if parameter else None
        return value is default or (isinstance(value, str) and value == default)

    known = implementation.keywords
    return {name: x for name, x in options.items() if name in known or not says_nothing(name, x)}


def _fall_back(
    function: Function,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    stand_ins: list[ArrayLike],
    what: str,
) -> Any:
    """Run a call as it is if its arguments are computable and inactive; else trace its Python."""
    trace = current_scope().trace
    traced = [array.as_traced() for array in stand_ins if not array.is_known]
    if not any(x.carries_derivative or not trace.can_compute(x.read()) for x in traced):
        return native.call(function, args, kwargs, purpose=what)
    refusal = f"{what} is not supported on traced values."
    if (python := python_behind(function)) is None:
        raise without_a_rule(refusal)
    try:
        with refusals_ignored(), refusals_kept(), misfits_refused(name_of(function)):
            return prepared(Entered(python))(*args, **kwargs)
    except TracingError as error:
        if error.source not in (
            None,
            user_line(),
        ):  # in a function of the user's that it has called
            raise
        detail = f" In its Python, {error.cause}" if error.cause else ""
        raise without_a_rule(refusal + detail) from error


def _in_c_order(arrays: list[Any]) -> bool:
    return all(x.ndim < 2 or as_array(x).order == C_ORDER[x.ndim] for x in arrays)


def _as_new(result: Any, in_c_order: bool) -> Any:
    if isinstance(result, (tuple, list)):
        return native.like(result, [_as_new(item, in_c_order) for item in result])
    if is_bounded(result):
        order = C_ORDER[result.ndim] if in_c_order else None
        return new_array(padded_of(result).read(), extents_of(result), order)
    if isinstance(result, Traced) and result.is_known:
        result = result.known()
    if isinstance(result, (Traced, Value)):
        value = result.read() if isinstance(result, Traced) else result
        return array_or_scalar(value, C_ORDER[value.ndim] if in_c_order else None)
    if isinstance(result, np.ndarray):
        return adopted(result.copy("K")) if result.ndim else result[()]
    return result


def _store(result: Any, out: Any) -> Any:
    (out,) = out if type(out) is tuple else (out,)
    target = as_array(out)
    if (is_bounded(target) or is_bounded(result)) and target.ndim == np.ndim(result):
        np.copyto(target, matched(as_array(result), extents_of(target), OF_A_STORE))  # type: ignore[arg-type]
        return out
    if target.shape != np.shape(result):
        raise ValueError(f"output array has the shape {target.shape}, not {np.shape(result)}")
    value = as_value(result)
    if not np.can_cast(value.dtype, target.dtype, "same_kind"):
        raise TypeError(f"Cannot cast the output from {value.dtype} to {target.dtype}")
    target.write(astype(value, target.dtype))
    return out
