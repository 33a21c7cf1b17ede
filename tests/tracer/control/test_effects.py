"""A host effect happens as often as in Python, however it is spelled."""

import collections
import contextlib
import cProfile
import dataclasses
import functools
import gc
import itertools
import sys

import numpy as np
import pytest
from scipy import special

import autodiff as ad
from tests.support.capture import CALLS, X, agrees, agrees_or_refuses
from tests.support.python_programs import defined

pytestmark = pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")


class Host:
    def __init__(self):
        self.stream, self.row, self.calls = itertools.count(), np.ones(3), 0
        self.pairs = (iter((i, -i)) for i in itertools.count())
        self.table = collections.defaultdict(self.stream.__next__)
        field = dataclasses.field(default_factory=self.stream.__next__)
        self.Ticket = dataclasses.make_dataclass("Ticket", [("number", int, field)])
        self.short = itertools.islice(self.stream, 7)

    @property
    def ticket(self):
        self.calls += 1
        return self.calls

    def __iter__(self):
        return self.short

    def __neg__(self):
        return next(self.stream)

    def state(self):
        return next(self.stream), self.row, self.calls, len(self.table)


EFFECTS = [
    "np.fromiter(host.stream, float, 2).sum()",
    "sum(a for a, _ in zip(host.stream, range(2)))",
    "sum([*host.short])",
    "sum(map(sum, [host.short]))",
    "len(dict(zip(host.short, 'ab')))",
    "sum(v for v in host)",
    "sum(map(host.table.__getitem__, [1]))",
    "host.table[len(host.table)]",
    "host.Ticket().number",
    "host.ticket",
    "-host",
    "special.jv(0, host.row, out=host.row)[0]",
    "special.jv(0, host.row, host.row)[0]",
    "np.cos(host.row, out=host.row)[0]",
    "np.eye(3).dot(host.row + 1, host.row)[0]",
    "host.row.max(0, host.row[:1].reshape(())) + 1",
    "np.add.at(host.row, [0], 1) or host.row[0]",
    "np.copyto(host.row, host.row + 1) or host.row[0]",
    "np.frompyfunc(lambda _: next(host.stream), 1, 1)(0)",
    "np.fromfunction(lambda i: i + next(host.stream), (1,))[0]",
    "next(next(host.pairs))",
]
BLOCKS = {
    "loop": "for _ in range(4):",
    "untaken branch": "if x[0] > 5:",
    "taken branch": "if x[0] > 0:",
}


def program(head, effect):
    source = f"def f(x, host):\n    total = 0.0\n    {head}\n        total += x[1] * ({effect})\n"
    source += "    return total + x[0]\n"

    @contextlib.contextmanager
    def maker():
        with defined(source, f"<{head} {effect}>") as f:
            f.__globals__.update(special=special)
            yield lambda: (functools.partial(f, host=(host := Host())), host.state)

    return maker()


@pytest.mark.parametrize("head", BLOCKS.values(), ids=BLOCKS)
@pytest.mark.parametrize("effect", EFFECTS)
def test_an_effect_happens_once_for_each_trip(effect, head):
    with program(head, effect) as make:
        agrees(make, "bare")


@contextlib.contextmanager
def hooks(*installers):
    events = []
    before = sys.getprofile(), sys.gettrace()
    for install in installers:
        install(lambda frame, event, argument: events.append(event))
    try:
        yield
    finally:
        sys.setprofile(before[0])
        sys.settrace(before[1])
    assert events


@pytest.mark.parametrize(
    "tool",
    [lambda: hooks(sys.setprofile), lambda: hooks(sys.setprofile, sys.settrace), cProfile.Profile],
    ids=["a profile hook", "both hooks", "cProfile"],
)
def test_under_a_profiler_effects_are_seen_and_loops_still_compile(tool):
    def settle(x):
        while x.sum() < 100:
            x = x * 2
        return x.sum()

    effect = "np.fromfunction(lambda i: i + next(host.stream), (1,))[0] + host.ticket"
    with program(BLOCKS["loop"], effect) as make, tool():
        hook = sys.getprofile()
        agrees(make, "bare")
        assert "stablehlo.while" in ad.code_hlo(ad.trace(settle), X)
        assert sys.getprofile() is hook


def sets_a_shape(x):
    a = np.concatenate([x, x[:1]])
    if x[0] > 5:
        a.shape = (2, 2)
    return np.sum(a[0])


@dataclasses.dataclass
class Parameters:
    rate: float

    @functools.cached_property
    def square(self):
        return self.rate * self.rate


def fills_a_cached_property(x):
    p, total = Parameters(x[1]), 0.0
    for v in x:
        total += p.square * v
    return total + p.square


def fibonacci(x):
    a, b, total = 1, 1, 0.0
    for _ in range(100):
        a, b = b, a + b
        total += x[0] * (b / a)
    return total


def doubles_by_subtraction(x):
    n, total = 1, 0.0
    for _ in range(70):
        n = n - (-n)
        total += x[0] / n
    return total


def goes_on_after_suppress(x):
    table, total = {0: 2.0}, 0.0
    for i in range(3):
        if table:
            with contextlib.suppress(KeyError):
                total += table[i] * x[i]
                continue
        total += 5 * x[i]
    return total


def returns_nothing_from_suppress(x):
    def look_up():
        with contextlib.suppress(KeyError):
            return {}[0]

    return x[0] if look_up() is None else x[1]


def keeps_what_suppress_did_not_overwrite(x):
    y = x[0]
    if x[1] > 0:
        y = x[2]
    with contextlib.suppress(KeyError):
        y = {}[0]
    return y


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "f",
    [
        *(fills_a_cached_property, fibonacci, doubles_by_subtraction, goes_on_after_suppress),
        *(returns_nothing_from_suppress, keeps_what_suppress_did_not_overwrite),
    ],
)
def test_it_is_as_in_python(f, call):
    agrees(lambda: f, call)


def test_a_shape_is_set_only_in_the_branch_that_is_taken():
    agrees(lambda: sets_a_shape, "bare")
    agrees_or_refuses(lambda: sets_a_shape, "compiled")


def test_a_sum_of_integers_never_wraps():
    @ad.trace
    def f(x):
        a, b = 1, 1
        while x < 200:
            a, b, x = b, a + b, x + 1
        return x * b

    with pytest.raises(OverflowError, match="64 bits"):
        ad.compile(f)(0.0)
    assert ad.compile(f)(190.0) == 200 * 144


class Forgiving:
    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        return kind is IndexError


@contextlib.contextmanager
def forgiving():
    try:  # noqa: SIM105
        yield
    except IndexError:
        pass


@pytest.mark.parametrize("manager", [Forgiving, forgiving, lambda: contextlib.suppress(IndexError)])
def test_a_context_manager_can_swallow_a_run_time_error(manager):
    def f(x):
        y = x[0]
        with manager():
            y = x[np.argmax(x) + 1]
        return 2 * y

    agrees(lambda: f, "bare")


def test_no_finaliser_is_taken_for_a_blocks_own_code():
    finalised = []

    class Litter:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            finalised.append(True)

    def f(x):
        gc.collect(0)
        Litter()
        if x[0] > 0:
            x = np.sin(x) + np.cos(x)
        return x.sum()

    usual, thresholds = gc.get_threshold(), range(20, 400, 10)
    try:
        for threshold in thresholds:
            gc.set_threshold(threshold)
            ad.clear_cache()
            assert ad.compile(f)(np.ones(3)) == pytest.approx(3 * (np.sin(1) + np.cos(1)))
    finally:
        gc.set_threshold(*usual)
    gc.collect()
    assert len(finalised) == len(thresholds)
