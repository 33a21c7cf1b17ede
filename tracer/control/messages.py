"""`print`, logs, warnings and progress bars. Their arguments are recorded, and they run later."""

from __future__ import annotations

import functools
import logging
import math
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tracer import ops
from tracer.arrays.base import ArrayLike
from tracer.arrays.stacking import is_numeric
from tracer.arrays.traced import Traced
from tracer.base import dtypes, trees
from tracer.base.dtypes import NDArray
from tracer.base.errors import warn_of_slow_path
from tracer.base.source import Source, user_frame, user_line
from tracer.control import tables
from tracer.control.deferred import Deferred, forced, holds_traced, snapshot
from tracer.control.items import Columns, Layout
from tracer.control.merging import Same
from tracer.control.overloads import own_method
from tracer.control.state import CarriedType
from tracer.ir import Value
from tracer.recording.journal import CannotRoll, Construct
from tracer.recording.output import Messages
from tracer.recording.trace import active_trial, current_scope, is_policed

Function = Callable[..., Any]

_LEVELS = {
    name: getattr(logging, name.upper())
    for name in ("debug", "info", "warning", "error", "critical")
}
_OF_A_BAR = {"update", "write", "refresh", "set_description", "set_postfix", "set_postfix_str"}
NAMES = frozenset({"print", "log", "write", *_LEVELS})
"""By these, code can be seen to have messages."""
_MOST_BYTES = 2**26
"""For the messages of one statement, if their number cannot be known beforehand."""


def _call(function: Function, layout: Layout, arrays: Iterator[NDArray]) -> None:
    args, kwargs = layout.item([kind.on_host(arrays) for _, kind in layout.numeric()])
    function(*args, **kwargs)


def _later(values: Sequence[Value], show: Callable[[Sequence[NDArray]], object]) -> None:
    """Arrays are then shown with the print options of now."""
    options: Any = np.get_printoptions()

    def with_options(arrays: Sequence[NDArray]) -> None:
        with np.printoptions(**options):
            show(arrays)

    current_scope().trace.output.add(Messages(values, with_options))


