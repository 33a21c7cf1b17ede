"""Loops as people write them, with no decorator: right, and compiled once."""

import collections
import dataclasses
import importlib
import itertools
import logging
import math
import random
import re
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from tqdm import tqdm

import autodiff as ad
from lowering.passes.optimiser import optimise
from lowering.runtime.calls import record_call
from lowering.runtime.signature import Arguments
from tests.support.capture import X, agrees, agrees_or_refuses
from tracer import ops
from tracer.recording.log import Log

N = 200
RAIN = 3 * np.abs(np.sin(0.37 * np.arange(N)))
Sample = collections.namedtuple("Sample", "time value site")
SAMPLES = [Sample(0.1 * k, math.sin(k), "abc"[k % 3]) for k in range(N)]
LOG = logging.getLogger(__name__)
COMPILED = {}


def compiled(f):
    """Register a function whose trace must be much shorter than its loop."""
    COMPILED[f.__name__] = lambda: f
    return f


def compiled_with_state(make):
    COMPILED[make.__name__] = make
    return make


@dataclasses.dataclass
class Vector:
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __abs__(self):
        return math.sqrt(self.x**2 + self.y**2)


@dataclasses.dataclass
class Planet:
    position: Vector
    velocity: Vector
    trail: list = dataclasses.field(default_factory=list)

    @property
    def pull(self):
        return -1 / abs(self.position) ** 3 * self.position

    def move(self, dt):
        self.velocity += dt * self.pull
        self.position += dt * self.velocity
        self.trail.append((self.position.x, self.position.y))


@compiled
def objects_and_operators(x):
    planet = Planet(Vector(x[0], 0.0), Vector(0.0, 0.5 * x[1]))
    for _ in range(N):
        planet.move(0.01)
    return np.array(planet.trail)[::10].var()


class Rod:
    def __init__(self):
        self.u, self.work, self.time, self.energies = np.zeros(6), np.zeros(6), 0.0, []

    def step(self, rate, end):
        self.u[0] = 0
        self.u[-1] = end
        np.multiply(self.u, self.u, out=self.work)
        self.u[1:-1] += rate * np.diff(self.u, 2) - 0.01 * self.work[1:-1]
        self.time += 0.1
        self.energies.append(self.work.sum())


@compiled_with_state
def a_captured_model():
    rod = Rod()

    def f(x):
        for _ in range(N):
            rod.step(0.1 * x[0], x[1])
        return np.mean(rod.energies)

    return f, lambda: vars(rod)


@compiled
def a_host_clock(x):
    rod = Rod()
    while rod.time < 0.1 * N:
        rod.step(0.1 * x[0], x[1])
    return sum(rod.energies) / len(rod.energies)


@compiled
def dictionaries_of_lists(x):
    series, others, totals, y = collections.defaultdict(list), {}, collections.defaultdict(int), 1
    for _ in range(N):
        y = np.cos(y * x[0])
        series["y"].append(y)
        others.setdefault("y", []).extend([y, y * y])
        totals["y"] += y
    return np.std(series["y"]) + max(others["y"]) + totals["y"]


@compiled
def appends_under_a_condition(x):
    u, snapshots = x.copy(), []
    for n in range(N):
        u += 0.01 * np.sin(u)
        if n % 20 == 0:
            snapshots += [{"n": n, "u": u.copy()}]
    return sum(s["n"] * s["u"].sum() for s in snapshots)


@compiled
def reads_the_last_items(x):
    ys = [x[0], x[1]]
    while len(ys) < N:
        ys.append(0.5 * ys[-1] - 0.2 * x[2] * ys[-2] + 0.1)
    return np.linalg.norm(ys)


@compiled
def a_preallocated_list(x):
    ys = [0.0] * N
    for i in range(1, N):
        ys[i] = 0.5 * np.tanh(x[0] * ys[i - 1]) + x[1] * RAIN[i]
    return sum(y * y for y in ys)


@compiled
def a_bounded_deque(x):
    past = collections.deque([x[0]] * 20, maxlen=20)
    for _ in range(N):
        past.append(0.9 * past[-1] + 0.1 * x[1] * np.sin(past[0]))
    return np.mean(past)


@compiled
def a_delay_line(x):
    pipe, stock = collections.deque([0.0] * 5), x[0]
    for _ in range(N):
        stock += pipe.popleft() - 0.06 * x[1] * stock + 0.01
        pipe.append(0.1 * stock)
    return stock + pipe[0]


