"""`ad.trace` and the combinators, against plain Python and finite differences."""

import collections
import copy
import linecache
import math
import re
import types

import numpy as np
import pytest

import autodiff as ad
from tests.support.kernels import without_kernels
from tests.support.references import assert_gradients, assert_same, check, wave, weighted

X, M = wave(5), wave(4, 4)
ORDER = np.array([2, 0, 2])
ROLLED = []


def rolled(*args):
    """Register a function whose control flow must all compile."""
    return lambda f: ROLLED.append(pytest.param(f, args, id=f.__name__)) or f


@rolled(M, wave(4, 4, phase=1))
def nested_sweeps(u, k):
    for _ in range(2):
        for i in range(1, 3):
            for j in range(2, 0, -1):
                u[i, j] += k[i, j] * np.sin(u[i - 1, j] + u[i, j + 1])
    return u


@rolled(M, np.int64(3))
def run_time_and_triangular_bounds(a, n):
    total = 0
    for i in range(n):
        for j in range(i + 1, 4):
            total += a[i, j] * a[j, i]
    for _ in range(n, 0):
        total = total * total
    return total


@rolled(M, X)
def over_arrays(m, x):
    out = np.zeros(5)
    for i, (row, scale) in enumerate(zip(m, reversed(x), strict=False), 1):
        row *= scale
        out[i] = row @ row + x[i - 1 : i + 1].prod()
    return out, m, i


@rolled(X)
def exits(x):
    total = 0.0
    for v in x:
        if v < -0.5:
            continue
        if total > 0.9:
            break
        total += v * v + 0.2
    else:
        total = -total
    for v in x:
        if -0.99 < v < -0.5 and not total < 0:
            return total * v
    return total


@rolled(3.0)
def newton(a):
    x, error, steps = a, 1, 0
    while error > 1e-14 and steps < 50:
        step = (x * x - a) / (2 * x)
        x, error, steps = x - step, abs(step), steps + 1
    return x


@rolled(M)
def sinkhorn(cost):
    kernel, v = np.exp(-cost), np.ones(4)
    while True:
        u = 0.25 / (kernel @ v)
        previous, v = v, 0.25 / (kernel.T @ u)
        if np.max(abs(v - previous)) < 1e-14:
            return np.sum(u[:, None] * kernel * v * cost)


@rolled(wave(4))
def reads_captured_arrays(x):
    state, order = M[0].copy(), ORDER.astype(np.int32)
    for t in range(3):
        state[order[t]] += x[ORDER[t]] * X[t : t + 2].sum()
        state[:] = np.sin(M.dot(state) + M[t] * x + M[:, t].clip(x, None))
    return state * M[np.argmax(x), 1] + M.take(np.argmin(x))


@rolled(wave(40))
def indices_come_from_the_counter_alone(x):
    grid = np.linspace(0, 1, 40)
    for i in range(4):
        odd = i + 1
        while odd % 2 == 0:
            odd //= 2
        x = np.sin(x) + x[odd] * np.interp(0.21 * i, grid, x)
    return x


@rolled(X, np.int64(4))
def three_buffers_rotate(u, n):
    older, newer = np.zeros_like(u), np.ones_like(u)
    for _ in range(5):
        newer[1:-1] = np.sin(u[2:]) - 0.5 * older[1:-1]
        older, u, newer = u, newer, older
    first = older
    for _ in range(n):
        newer[:] = older * u
        u, older, newer = older, newer, u
    return older, u, newer, first


@rolled(X)
def built_in_conversions(x):
    total = 0.0
    for t in range(4):
        place = 2 * x[t] + total
        cells = int(place), round(place), math.floor(place), math.ceil(place)
        total += float(x[sum(cells) % 5] * x[max(t - 1, 0)]) + float(t) * x[min(4, t + 2, 9)]
        if any(x * total > 9) or all([total > 9, bool(x[t])]):
            break
    return total


@rolled(X)
def writes_into_what_numpy_made(x):
    scaled = 2 * X
    scaled[0] = x[1]
    picked = X[ORDER]
    for t in range(3):
        picked += np.sin(scaled[t] * picked)
    return picked


