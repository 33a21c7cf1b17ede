"""How a NumPy function gets its traced implementation.

An implementation takes NumPy's arguments by NumPy's names, and its annotations say how each is
converted: `Array`, `Arrays`, `Operand`, `Value` or `Raw`. A parameter with any other annotation
is static, and a traced value given for it is computed. An argument that the implementation
does not take is refused, unless it has NumPy's default value. An implementation may also decline
a call, by returning NotImplemented.
"""

from __future__ import annotations

import enum
import functools
import inspect
import itertools
import re
import types
import typing
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np
from scipy import special

from tracer.arrays.base import ArrayLike
from tracer.arrays.conversion import as_array, as_operand, as_value
from tracer.base.errors import TracingError
from tracer.ir import Value
from tracer.recording.trace import current_scope

Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)

# NumPy's stubs cannot describe an ndarray's stand-in, so to a type checker these are Any.
Array: TypeAlias = Annotated[Any, as_array]
Arrays: TypeAlias = Annotated[list[Any], lambda items: [as_array(item) for item in items]]
Operand: TypeAlias = Annotated[Any, as_operand]
"""Like `Array`, but a Python number stays one, and so is weakly typed in promotion."""
Raw: TypeAlias = Annotated[Any, lambda x: x]


class Returns(enum.Enum):
    NEW = "new arrays, in C order if the operands are; scalars for 0-d results"
    NEW_ANY_ORDER = "the same, but NumPy's memory order is not modelled"
    EXACT = "just what NumPy returns, memory order and 0-d arrays included"
    VIEW = "the same, and the result may alias an operand"