@compiled
def a_moving_window(x):
    window, y = [], x[0]
    for rain in RAIN:
        window.append(y)
        if len(window) > 3:
            window.pop(0)
        y = 0.5 * np.mean(window) + x[1] * rain
    return y


def euler(slope, y, times):
    yield y
    for start, stop in itertools.pairwise(times):
        y = y + (stop - start) * slope(y)
        yield y


@compiled
def a_generator_function(x):
    return np.stack(list(euler(np.sin, x, np.linspace(0, 1, N)))).std()


SERIES = importlib.import_module("pandas").Series(RAIN) if find_spec("pandas") else RAIN


@compiled
def records_and_tables(x):
    table = {sample.time: sample.value for sample in SAMPLES}
    total = sum((value - x[0] * time) ** 2 for time, value, _ in SAMPLES)
    total += np.sum([value * np.cos(x[1] * time) for time, value in table.items()])
    for rain, row in zip(SERIES, [np.full(3, r) for r in RAIN.tolist()], strict=True):
        total = 0.9 * total + rain * (row @ x)
    return total


@compiled
def grids(x):
    u = np.ones((15, 15))
    for i, j in itertools.product(range(1, 15), repeat=2):
        u[i, j] = 0.4 * (u[i - 1, j] + x[0] * u[i, j - 1])
    for index in np.ndindex(u.shape):
        u[index] += np.sin(u[index] * x[1])
    return u.sum()


@compiled
def messages(x):
    y = x
    for k in tqdm(range(N), disable=True):
        y = np.cos(y)
        if k % 50 == 0:
            print(f"{k:3d} [{'#' * (k // 50):<4}] {y[0]:.3f}", y.round(3), sep=" | ")
        if y[0] > 0.8:
            sys.stdout.write("large: " + str(k) + "\n")
    print("done", y.round(4))
    return y.sum()


@compiled_with_state
def draws():
    rng, own = np.random.default_rng(0), random.Random(1)

    def f(x):
        s = np.ones(2)
        for _ in range(N):
            s = 0.9 * s + rng.normal(x[0], x[1], 2) + rng.uniform(-x[2], x[2])
            s += rng.exponential(x[0]) * rng.lognormal(0, 0.1 * x[1]) + own.gauss(0, x[2])
        return s @ s

    return f, lambda: (rng.random(), own.random())


@compiled
def cases_with_no_else(x):
    y = x[0]
    for k in range(N):
        if k % 2 == 0:
            rate = x[1]
        elif k % 2 == 1:
            rate = -x[2]
        y = np.sin(y + 0.1 * rate)
    return y


@compiled
def counts_with_add_at(x):
    counts = np.zeros(3)
    for rain in RAIN:
        x = np.sin(x) + rain
        np.add.at(counts, [0, 0, 2], 0.1)
    return x @ counts


@compiled
def inside_a_try(x):
    try:
        for rain in RAIN:
            try:
                x = np.sin(x) + rain
            finally:
                x = 0.5 * x
        return x.sum()
    except np.linalg.LinAlgError:
        return 1e10


@compiled
def writes_after_a_leapfrog(x):
    start = 1.0 * x
    old, u = 2 * x, start
    while np.abs(u - old).max() > 1e-13:
        old, u = u, 0.5 * np.cos(u) + 0.1 * x
    u *= 2
    old[0] = 1
    return u @ old + start.sum()


@compiled
def objects_made_in_a_loop(x):
    points = []
    for rain in RAIN:
        point = Vector(x[0] * rain, x[1])
        points.append(point)
    points[0].y, point.y = 2.0, 3.0
    return sum(point.x * point.y for point in points)


def operations_in(make):
    made = make()
    report = str(ad.explain(ad.grad(made[0] if type(made) is tuple else made), X))
    return int(re.search(r"trace: .* for ([\d,]+) op", report)[1].replace(",", ""))


@pytest.mark.parametrize("name", COMPILED)
def test_a_loop_compiles_once(name):
    agrees(COMPILED[name], "bare")
    assert operations_in(COMPILED[name]) < N


@pytest.mark.breadth
@pytest.mark.parametrize("name", sorted(COMPILED.keys() - {"a_captured_model"}))
def test_each_compiled_call_does_what_python_does(name):
    agrees(COMPILED[name], "compiled", times=2)


@pytest.mark.filterwarnings("ignore:.*traced again")
def test_a_compiled_call_changes_a_captured_model():
    agrees(a_captured_model, "compiled", times=2)


