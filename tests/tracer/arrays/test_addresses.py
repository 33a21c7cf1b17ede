"""A write after a compiled loop reaches each name that the array has in Python."""

import collections
import random
import textwrap

import numpy as np
import pytest

import autodiff as ad
from lowering.runtime.inspection import traced_region
from tests.support.capture import X, agrees
from tests.support.python_programs import compare, defined, noted
from tracer import ops

pytestmark = pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")

N = 300
START = np.array([0.1, 0.2, 0.3])


def step(u, x):
    return 0.9 * u + 0.1 * np.sin(x * u + 1)


def the_state_is_the_last_row(x):
    u, history = x * 1.0, []
    for _ in range(N):
        u = step(u, x)
        history.append(u)
    u[0] = 0.0
    history[-1][1] *= 2
    history[5] += x
    return np.mean(np.array(history) ** 2) + u @ x


def the_first_row_is_the_initial_state(x):
    u = first = np.zeros(3)
    history = []
    for _ in range(N):
        history.append(u)
        u = step(u, x)
    first.fill(2.0)
    u /= u.sum()
    return np.mean(np.array(history) ** 2) + u @ x


def the_initial_state_is_captured(x):
    u, history = START, []
    for _ in range(N):
        history.append(u)
        u = step(u, x)
    history[7][:] = x
    return np.mean(np.array(history) ** 2)


def one_array_is_in_many_rows(x):
    u, history = x * 1.0, []
    for i in range(N):
        if i % 50 == 0:
            u = step(u, x)
        history.append(u)
    history[60][1] = x[0]
    u *= 2
    return np.mean(np.array(history) ** 2)


def a_window_of_the_last_states(x):
    u, last = x * 1.0, collections.deque(maxlen=4)
    for _ in range(N):
        u = step(u, x)
        last.append(u)
    u += 1
    return np.sum(np.array(last) ** 2)


def the_best_is_kept(x):
    u, best, score = x * 1.0, START, 9.0
    for i in range(N):
        u = step(u, x) + 0.1 * np.sin(i)
        if u @ u < score:
            best, score = u, u @ u
    best /= np.linalg.norm(best)
    return best @ x + u.sum() + (best is u) + (best is START)


def the_best_is_the_last(x):
    u = best = x * 1.0
    for _ in range(N):
        u = u + 0.01 * x
        if u.sum() > best.sum():
            best = u
    best[0] = 0.0
    return u @ x


def no_trip_replaces_the_array(x):
    u = first = x * 1.0
    for _ in range(N):
        if u.sum() < 0:
            u = step(u, x)
    u *= 0.5
    return first @ x


def each_trip_lists_the_view_of_the_one_before(x):
    rows, u, history = np.outer(np.arange(4.0), x), x * 1.0, []
    for i in range(N):
        history.append(u)
        u = rows[i % 4]
    rows[:, 1] *= x[2]
    return np.mean(np.array(history) ** 2)


def the_best_is_a_row_of_a_matrix(x):
    rows = np.outer(np.sin(np.arange(N)), x)
    best = rows[0]
    for row in rows:
        if row.sum() > best.sum():
            best = row
    best[1:] *= 3
    rows[:, 0] += 1
    return np.sum(rows**2) + best @ x


def the_variable_of_a_loop_is_a_view(x):
    rows, total = np.outer(np.arange(N) / N, x), 0.0
    for row in rows:
        total += row @ x
    row[::-1] = x
    return total + np.sum(rows**2)


def an_inner_loop_lists_the_state(x):
    u, history = x * 1.0, []
    for _ in range(20):
        for _ in range(15):
            u = step(u, x)
            history.append((u, u[::-1]))
    history[-1][1][0] = 5.0
    history[40][0][1] = x[2]
    return np.mean(np.array(history) ** 2) + u @ x


def a_second_loop_writes_in_place(x):
    u = best = x * 1.0
    for i in range(N):
        u = step(u, x) + 0.1 * np.sin(i)
        if u @ u < best @ best:
            best = u
    for _ in range(N):
        u[1:] += 0.01 * np.sin(u[:-1])
    return (u + best) @ x


def a_second_loop_writes_the_only_name(x):
    u = x * 1.0
    for _ in range(N):
        u = step(u, x)
    for _ in range(N):
        u[1:] += 0.01 * np.sin(u[:-1])
    return u @ x


WITHOUT_VALUES = [
    the_state_is_the_last_row,
    the_first_row_is_the_initial_state,
    the_initial_state_is_captured,
    one_array_is_in_many_rows,
    a_window_of_the_last_states,
    the_variable_of_a_loop_is_a_view,
    an_inner_loop_lists_the_state,
    each_trip_lists_the_view_of_the_one_before,
    a_second_loop_writes_the_only_name,
]
WITH_VALUES = [
    the_best_is_kept,
    the_best_is_the_last,
    no_trip_replaces_the_array,
    the_best_is_a_row_of_a_matrix,
    a_second_loop_writes_in_place,
]


@pytest.mark.parametrize("f", WITHOUT_VALUES + WITH_VALUES)
def test_a_bare_call_is_right_with_its_loops_compiled(f):
    agrees(lambda: f, "bare")
    assert "unrolled" not in str(ad.explain(f, X))