@rolled(X, 2.0)
def counted_while(x, scale):
    time, steps = 0.0, 0
    while time < 1:
        x, time, steps = x + 0.01 * np.sin(x + time), time + 0.01, steps + 1
    return x * steps + scale / 10**30


@rolled(X)
def counted_combinator(x):
    return ad.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, np.sin(s[1])), (0, x))[1]


@rolled(X)
def buffers_trade_places(u):
    old = np.zeros_like(u)
    for _ in range(7):
        old[1:-1] = np.sin(u[2:]) + 0.5 * u[:-2]
        u, old = old, u
    return u


@rolled(X, 0.1)
def number_becomes_array(p, rate):
    velocity = 0
    for _ in range(6):
        velocity = 0.5 * velocity + np.sin(p) + 0.1 * np.sum(velocity)
        p = p - rate * velocity
    return p


@rolled(X)
def jacobi_to_a_tolerance(u):
    first, v, change = u, u.copy(), 1.0
    while change > 1e-3:
        v[1:-1] = (u[2:] + u[:-2]) / 2
        change = abs(u - v).max()
        u, v = v, u
    return u, first


@rolled(X)
def python_numbers_in_branches(x):
    count, width, fine = 0, 1.0, True
    for i in range(5):
        if i + 1 < 5 and x[i + 1] > 0:
            count, width = count + 1, width * 1.5
        else:
            width, fine = width / (i + 1), fine and x[i] > -2
    return x * count * width if fine is True else x


@rolled(X)
def attributes_updated_in_place(x):
    body = types.SimpleNamespace(position=x, forces={"drag": x * x})
    for _ in range(4):
        body.position += np.sin(body.forces["drag"])
        body.forces["drag"] *= 0.5
    return body.position


State = collections.namedtuple("State", "position speed")


class Base:
    def force(self, x):
        return -x if x > 0 else -2 * x


class Spring(Base):
    def __init__(self):
        self.__stiffness = 0.3

    @property
    def stiffness(self):
        return self.__stiffness

    def force(self, x):
        return self.stiffness * super().force(x) * self.__stiffness


class Chain:
    def __init__(self, masses):
        self.masses = masses

    @property
    def weight(self):
        total = 0.0
        for mass in self.masses:
            total += mass if mass > 0 else np.sin(mass)
        return total


@rolled(X)
def properties_are_calls(x):
    chain = Chain([x[0], x[3]])
    while chain.weight < 5:
        chain = Chain([2 * chain.masses[0], chain.masses[1]])
    return chain.weight


def record(history, i, value):
    history[i] = value


@rolled(0.7, -1.0)
def methods_closures_and_helpers(x, v):
    spring, state, history = Spring(), State(x, v), np.empty(6)

    def advanced(s):
        slopes = [s.speed]
        slopes.append(spring.force(s.position))
        return State(*(old + 0.4 * slope for old, slope in zip(s, slopes, strict=True)))

    for i in range(6):
        state = advanced(state)
        record(history, i, (lambda s: s.position or 1.0)(state))
    return history


@pytest.mark.parametrize(("f", "args"), ROLLED)
def test_it_compiles_and_equals_python(f, args):
    def loss(*xs):
        return weighted(ad.trace(f)(*xs))

    assert_same(ad.compile(ad.trace(f))(*copy.deepcopy(args)), f(*copy.deepcopy(args)))
    assert "stablehlo.while" in ad.code_hlo(ad.trace(f), *args)
    assert_gradients(ad.compile(lambda *xs: ad.gradient(loss, *xs))(*args), loss, args)


@pytest.mark.parametrize(("f", "args"), ROLLED)
def test_it_is_the_same_without_native_kernels(f, args):
    with without_kernels():
        assert_same(ad.compile(ad.trace(f))(*copy.deepcopy(args)), f(*copy.deepcopy(args)))


TO_SECOND_ORDER = {"run_time_and_triangular_bounds", "over_arrays", "exits", "newton"}
TO_SECOND_ORDER |= {"counted_combinator", "buffers_trade_places", "python_numbers_in_branches"}