@pytest.mark.parametrize("wrap", [lambda f: f, ad.compile])
def test_log_records_have_their_values_and_their_line(wrap, caplog):
    def f(x):
        for k in range(N):
            x = np.cos(x)
            LOG.debug("never %s", x)
            if k % 60 == 0:
                LOG.info("%d: %.4f", k, x[0])
        return x.sum()

    caplog.set_level(logging.INFO, LOG.name)
    f(X), wrap(ad.grad(f))(X)
    records = [(r.getMessage(), r.lineno, r.funcName, r.levelname) for r in caplog.records]
    assert len(records) == 8 and records[:4] == records[4:]


def test_a_missing_case_that_happens_is_an_error():
    def f(x):
        if x > 0:
            y = x
        elif x < 0:
            y = -x
        return y

    f = ad.compile(f)
    assert f(-2.0) == 2
    with pytest.raises(ad.TracingError, match=r"test_default_loops.py:\d+: no case"):
        f(0.0)


def handler_in_the_loop(x):
    for k in range(30):
        try:
            x = 0.5 * x + RAIN[7 * k]
        except IndexError:
            x = 2 * x
    return x.sum()


def changes_a_known_array_with_at(x):
    a, b = np.ones(3), np.ones(3)
    if x[0] < 0:
        np.maximum.at(a[1:], [0], 2.0)
    for _ in range(31):
        x = np.sin(x)
        np.negative.at(b, [0])
    return x @ (a + b)


def handler_around_the_loop(x):
    try:
        for k in range(30):
            x = 0.5 * x + RAIN[7 * k]
    except IndexError:
        x = 2 * x
    return x.sum()


def handler_of_a_stand_ins_error(x):
    for k in range(30):
        try:
            x = x + {3: 1.0}[k]
        except BaseException:
            x = np.sin(x)
    return x.sum()


def changes_the_table_that_it_runs_over(x):
    table, total = dict.fromkeys(range(30), 1.0), 0
    for value in table.values():
        total += value * x[0]
        table[29] = total
    return total


def writes_after_a_branch(x):
    a, known = 2 * x, np.ones(3)
    b = a / 2 if a.max() > 10 else a
    c = known if x[0] > 0 else 3 * x
    b[0], known[1] = x[1], 5
    return a @ b + c @ x


def one_object_in_two_lists(x):
    everyone, young = [], []
    for rain in RAIN[:20]:
        everyone.append(agent := Vector(x[0] * rain, 1.0))
        young.append(agent)
    young[5].x = 0.0
    return sum(agent.x for agent in everyone)


def one_record_for_several_trips(x):
    records, record = [], None
    for k in range(20):
        if k % 5 == 0:
            record = {"y": k * x[0]}
        records.append(record)
    records[6]["y"] = x[1]
    return sum(record["y"] for record in records)


def extends_by_what_it_has_added(x):
    ys = [x[0]]
    ys.extend(0.5 * ys[-1] + x[1] for _ in range(20))
    return sum(ys)


def stores_into_its_pairs(x):
    a, v = x[0] * RAIN[:20], x[1] * RAIN[:7]
    for i, (p, q) in enumerate(itertools.pairwise(a)):
        a[i + 1] = 0.5 * (p + q)
    for (i, p), (j, q) in itertools.combinations(enumerate(v), 2):
        v[i] += 0.01 * q
        v[j] -= 0.01 * p
    return a.sum() + v @ v


def changes_the_rows_that_it_runs_over(x):
    a, total = np.outer(RAIN[:20], x), 0
    for row in list(a):
        a *= 0.99
        total += row.sum()
    return total


