"""Watch a run line by line, and find its footprint, or why it would have to run again."""

from __future__ import annotations

import functools
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FrameType
from typing import Any, Self

from tracer.arrays.traced import Traced
from tracer.base import trees
from tracer.base.source import (
    BUSIEST_PACKAGES,
    is_installed,
    is_ours,
    treatment_of,
    user_line,
)
from tracer.frontend.wrappers import original
from tracer.guards import expansion, trust
from tracer.guards.ambient import Ambient
from tracer.guards.footprint import Footprint
from tracer.guards.matchers import Contents, Matcher
from tracer.guards.paths import Line, Path, Root, Use, lines_of
from tracer.guards.reads import Reached, Reads
from tracer.guards.telltales import TELLTALES
from tracer.recording import output
from tracer.recording.trace import active_scope, active_trial, is_policed, is_rewriting

Hook = Callable[[FrameType, str, Any], Any]

TOO_COSTLY = "checking all that it reads would take longer than tracing it"
_TOO_LONG = "its first run was too long to observe"
_SECONDS_PER_READ, _SECONDS_PER_ITEM = 3e-7, 2e-8


class _TooCostly(Exception):
    pass


class Observer:
    """A context manager. It never raises, and changes nothing that the run could see."""

    def __init__(
        self,
        roots: tuple[Any, Any],
        *,
        allowance: float = math.inf,
        most_events: float = math.inf,
        twins: Mapping[int, Any] = {},
        is_complete: bool = True,
    ) -> None:
        """It gives up once a guard would take `allowance` seconds, or after so many events.

        `twins` has the originals of stand-in generators. Unless it `is_complete`, it only
        gathers the reads that it can.
        """
        self._is_complete = is_complete
        self._allowance, self._events_left = allowance, most_events
        self.obstacle: str | None = None
        self.contents: list[tuple[int, Matcher]] = []
        self.held_bytes = 0
        self.own_seconds = 0.0
        """The time spent on reading state."""
        self.strings: set[str] = set()
        """The literals on the lines that have run, and the strings that they can reach."""
        self.paths: set[Path] = set()
        self.libraries: set[str] = set()
        """The trusted modules whose Python has run."""
        self._content_seconds = 0.0
        self._hooks: dict[tuple[int, int], tuple[CodeType, Any, Hook | None]] = {}
        self._is_on = False
        self._call_hook: Hook | None = None
        """Python 3.11 may still call a hook that a finaliser has just removed, so we hold it."""
        self.reads = Reads(roots, functools.partial(_unpatched, twins))
        self.footprint, self.ambient = Footprint(self.reads), Ambient(self.reads)

    @property
    def seconds(self) -> float:
        """Roughly what its guard would take."""
        reads, items = len(self.reads.all), self.reads.item_count
        return reads * _SECONDS_PER_READ + items * _SECONDS_PER_ITEM + self._content_seconds

    def __enter__(self) -> Self:
        if sys.gettrace() is not None:
            self.obstacle = "a debugger or a coverage tool is watching it"
            return self
        self._is_on = True
        self._safely(self._catch_up)
        if self._is_on:
            self._call_hook = self._on_call
            sys.settrace(self._call_hook)
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_on and sys.gettrace() != self._on_call:
            self._is_on, self.obstacle = False, "it starts a debugger or a tracer"
        self._stop()
        self._hooks.clear()
        self._call_hook = None

    def _stop(self) -> None:
        self._is_on = False
        if sys.gettrace() == self._on_call:
            sys.settrace(None)

    def _safely(self, work: Callable[..., object], *args: Any) -> None:
        start = time.perf_counter()
        try:
            work(*args)
        except _TooCostly:
            self._give_up(TOO_COSTLY)
        except Exception as error:  # whatever we cannot read, we cannot guard
            self._refuse(f"a read of its state raises {error!r}")
        self.own_seconds += time.perf_counter() - start

    def _give_up(self, why: str) -> None:
        self.obstacle = why
        self._stop()

    def _refuse(self, why: str) -> None:
        if self._is_complete and self._is_on:
            self._give_up(f"{why}, at {user_line()}")

    def _catch_up(self) -> None:
        """Read all that has come within reach."""
        footprint = self.footprint
        while self._has_more():
            found = footprint.unexpanded.popleft()
            seconds = len(found.value) * _SECONDS_PER_READ if type(found.value) is tuple else 0
            if not self._is_complete and seconds > self._allowance / 10:
                continue
            self._afford(seconds)
            expansion.RULES[found.kind](footprint, found)
            if footprint.unknown and self._is_complete:
                return self._refuse(f"it uses `{footprint.unknown.name}`, which we cannot see into")
        while footprint.uncopied and self._is_complete:
            found, plan = footprint.uncopied.popleft()
            self._copy(found, plan(found.value))
        return None

    def _has_more(self) -> bool:
        while strings := self.reads.new_strings:
            self.reads.new_strings = []
            self.strings.update(strings)
            self.footprint.add_strings(strings)
        return bool(self.footprint.unexpanded)

    def _afford(self, seconds: float) -> None:
        if self.seconds + seconds > self._allowance:
            raise _TooCostly

    def _copy(self, found: Reached, contents: Contents) -> None:
        self._afford(contents.seconds)
        matches, size = contents.snapshot()
        self.contents.append((found.number, matches))
        self._content_seconds += contents.seconds
        self.held_bytes += size

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Hook | None:
        code, namespace = frame.f_code, frame.f_globals
        self._events_left -= 1
        if namespace.get("__package__") in BUSIEST_PACKAGES and id(code) not in TELLTALES:
            return None
        if not self._is_on:  # another hook has put this one back
            return None
        if self._events_left < 0:
            self._give_up(_TOO_LONG)
            return None
        if (key := (id(code), id(namespace))) not in self._hooks:
            self._safely(self._meet, frame)
        return self._hooks[key][2] if key in self._hooks else None

    def _meet(self, frame: FrameType) -> None:
        """Decide how to watch some code, unless that may change."""
        code, namespace, footprint = frame.f_code, frame.f_globals, self.footprint
        hook: Hook | None = None
        if why := trust.impurity_of(str(namespace.get("__name__")), code):
            return None if _is_excused(frame) else self._refuse(why)
        if rule := TELLTALES.get(id(code)):
            variables = [frame.f_locals[name] for name in code.co_varnames[: code.co_argcount]]
            rule(footprint, self.ambient, variables)
            return self._catch_up()
        if trust.is_library(namespace):
            self.libraries.add(namespace["__name__"])
            is_watched = trust.package_of(namespace["__name__"]) in trust.NUMERICAL - trust.OURS
            if is_watched and not trust.IMPURE_NAMES.isdisjoint(code.co_names):
                hook = self._line_hook(frame, self._in_library)
        elif self._enter(frame):
            hook = self._line_hook(frame, self._in_observed_code)
        else:
            # SciPy makes some of its functions with `exec`, in no module.
            is_users = treatment_of(namespace).is_blamed and not is_installed(namespace)
            if is_users and "__name__" in namespace and not _is_excused(frame):
                self._refuse(f"`{code.co_qualname}` runs, and we cannot tell what led to it")
            return None
        self._hooks[id(code), id(namespace)] = code, namespace, hook
        return None

    def _enter(self, frame: FrameType) -> bool:
        code, namespace, footprint = frame.f_code, frame.f_globals, self.footprint
        is_reached = footprint.enter(code, namespace)
        if not is_reached and footprint.has_attribute(code.co_name):  # a library has looked it up
            footprint.use(Root.ATTRIBUTE, code.co_name)
            self._catch_up()
            is_reached = footprint.enter(code, namespace)
        if not is_reached and _is_tree_rule(frame):
            footprint.adopt(namespace)
            is_reached = True
        self._catch_up()
        return is_reached

    def _line_hook(self, frame: FrameType, visit: Callable[[Line, FrameType], bool]) -> Hook:
        """`visit` says whether it is done with a line."""
        lines = dict(lines_of(frame.f_code))

        def visit_once(number: int | None, frame: FrameType) -> None:
            if number in lines and visit(lines[number], frame):
                del lines[number]

        def on_line(frame: FrameType, event: str, _: Any) -> Hook | None:
            self._events_left -= 1
            if frame.f_lineno in lines and self._is_on and event == "line":
                self._safely(visit_once, frame.f_lineno, frame)
            elif self._events_left < 0 and self._is_on:
                self._give_up(_TOO_LONG)
            return frame.f_trace

        visit_once(None, frame)
        return on_line

    def _in_observed_code(self, line: Line, frame: FrameType) -> bool:
        for path in line.paths:
            is_missed = path.use is Use.HOOKED and not _are_calls_hooked()
            self.footprint.add_path(
                path._replace(use=Use.LOAD) if is_missed else path, frame.f_globals
            )
        self.paths.update(line.paths)
        self.reads.new_strings += line.strings
        self._catch_up()
        return all(path.use is not Use.HOOKED for path in line.paths)

    def _in_library(self, line: Line, frame: FrameType) -> bool:
        for root, name, steps, _ in line.paths:
            used = ".".join(map(str, (name, *steps[:1])))
            if root is Root.GLOBAL and used in trust.IMPURE_PATHS:
                self._refuse(f"`{frame.f_globals['__name__']}` uses `{used}` for it")
        return True


def _are_calls_hooked() -> bool:
    return is_policed() if active_trial() else is_rewriting()


def _unpatched(twins: Mapping[int, Any], x: Any) -> Any:
    if issubclass(type(x), Traced) and (scope := active_scope()):
        return next((array for _, array, y in scope.trace.taken_over or () if y is x), x)
    return twins.get(id(x), original(x))


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_excused(frame: FrameType) -> bool:
    """Whether it shows a recorded message, or seeds a copy whose state is then set."""
    excuses = output.__name__, "numpy.random._pickle"
    return any(x.f_globals.get("__name__") in excuses for x in _callers(frame))


def _is_tree_rule(frame: FrameType) -> bool:
    """JAX requires that the functions which open and build a registered class be pure."""
    if not treatment_of(frame.f_globals).is_blamed:
        return False
    return next(x for x in _callers(frame) if is_ours(x.f_globals)).f_globals is vars(trees)