@pytest.mark.breadth
@pytest.mark.parametrize(("f", "args"), [case for case in ROLLED if case.id in TO_SECOND_ORDER])
def test_both_modes_to_second_order_and_vmap(f, args):
    ad.testing.check_gradients(ad.trace(f), *args, order=2)
    slope = ad.grad(lambda *xs: weighted(ad.trace(f)(*xs)))
    items = [(args[0] * scale, *args[1:]) for scale in (1, 0.3, 1.6)]
    stacks = map(np.stack, zip(*items, strict=True))
    assert_same(ad.vmap(slope)(*stacks), np.stack([slope(*item) for item in items]))


def test_the_program_does_not_grow_with_the_trip_count():
    def lines(count):
        def f(u):
            for i in range(count):
                u = np.sin(u) * i
            return u.sum()

        return ad.code_hlo(ad.grad(ad.trace(f)), X).count("\n")

    assert lines(10) == lines(100_000)


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
def test_a_number_that_only_shares_a_loop_with_traced_state_stays_usable():
    def f(x):
        n = 1
        for _ in range(3):
            x, n = np.sin(x), 2 * n
        return np.zeros(n) + x.sum()

    assert_same(ad.compile(ad.trace(f))(X), f(X))


def test_one_executable_serves_all_trip_counts(compiles):
    slopes = [ad.grad(ad.trace(newton))(a) for a in (1.0, 4.0, 1e6)]
    np.testing.assert_allclose(slopes, [0.5, 0.25, 5e-4])
    assert compiles() == 1


def chain(x, steps):
    for i in range(steps):
        x = x + 0.1 * np.sin(x + i)
    return np.sum(x * x)


@pytest.mark.parametrize(
    "schedule", [None, ad.Periodic(1), ad.Periodic(4), ad.Binomial(1), ad.Binomial(3)], ids=str
)
def test_every_schedule_for_every_trip_count(schedule):
    slope = ad.grad(ad.trace(chain, checkpointing=schedule))
    for steps in (13, *map(np.int64, (0, 1, 2, 3, 4, 5, 11, 70))):
        assert_gradients([slope(X, steps), None], chain, [X, steps])


def test_checkpoints_bound_the_memory():
    def temp_bytes(schedule, steps=10_000):
        slope = ad.grad(ad.trace(chain, checkpointing=schedule))
        return ad.analyze(slope, np.zeros(125_000), steps).temp_bytes

    assert temp_bytes(ad.Binomial(32)) <= 100e6
    assert temp_bytes(ad.Periodic(100)) <= 250e6
    assert temp_bytes(None) <= 2**30
    assert temp_bytes(None, 200) > 200e6
    with ad.with_config(tape_budget_bytes=20_000_000):
        assert temp_bytes(None, 200) < 40e6


def test_in_xla_an_element_costs_no_copy_and_no_tape_of_its_array():
    def sweep(u, a):
        for i in range(1, len(u)):
            u[i] = np.tanh(u[i - 1] * a[i] + u[i])
        return np.sum(u**2)

    size = 6000
    with without_kernels():
        report = ad.analyze(ad.grad(ad.trace(sweep), (0, 1)), wave(size), wave(size, phase=1))
    assert report.temp_bytes < 12 * 8 * size
    copies = re.findall(rf"f64\[{size}\]\S* copy\(", report.xla_text.partition("\nENTRY")[0])
    assert not copies or ad.devices()[0].platform == "gpu"  # where reads are not ordered


def test_an_untaken_branch_adds_exactly_zero():
    def f(w, x):
        if x[0] > 0:
            return np.sum(np.log(x) @ w)
        return 2 * np.sum(w)

    assert_same(ad.grad(ad.trace(f))(M, -np.ones(4)), np.full((4, 4), 2.0))


class Noisy:
    def __init__(self):
        self.rng, self.calls, self.log = np.random.default_rng(0), 0, []

    @property
    def draw(self):
        return self.rng.random()


def appends(x, host):
    for i in range(4):
        x = np.sin(x)
        host.log.append(i)
    return x