@pytest.mark.parametrize("f", WITHOUT_VALUES)
def test_compile_needs_no_unrolling_where_only_counters_decide(f):
    nodes = list(traced_region(f, (X,)).walk())
    assert any(node.op is ops.loop for node in nodes)
    assert len(nodes) < N
    assert compare(lambda x, _: f(x), is_compiled=True) == "same"


def test_a_write_that_would_miss_a_captured_array_is_refused():
    def f(x):
        u, history = START, []
        for _ in range(N):
            history.append(u)
            u = step(u, x)
        history[0][0] = 1.0
        return START.sum() + u.sum()

    with pytest.raises(ad.TracingError, match=r"(?s)may be a captured.*\.copy\(\)"):
        ad.gradient(f, X)


def test_so_is_one_that_an_inner_loop_chose_in_an_earlier_trip():
    def f(x):
        u, w = x * 1.0, np.cos(x)
        for _ in range(N):
            v = w
            for _ in range(10):
                u, w = np.sin(v + w), START
        v *= 0.5
        return START.sum() + u.sum()

    with pytest.raises(ad.TracingError, match="may be a captured"):
        ad.gradient(f, X)


LISTS_A_NEW_ARRAY = """def f(x, host):
    u, kept = x * 1.0, [x * 0.5]
    for i in range(10):
        u, w = np.sin(u), np.array([3.0, 1.0, 2.0])
        {}
        {}
    return sum(np.sum(np.sin(k * u + [0, 1, 2])) for k in kept)"""


@pytest.mark.parametrize("listing", ["kept.append(w)", "if i == 4: kept.append(w)", "kept[0] = w"])
@pytest.mark.parametrize(
    "write", ["w.fill(0.3)", "w.sort()", "np.copyto(w[1:], 7)", "np.add(w, 1, w)"]
)
def test_a_list_sees_what_numpy_itself_writes_into_a_known_array(listing, write):
    with defined(LISTS_A_NEW_ARRAY.format(listing, write), f"<{listing}; {write}>") as f:
        assert compare(f) == "same"


ARRAYS = ["u", "v", "w"]
CHOICES = {
    "{a} = {b}": 3,
    "{a} = np.sin({b} + {c})": 4,
    "{a} = np.zeros(3)": 1,
    "{a} = host.row": 0.4,
    "{a} = {b}[::-1]": 1,
    "{a} = grid[i % 4]": 1,
    "{a}, {b} = {b}, {a}": 1,
    "kept.append({a})": 3,
    "last.append({a})": 1,
}
WRITES = [
    *("{a}[0] += x[1]", "{a} *= 0.5", "{a}[1:] = np.cos({b}[:-1])", "{a}.fill(0.3)"),
    *("kept[-1][2] = x[0]", "kept[len(kept) // 2] += 0.2", "last[0][:] = 0.4"),
    *("host.row[0] += 0.1", "grid[:, 1] *= x[2]", "np.add.at({a}, [0, 0], 0.1)"),
]
TESTS = ["i % 3 == 0", "i == 4", "{a}[0] > 0.2345", "{a}.sum() < {b}[1] - 0.0321"]
PROGRAM = """def f(x, host):
    u, v, w, i = x * 1.0, np.full(3, 0.5), np.cos(x), 0
    grid, kept, last = np.outer(np.arange(4) / 4, x), [x * 0.5], collections.deque([x * 0.2], 3)
    first = u, v, w
{}
    all = np.array([u, v, w, *first, *grid, *kept, *last])
    return np.sum(np.sin(all + np.arange(all.size).reshape(-1, 3)))"""


def source_of(seed):
    draw = random.Random(seed)

    def filled(text):
        return text.format(**{key: draw.choice(ARRAYS) for key in "abc"})

    def block(head, depth):
        lines = [statement(depth + 1) for _ in range(draw.randint(1, 3))]
        return f"{head}:\n" + textwrap.indent("\n".join(lines), "    ")

    def statement(depth):
        chance = draw.random()
        if depth < 2 and chance < (1, 0.1)[depth]:
            return block(f"for i in range({draw.choice([9, 10])})", depth)
        if depth < 3 and chance < 0.4:
            return block(f"if {filled(draw.choice(TESTS))}", depth)
        if chance > 0.93:
            return filled(draw.choice(WRITES))
        return filled(*draw.choices(list(CHOICES), CHOICES.values()))

    lines = []
    for _ in range(draw.randint(1, 2)):
        lines += [statement(0), *map(filled, draw.sample(WRITES, 2))]
    return PROGRAM.format(textwrap.indent("\n".join(lines), "    "))


def test_generated_aliases(pytestconfig):
    """A bare call refuses only those that may write a captured array by another name."""
    programs, first = map(pytestconfig.getoption, ("--python-programs", "--first-seed"))
    count, same = programs // 5, 0
    for seed in range(first, first + count):
        source, is_compiled = source_of(seed), seed % 4 == 3
        with defined(source, f"<aliases {seed}>") as f, noted(source):
            outcome = compare(f, is_compiled)
            assert outcome != "refused" or is_compiled or "= host.row" in source
        same += outcome == "same"
    assert same > 0.7 * count