class Implementation:
    def __init__(self, function: Function, returns: Returns, keeps_0d: bool) -> None:
        self.function = function
        self.keeps_0d = keeps_0d
        """Whether a new result with no axes is an array, not a scalar."""
        self.returns = returns

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function, eval_str=True).parameters.values())

    @cached_property
    def _positional(self) -> list[Function]:
        return [_converter(p) for p in self._parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]

    @cached_property
    def _variadic(self) -> Function | None:
        return next((_converter(p) for p in self._parameters if p.kind is p.VAR_POSITIONAL), None)

    @cached_property
    def keywords(self) -> dict[str, Function]:
        kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        return {p.name: _converter(p) for p in self._parameters if p.kind in kinds}

    def accepts(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        takes_any = self._parameters[-1].kind is inspect.Parameter.VAR_KEYWORD
        return self.takes(len(args)) == len(args) and (
            takes_any or kwargs.keys() <= self.keywords.keys()
        )

    def takes(self, count: int) -> int:
        """How many of `count` positional arguments it takes."""
        return count if self._variadic else min(count, len(self._positional))

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        converters = self._positional
        if self._variadic:
            converters = converters + [self._variadic] * (len(args) - len(converters))
        given = [x if x is None else convert(x) for convert, x in zip(converters, args)]  # noqa: B905
        if not kwargs:
            return self.function(*given)
        named = {
            name: x if x is None or name not in self.keywords else self.keywords[name](x)
            for name, x in kwargs.items()
        }
        return self.function(*given, **named)


def _converter(parameter: inspect.Parameter) -> Function:
    hint = parameter.annotation
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        hint = typing.get_args(hint)[0]
    if typing.get_origin(hint) is Annotated:
        converter: Function = hint.__metadata__[0]
        return converter
    return as_value if hint is Value else lambda x: static(x, f"the argument `{parameter.name}`")


def static(x: Any, purpose: str) -> Any:
    """`x`, with plain NumPy values for the traced ones in it."""
    if type(x) in (tuple, list):
        return type(x)([static(item, purpose) for item in x])
    if not isinstance(x, ArrayLike):
        return x
    if x.as_traced().carries_derivative:
        raise TracingError.at_line(
            f"{purpose} cannot be differentiated.",
            "Wrap the value in `ad.stop_gradient` if no derivative should flow through it.",
        )
    return x.as_traced().concrete(purpose)[()]


IMPLEMENTATIONS: dict[Function, Implementation] = {}
METHODS: dict[tuple[type, str], Implementation] = {}
HOST_CALLS: set[Function | tuple[type, str]] = set()
"""The functions and methods whose programs call back into Python. The manual marks them."""
SOLVERS: set[Function] = set()
"""Functions that get each call in a trace, as a closure or a matrix may be all that is traced."""
HARMLESS: dict[int, Function] = {}
ACCUMULATORS: dict[type, Function] = {}
"""For a library's class, what records `x[key] += y` and `x[key] = y` in a compiled loop."""
PROXIES: dict[type, Function] = {}
"""For a compiled class, what gives an object that takes traced values in its place, or None."""
STAND_INS_FOR: dict[type, Function] = {}
"""For a library's class, what gives the container that a loop or a branch carries in its place."""


def implements(
    *functions: Function,
    returns: Returns = Returns.NEW,
    keeps_0d: bool = False,
    on_host: bool = False,
) -> Callable[[F], F]:
    HOST_CALLS.update(functions if on_host else ())

    def register(implementation: F) -> F:
        for function in functions:
            IMPLEMENTATIONS[function] = Implementation(implementation, returns, keeps_0d)
        return implementation

    return register


def implements_method(cls: type, *names: str, on_host: bool = False) -> Callable[[F], F]:
    """For calls in which the object or an argument holds a traced value.

    The implementation takes the object first, and its result is returned as it is. If it declines
    or does not take the arguments, the library's own method is traced.
    """
    HOST_CALLS.update((cls, name) for name in names if on_host)

    def register(implementation: F) -> F:
        @functools.wraps(implementation)
        def unchecked(*args: Any, **kwargs: Any) -> Any:
            """As for a function, `debug_nans` must overlook the NaNs that it makes and drops."""
            with current_scope().trace.within(in_library_call=True):
                return implementation(*args, **kwargs)

        for name in names:
            METHODS[cls, name] = Implementation(unchecked, Returns.EXACT, False)
        return implementation

    return register


def declare_harmless(cls: type, *names: str) -> None:
    """These methods have no effects, so a compiled loop or branch may call them on constants."""
    for name in names:
        member = inspect.getattr_static(cls, name)
        harmless = cls if name == "__init__" else getattr(member, "__func__", member)
        HARMLESS[id(harmless)] = harmless


def implements_exactly(*functions: Function) -> Callable[[F], F]:
    return implements(*functions, returns=Returns.EXACT)


def implements_always(*functions: Function, on_host: bool = False) -> Callable[[F], F]:
    SOLVERS.update(functions)
    return implements(*functions, returns=Returns.EXACT, on_host=on_host)


def implements_view(*functions: Function) -> Callable[[F], F]:
    return implements(*functions, returns=Returns.VIEW)


def name_of(function: Any) -> str:
    """The name by which users know a function."""
    owner: Any = getattr(function, "__self__", function)
    if isinstance(owner, np.ufunc) and owner is not function:
        return f"{name_of(owner)}.{function.__name__}"
    for indexer in ("r_", "c_", "mgrid", "ogrid"):
        if owner is vars(np)[indexer]:
            return f"numpy.{indexer}"
    for module in (np, special):  # ufuncs do not always know their module
        if vars(module).get(name := function.__name__) is function:
            return f"{module.__name__}.{name}"
    path = (getattr(function, "__module__", None) or "").split(".")
    public = itertools.takewhile(lambda part: part and not part.startswith("_"), path)
    name = getattr(function, "__qualname__", function.__name__)
    # pybind11 puts the class of its own records in front, and f2py the word "function".
    return ".".join([*public, re.sub(r"^(pybind11_\w+\.|function )", "", name)])


def unsupported(what: str, way_out: str = "Express it with other NumPy functions.") -> TracingError:
    return TracingError.at_line(f"{what} is not supported on traced values.", way_out)