def counts_in_a_branch(x, host):
    for v in x:
        if v > 0:
            host.calls += 1
    return x * host.calls


def draws_rarely(x, host):
    for _ in range(40):
        if host.rng.random() < 0.05:
            x = 2 * x
    return x


def draws_through_a_property(x, host):
    for _ in range(4):
        x = x * host.draw
    return x


def consumes_an_iterator(x, host):
    numbers = iter(range(9))
    for _ in range(3):
        x = x + sum(zip(numbers, [0], strict=False), ())[0]
    return x


def triangular_and_listed(x, host):
    gains = [1.0, 2.0, 3.0, 4.0, 5.0]
    for i in range(5):
        x[i] = gains[i] * x[:i].sum() + x[i]
    return x


def large_integers(x, host):
    factorial = 1
    for k in range(1, 70):
        factorial *= k
        x = x + 2**k / factorial + 2**-k
    return x


def formatted_key(x, host):
    for i in range(3):
        x = x * {"w1": 2.0}.get(f"w{i}", 1.5)
    return x


def second_name_for_a_list(x, host):
    a, b = [x[0]], [x[1]]
    chosen = a if x[0] > 0 else b
    chosen[0] = x[2]
    return a[0] + b[0]


def extends_through_a_dict(x, host):
    for _ in range(4):
        holder = {"log": host.log}
        holder["log"] += [1]
        x = np.sin(x)
    return x


def reads_that_change_things(x, host):
    table, numbers = collections.defaultdict(float), iter(range(9))
    if x[0] > 5:
        x = x + table["key"]
    for _ in range(3):
        x = x * (2.0 if 1 in numbers else 0.5)
    return x + len(table)


def recursive(x, host):
    return x if x.sum() > 9 else recursive(2 * abs(x), host)


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
@pytest.mark.parametrize(
    "f",
    [
        appends,
        counts_in_a_branch,
        draws_rarely,
        draws_through_a_property,
        consumes_an_iterator,
        triangular_and_listed,
        recursive,
        reads_that_change_things,
        large_integers,
        formatted_key,
        second_name_for_a_list,
        extends_through_a_dict,
    ],
)
def test_what_cannot_be_compiled_runs_as_python_does(f):
    plain, traced = Noisy(), Noisy()
    expected = f(X.copy(), plain)
    (_, got), _ = ad.withgradient(lambda x: (np.sum(y := ad.trace(f)(x, traced)), y), X)
    assert_same(got, expected)
    assert (traced.log, traced.calls, traced.draw) == (plain.log, plain.calls, plain.draw)


def test_a_captured_array_is_read_afresh_and_no_write_to_it_is_lost(compiles):
    data = wave(6, 2)

    @ad.trace
    def f(x, writes):
        for t in range(6):
            row = data[t]
            x = x * row
        if writes:
            row[0] = 1
        return x.sum()

    for _ in range(2):
        data *= 2
        assert_same(ad.grad(f)(np.ones(2), False), data.prod(0))
    assert compiles() == 1
    with pytest.raises(ValueError, match="read-only"):
        ad.grad(f)(np.ones(2), True)


def test_a_captured_array_is_written_through_another_name():
    kept = [array := np.zeros(2)]

    def f(x):
        y = kept[0]
        y += x
        return y @ array

    assert_same(ad.grad(f)(np.ones(2)), [2.0, 2.0] * np.ones(2))
    assert kept[0] is array and array.tolist() == [1, 1]


@pytest.mark.parametrize(("bad", "error"), [(np.nan, ValueError), (np.inf, OverflowError)])
def test_a_float_that_is_no_integer(bad, error):
    with pytest.raises(error, match="integer"):
        ad.compile(ad.trace(lambda x: int(x)))(bad)


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
def test_outside_a_compiled_block_a_conversion_gives_a_plain_number():
    seen = []

    @ad.trace
    def f(x):
        seen.extend([int(x), float(x)])
        return float(x * x)

    assert ad.grad(f)(2.5) == 5
    assert [(type(x), x) for x in seen] == [(int, 2), (float, 2.5)]