def one_traced_item_in_a_long_list(x):
    sources, out = [0.0] * N, np.zeros(N)
    sources[N // 2] = x[0]
    for i in range(N):
        out[i] = 2 * sources[i]
    return out.sum()


def chooses_a_list(x):
    even, odd = [], []
    for k in range(20):
        (odd if k % 2 else even).append(k * x[0])
    return sum(even) + 2 * sum(odd)


def prints_with_options(x):
    with np.printoptions(precision=2):
        for _ in range(20):
            print(x := np.cos(x))
    return x.sum()


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
@pytest.mark.parametrize("call", ["bare", "compiled"])
@pytest.mark.parametrize(
    "f",
    [
        handler_in_the_loop,
        changes_a_known_array_with_at,
        handler_around_the_loop,
        handler_of_a_stand_ins_error,
        changes_the_table_that_it_runs_over,
        writes_after_a_branch,
        one_object_in_two_lists,
        one_record_for_several_trips,
        extends_by_what_it_has_added,
        stores_into_its_pairs,
        changes_the_rows_that_it_runs_over,
        one_traced_item_in_a_long_list,
        chooses_a_list,
        prints_with_options,
    ],
)
def test_what_is_easy_to_get_wrong(f, call):
    agrees(lambda: f, call)


def test_a_write_into_an_array_that_is_listed_twice_is_never_lost():
    def f(x):
        history = []
        for k in range(20):
            x = np.cos(x) if k % 5 == 0 else x
            history.append(x)
        history[1] *= 2
        return np.sum(history)

    agrees_or_refuses(lambda: f, "bare")
    agrees(lambda: f, "compiled")


@pytest.mark.parametrize("f", [messages, a_captured_model()[0]])
def test_what_is_printed_or_kept_costs_no_second_run(f):
    recording = record_call(ad.grad(f), Arguments((X,), {}), computes_kept=True)
    recording.kept.release()
    assert sum(node.op is ops.loop for node in optimise(recording.region).nodes) == 2


def test_compile_unrolls_a_loop_whose_arrays_it_cannot_tell_apart():
    def f(x):
        history = []
        for _ in range(20):
            history.append(x := np.cos(x))
        x *= 2
        return np.sum(history)

    agrees(lambda: f, "compiled")


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
@pytest.mark.parametrize(
    ("kind", "risky"),
    [
        ("over", lambda y: np.exp(1000 * y)),
        ("under", lambda y: np.exp(-1000 * y)),
        ("divide", lambda y: 1 / (y - y)),
        ("invalid", lambda y: np.sqrt(-y)),
        ("all", lambda y: np.sinc(y - y) + y),
    ],
)
def test_errstate_raises_where_numpy_does(kind, risky):
    def f(x):
        try:
            with np.errstate(**{kind: "raise"}):
                return risky(x).sum()
        except FloatingPointError:
            return x @ x

    agrees(lambda: f, "bare")


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
def test_a_handler_works_in_a_loop_that_is_run_to_count_its_list():
    def f(x):
        ys = [x[0]]
        for k in range(30):
            if x[1] > 0.1 * k:
                ys.append(x[2])
            try:
                x = 0.5 * x + RAIN[7 * k]
            except IndexError:
                x = 2 * x
        return x.sum() + np.sum(ys)

    agrees(lambda: f, "bare")


@pytest.mark.parametrize("depth", [2, 4, 8])
def test_tracing_is_linear_in_the_depth(depth):
    def nest(depth, state, x):
        for i in range(10):
            state = nest(depth - 1, state, x) if depth > 1 else np.sin(state + x * i)
        return state

    record_call(lambda x: nest(depth, 0.0, x), Arguments((1.0,), {}), log=(log := Log()))
    assert depth <= log.rolled_loops <= sum(range(1, depth + 1))  # the nth loop is rolled n times


def test_a_loop_on_the_host_is_not_traced():
    def f(x):
        table = np.zeros(10)
        for i in range(N):
            table[i % 10] += math.sin(i)
            kinds.add(type(i))
        return table[:3] @ x

    kinds = set()
    agrees(lambda: f, "bare")
    assert kinds == {int} and operations_in(lambda: f) < 10


def test_the_warning_names_a_loop_that_has_ended(monkeypatch):
    def f(x):
        for _ in range(30):
            x = np.append(x, x[-1] ** 0.5)
        return ad.grad(lambda y: np.sum(np.diff(np.sin(y), 20)))(x)

    monkeypatch.setattr(
        "tracer.recording.log.LONG_TRACE", operations_in(lambda: lambda x: f(x)[0]) - 5
    )
    with pytest.warns(ad.PerformanceWarning, match=rf"py:{f.__code__.co_firstlineno + 1}: .*`x`"):
        ad.compile(f)(X)


def test_a_list_too_long_for_memory_is_refused(monkeypatch):
    def f(x):
        history = []
        for _ in range(10**12):
            history.append(x := np.sin(x))

    monkeypatch.setattr("tracer.recording.log.LONGEST_TRACE", 100)
    monkeypatch.setattr("tracer.recording.log.LONG_TRACE", 100)
    with pytest.raises(ad.TracingError, match="too much memory"):
        ad.compile(f)(X)