class _Statement(tables.Table):
    """The calls that one statement makes in a construct."""

    def __init__(self, construct: Construct, function: Function) -> None:
        super().__init__(construct)
        self.function, self.source = function, user_line()
        self._runs: dict[Hashable, int] = {}

    def add(self, turn: Any, arguments: Columns) -> None:
        self._runs[tables.statement_key()] = tables.most_runs_within(self.construct)
        if (layout := Layout.of(arguments).joined(self.layout)) is not self.layout:
            self.layout = layout
            self.capacity = self.capacity or self._most_rows(_MOST_BYTES)
            self.reallocate()
        row = self.next_row()
        self.write(row, arguments)
        self.write_into("turn", row, tables.position(turn))

    def _most_rows(self, room: int) -> int:
        runs = sum(self._runs.values())
        return max(min(runs, (room if runs < ops.UNLIMITED else room // 64) // self.row_bytes), 1)

    def allocate(self) -> None:
        super().allocate()
        self.set_column("turn", ops.full((self.capacity,), 0, dtypes.int64))

    def settle(self, final: Mapping[Any, Any]) -> None:
        most = sum(self._runs.values())
        if most * self.row_bytes <= tables.SPARE_BYTES // 16:
            self.fit(most)
        elif (count := self.final_length(final, "")) is not None:
            roomy = min(most, 2 ** math.ceil(math.log2(count or 1)))  # so that few programs serve
            self.fit(
                count if count <= self.capacity <= tables.SPARE_BYTES // self.row_bytes else roomy
            )
        else:
            self.fit(self._most_rows(_MOST_BYTES))


class _Replay(NamedTuple):
    function: Function
    layout: Layout
    source: Source

    def calls(self, arrays: Iterator[NDArray]) -> Iterator[tuple[int, Function]]:
        count, turns = int(next(arrays)), next(arrays)
        columns = [next(arrays) for _, kind in self.layout.numeric() for _ in kind.types]
        for row, turn in enumerate(turns[:count].tolist()):
            values = iter([column[row, ...] for column in columns])
            yield turn, functools.partial(_call, self.function, self.layout, values)
        if count > len(turns):
            lost = f"{count - len(turns):,} messages were left out, before the last one."
            way_out = "Print less often, or call the function without `compile`."
            warn = functools.partial(warn_of_slow_path, f"{lost} {way_out}", self.source)
            yield int(turns[-1]), warn


def _replay(statements: Sequence[_Replay], arrays: Sequence[NDArray]) -> None:
    remaining = iter(arrays)
    calls = [call for statement in statements for call in statement.calls(remaining)]
    for _, call in sorted(calls, key=lambda call: call[0]):
        call()


class _Turns(tables.Table):
    """Counts all the messages of a construct, which puts them in order."""

    def commit(self) -> None:
        own = [x for x in self.construct.tables.values() if isinstance(x, _Statement)]
        values: list[Value] = []
        statements = []
        for x in own:
            assert x.layout is not None
            stacks = [stack for i, _ in x.layout.numeric() for stack in x.stacks(i)]
            values += tables.position(x.length.get()), x.columns["turn"].read(), *stacks
            statements.append(_Replay(x.function, x.layout, x.source))
        _later(values, functools.partial(_replay, statements))


def _form(kind: CarriedType | Same) -> tuple[Any, ...]:
    return (type(kind.value), kind.value) if isinstance(kind, Same) else kind.type


def _record(function: Function, arguments: Columns) -> None:
    trace, layout = current_scope().trace, Layout.of(arguments)
    if trace.trials:
        outermost = trace.constructs[0]
        key = function, user_line(), layout.structure, *map(_form, layout.kinds)
        turns = tables.table_of(outermost, "messages", lambda: _Turns(outermost))
        statement = tables.table_of(outermost, key, lambda: _Statement(outermost, function))
        return statement.add(turns.next_row(), arguments)
    if not any(isinstance(x, ArrayLike) and not x.is_known for (x,) in arguments.leaves):
        args, kwargs = trees.map_leaves(_real, snapshot(arguments))
        return _later((), lambda _: function(*args, **kwargs))
    values = [x for i, kind in layout.numeric() for x in kind.values_of(arguments.leaves[i][0])]
    return _later(values, lambda xs: _call(function, layout, iter(xs)))


def _real(x: Any) -> Any:
    return x.given(x.known()) if isinstance(x, Traced) else x


def _can_wait(kwargs: dict[str, Any]) -> bool:
    """Whether the values will reach the host, and a compiled function can repeat the call."""
    trace, (*inner, _) = current_scope().trace, current_scope().outwards()
    if not all(scope.is_trial or scope.passes_output_on for scope in inner):
        return False
    stream = kwargs.get("file") or sys.stdout
    is_standard = stream is trace.output.stdout or stream is sys.stderr
    return not trace.is_eager and (is_standard or trace.has_all_values)


def _stays_as_it_is(x: Any) -> bool:
    """What is not hashable may change, and we cannot copy it."""
    return is_numeric(x) or isinstance(x, Hashable)


def _message(function: Function, otherwise: Function, /, *args: Any, **kwargs: Any) -> Any:
    trace = current_scope().trace
    if function is print and kwargs.get("file") is None and sys.stdout is not trace.output.stdout:
        kwargs["file"] = sys.stdout
    if function is print and trace.trials:  # a class's own method may read what changes later
        args = tuple([(own_method(x, "str") or (lambda x=x: x))() for x in args])
    elif function is print:
        args = tuple([x if holds_traced(x) else str(x) for x in args])
    try:
        arguments = Columns([(args, kwargs)], lambda column: column[0] is not kwargs.get("file"))
    except CannotRoll:
        arguments = None
    if arguments and _can_wait(kwargs) and all(_stays_as_it_is(x) for (x,) in arguments.leaves):
        return _record(function, arguments)
    trace.flush_output()
    trace.output.is_complete = False
    return otherwise(*map(forced, args), **kwargs)


@dataclass(frozen=True)
class _Log:
    """`logger.log`, as if called from the user's line."""

    logger: logging.Logger
    source: Source
    function_name: str

    def __call__(self, level: int, message: Any, *args: Any, extra: Any = None) -> None:
        logger = self.logger
        if logger is logging.root and not logger.handlers:
            logging.basicConfig()  # as `logging.info` does
        if logger.isEnabledFor(level):
            place = self.source.file, self.source.line
            logger.handle(
                logger.makeRecord(
                    logger.name, level, *place, message, args, None, self.function_name, extra
                )
            )


def _log(
    logger: logging.Logger, otherwise: Function, /, level: Any, *args: Any, **kwargs: Any
) -> None:
    frame = user_frame()
    if frame is None or kwargs.keys() - {"extra"}:
        current_scope().trace.flush_output()
        otherwise(level, *map(forced, args), **kwargs)
    elif logger.isEnabledFor(level):
        _message(_Log(logger, user_line(), frame.f_code.co_name), otherwise, level, *args, **kwargs)


@dataclass(frozen=True)
class _Warn:
    """`warnings.warn`, as if called from the user's line."""

    source: Source
    module: str

    def __call__(self, message: Any, category: Any) -> None:
        names = getattr(sys.modules.get(self.module), "__dict__", {})
        registry = names.setdefault("__warningregistry__", {})
        warnings.warn_explicit(message, category, *self.source, self.module, registry)


def _warn(
    otherwise: Function, /, message: Any, category: Any = None, *args: Any, **kwargs: Any
) -> None:
    frame, filters = user_frame(), warnings.filters
    if isinstance(message, Warning) and len(message.args) == 1:
        message, category = message.args[0], type(message)

    def now(*_: Any) -> None:
        otherwise(forced(message), category, *args, **kwargs)

    if frame is None or filters is not current_scope().trace.output.warning_filters:
        return now()
    where = _Warn(user_line(), frame.f_globals.get("__name__", ""))
    return _message(where, now, message, category or UserWarning)  # type: ignore[no-any-return]


def _to_stream(method: Any, otherwise: Function, /, *text: Any) -> Any:
    """`write` or `flush` of a standard stream."""
    if len(text) != (method.__name__ == "write") or not all(isinstance(x, str) for x in text):
        return otherwise(*text)
    options = {"end": "", "file": method.__self__, "flush": not text}
    _message(print, lambda *xs, **_: otherwise(*xs), *text, **options)
    return Deferred(int, len, text) if holds_traced(text) else len(*text) if text else None


def is_progress_bar(x: object) -> bool:
    bars = sys.modules.get("tqdm.std")
    return bars is not None and issubclass(x if type(x) is type else type(x), bars.tqdm)


def showing(function: Function, otherwise: Function) -> Function:
    """What to call for a function that only shows its arguments."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if active_trial() and not is_policed():
        return otherwise
    if function is print or (name in _OF_A_BAR and is_progress_bar(owner)):
        return functools.partial(_message, function, otherwise)
    if function is warnings.warn and active_trial():
        return functools.partial(_warn, otherwise)
    if name in ("write", "flush") and (owner is sys.stdout or owner is sys.stderr):
        return functools.partial(_to_stream, function, otherwise)
    if name not in NAMES:
        return otherwise
    logger: Any = logging.root if function is vars(logging).get(name) else owner
    if not issubclass(type(logger), logging.Logger) or name == "write":
        return otherwise
    if name == "log":
        return functools.partial(_log, logger, otherwise)

    def without_level(_: int, *args: Any, **kwargs: Any) -> None:
        otherwise(*args, **kwargs)

    return functools.partial(_log, logger, without_level, _LEVELS[name])