def test_under_compile_the_error_gives_the_reason():
    def f(x, log):
        if x[0] > 0:
            log.append(1)
        return x

    with pytest.raises(ad.TracingError, match=r"test_control_flow.py:\d+: .*length of a list"):
        ad.compile(lambda x: ad.trace(f)(x, []))(X)


def test_a_long_unrolled_trace_warns_once(monkeypatch):
    def f(x, seen):
        for i in range(100):
            x = np.sin(x)
            seen.add(i)
        return x

    monkeypatch.setattr("tracer.recording.log.LONG_TRACE", 50)
    line = f.__code__.co_firstlineno + 1
    with pytest.warns(ad.PerformanceWarning, match=rf"py:{line}: .*calls `add`") as caught:
        ad.compile(lambda x: f(x, set()))(X)
    assert len(caught) == 1 and "ad.trace" not in str(caught[0].message)


def test_errors_in_compiled_branches_and_loops():
    @ad.trace
    def f(x, i):
        if x[0] > 1:
            raise KeyError(f"too large: {x[0]:.1f}")
        assert x[0] > -1, "too small"
        while x[i] < 0.5:
            i += 1
        return x[i]

    start = np.int64(1)
    for call in (
        ad.compile(f),
        lambda x, i: ad.vmap(f, (0, None))(np.stack([np.ones(5), x]), i)[1],
    ):
        assert call(np.arange(5.0) / 5, start) == 0.6
        for x, error, message in [
            (2, KeyError, "too large"),
            (-2, AssertionError, "too small"),
            (0, IndexError, "index 5"),
        ]:
            with pytest.raises(error, match=message):
                call(np.full(5, float(x)), start)


def test_a_variable_of_a_loop_that_never_ran_raises_only_if_it_is_read():
    @ad.compile
    @ad.trace
    def f(x, n, least):
        try:
            for _ in range(n):
                step = np.sin(x)
                x = y = x + step
        finally:
            x = 2 * x
        return y if n >= least else x

    zero, one = np.int64(0), np.int64(1)
    assert f(1.0, zero, one) == 2 and f(1.0, one, one) == pytest.approx(1 + np.sin(1))
    with pytest.raises(UnboundLocalError, match="`y`"):
        f(1.0, zero, zero)


def test_combinators():
    def f(x, n):
        x = ad.fori_loop(1, n, lambda i, x: x + np.sin(x * i), x)
        grown = ad.while_loop(
            lambda s: abs(s["x"]).sum() < 30,
            lambda s: {"x": 1.5 * s["x"], "k": s["k"] + 1},
            {"x": x, "k": 0},
        )
        return ad.cond(grown["k"] > 2, lambda: grown["x"], lambda: -x)

    check(f, X, np.int64(4))
    assert_same(ad.compile(f)(X, np.int64(0)), f(X, 0))


SOURCE = "def f(x):\n    while x < 9:\n        x = x * 2\n    return x\n"


@pytest.mark.parametrize(
    "cached", [SOURCE, None, SOURCE.replace("2", "3")], ids=["notebook", "none", "edited"]
)
def test_source_that_is_not_in_a_file(cached, monkeypatch, request):
    name, namespace = f"<cell {request.node.name}>", {}
    exec(compile(SOURCE, name, "exec"), namespace)
    if cached:
        monkeypatch.setitem(
            linecache.cache, name, (len(cached), None, cached.splitlines(True), name)
        )
    compiled = ad.compile(ad.trace(namespace["f"]))
    if cached == SOURCE:
        assert compiled(1.0) == 16
    else:
        with pytest.raises(ad.TracingError, match="while_loop"):
            compiled(1.0)


def test_a_comprehensions_own_variable_is_no_use_of_its_namesake():
    def never_runs(x):
        total = x[0]
        if x[0] > 0:
            while total > 9:
                z = total / 2
                total = z
        return total + sum([z * z for z in x])

    def is_its_iterable(x):
        z = x * 1.0
        while z[0] < 9:
            z = z * 2
        return sum([z * z for z in z])

    x = np.array([1.0, 2.0, 3.0])
    for f in never_runs, is_its_iterable:
        assert ad.compile(f)(x) == pytest.approx(f(x))
