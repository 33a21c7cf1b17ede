"""Objects keep their identity, and numbers their type, through compiled branches and loops."""

import dataclasses
import functools
import math
import sys

import numpy as np
import pytest

import autodiff as ad
from tests.support.capture import CALLS, X, agrees, agrees_or_refuses
from tracer.control.rolling import Loop

pytestmark = pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")


@dataclasses.dataclass
class Point:
    v: float


def first_above(x, limit, otherwise):
    for v in x:
        if v > limit:
            return v
    return otherwise


def false_as_a_sentinel(x):
    return x.sum() if (found := first_above(x, 5, False)) is False else 2 * found


def zero_is_not_false(x):
    found = first_above(0 * x, -0.5, False)
    return x[0] if found is False else x[1]


def nan_as_a_sentinel(x):
    return x[0] if first_above(x, 5, np.nan) is np.nan else x[1]


def a_computed_nan_is_not_the_sentinel(x):
    y = x[0] * np.nan if x[0] > 0 else math.nan
    return x[0] if y is math.nan else x[1]


def infinity_until_the_first_trip(x):
    best = math.inf
    for v in x:
        best = 3 * v if best is math.inf else best + v
    return best


def integer_until_the_first_trip(x):
    total = 0
    for v in x:
        total = 10 * v if isinstance(total, int) else total + v
    return total


def the_type_survives_arithmetic(x):
    total = 0
    for v in x:
        total = 10 * v if type(2 * total + 1) is int else total + v
    return total


def the_larger_keeps_its_type(x):
    return x[0] if type(max(x[0], 5.0)) is float else x[1]


def booleans_are_counted(x):
    flag = True if x[0] > 0 else x[1] > 0
    return x[0] * (flag + flag)


def matches_a_tuple_of_flags(x):
    total = 0.0
    for i in range(3):
        match (i == 0, i == 2):
            case (True, _):
                total += 100 * x[i]
            case (False, True) | None:
                total -= x[i]
    return total


def matches_a_class(x):
    total = 0
    for v in x:
        match total:
            case int():
                total = 10 * v
            case _:
                total += v
    return total


@functools.singledispatch
def weight(number):
    return 1.0


weight.register(int, lambda number: 10.0)


def dispatches_on_the_type(x):
    total = 0
    for v in x:
        total += weight(total) * v
    return total


def a_name_set_in_a_loop_is_the_same_object(x):
    state, total = {"v": x[0]}, 0.0
    for i in range(3):
        current = state
        total += current["v"] * x[i]
    current["v"] = total
    return state["v"]


def items_and_attributes_are_merged_in_place(x):
    table, point, items = {"v": x[0]}, Point(x[1]), [0, x[2]]
    same = table, point, items
    for v in x:
        if v > 1.5:
            table["v"] *= v
            point.v, items[0] = point.v + items[-1], v
    return same[0]["v"] + same[1].v + same[2][0]


def a_constant_part_of_the_state_stays_itself(x):
    options = {"gain": 2.0}
    state = {"v": x[0], "options": options}
    for v in x:
        state = {"v": state["v"] * v, "options": state["options"]}
    state["options"]["gain"] = state["v"]
    return options["gain"]


def the_final_state_can_be_changed(x):
    start = state = Point(x[0])
    while state.v < 10:
        state = Point(state.v * x[2])
    state.v += 1
    return state.v * start.v


def swapped_and_then_changed(x):
    a, b = {"v": x[0]}, {"v": x[1]}
    for _ in range(3):
        a, b = b, a
    a["v"] *= 2
    return a["v"] - b["v"]


def nan_is_in_a_list_by_identity(x):
    return x[0] if first_above(x, 5, np.nan) in [None, np.nan] else x[1]


def is_the_first_state(x):
    first = state = Point(x[0])
    for v in x:
        state = Point(5 * v if state is first else state.v * v)
    return state.v


def an_outer_variable_is_carried(x):
    total = 0.0

    def add(v):
        nonlocal total
        total += v * v

    for v in x:
        add(v)
    return total


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "f",
    [
        *(false_as_a_sentinel, zero_is_not_false, nan_as_a_sentinel),
        *(a_computed_nan_is_not_the_sentinel, infinity_until_the_first_trip),
        *(integer_until_the_first_trip, the_type_survives_arithmetic, matches_a_tuple_of_flags),
        *(nan_is_in_a_list_by_identity, is_the_first_state),
        *(matches_a_class, dispatches_on_the_type, a_name_set_in_a_loop_is_the_same_object),
        *(items_and_attributes_are_merged_in_place, a_constant_part_of_the_state_stays_itself),
        *(the_final_state_can_be_changed, an_outer_variable_is_carried, swapped_and_then_changed),
    ],
)
def test_it_is_as_in_python(f, call):
    agrees(lambda: f, call)


def ordered(a, b, key):
    if key(a) > key(b):
        return a, b
    return b, a


def one_of_two_dictionaries(x):
    a, b = {"v": x[0]}, {"v": x[1]}
    high, _ = ordered(a, b, lambda d: d["v"])
    high["v"] *= 3
    return a["v"] + b["v"]


def one_of_two_records(x):
    a, b = Point(x[0]), Point(x[1])
    high, _ = ordered(a, b, lambda p: p.v)
    b.v = 7 * x[2]
    return high.v


def a_loop_that_never_ran(x):
    start = state = [x[0]]
    while state[0] > 10:
        state = [state[0] / 2]
    state[0] = 5 * x[1]
    return start[0]


def two_names_for_a_new_list(x):
    a, b = [x[0]], [x[1]]
    if x[0] > 0:
        a = b = [x[2]]
    a[0] = 2 * x[0]
    return b[0]


def a_chosen_array_is_written_by_its_own_name(x):
    a, b = X.copy(), -X
    chosen = a if x[0] > 0 else b
    a[:] = 5
    return chosen @ x


def an_array_is_passed_down_a_chain(x):
    old = first = x.copy()
    new = x * 2
    for _ in range(int(x[0] + 0.5)):
        old, new = new, np.sin(new)
    first[:] = 0
    return old.sum()


def changed_or_replaced(x):
    point = Point(x[0])
    if x[0] > 0:
        point.v *= x[1]
    else:
        point = Point(x[2])
    return point.v


def an_item_with_another_name(x):
    a = np.zeros(3)
    table = {"a": a}
    if x[0] > 0:
        table["a"] += x
    else:
        table["a"] = table["a"] + 2 * x
    a[0] += 1
    return np.sum(table["a"] ** 2) + a.sum()


def an_integer_makes_an_integer_array(x):
    k = 0.5 if x[0] < 0 else 0
    a = np.full(3, k)
    a[:] = a + 0.7
    return x @ a + x[0] * len(str(k))


def the_same_number_or_an_equal_one(x):
    best = start = x[0]
    if x[1] > 5:
        best = x[1]
    return x[1] if best is start else x[2]


def a_distance_that_starts_huge(x):
    distance = sys.maxsize
    for v in x:
        if v > 5:
            distance = 1
    return x[0] if distance + 1 > 0 else x[1]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "f",
    [
        *(one_of_two_dictionaries, one_of_two_records, a_loop_that_never_ran),
        *(two_names_for_a_new_list, a_chosen_array_is_written_by_its_own_name),
        *(an_array_is_passed_down_a_chain, the_same_number_or_an_equal_one),
        *(the_larger_keeps_its_type, booleans_are_counted, a_distance_that_starts_huge),
    ],
)
def test_it_is_as_in_python_or_refused(f, call):
    agrees_or_refuses(lambda: f, call)


@pytest.mark.parametrize(
    "f",
    [
        one_of_two_dictionaries,
        two_names_for_a_new_list,
        changed_or_replaced,
        an_item_with_another_name,
        an_integer_makes_an_integer_array,
    ],
)
def test_python_chooses_between_containers_where_it_can(f):
    agrees(lambda: f, "bare")


def becomes_a_written_array(x):
    u, v, k = x * 1.0, np.zeros(3), 1
    for _ in range(9):
        v[:] = np.sin(u)
        if k % 2 == 0:
            break
        try:
            u = v
        finally:
            k += 1
    return u @ x


def becomes_another_carried_array(x):
    u, v = x * 1.0, np.cos(x)
    for i in range(9):
        u[0] += v[1]
        v = v + 0.1
        if i % 2 == 0:
            u = v
    return u @ v


def becomes_an_older_array(x):
    u, v = x * 1.0, np.cos(x)
    for i in range(9):
        u += 0.2
        u = u * 1.1
        if i == 5:
            u = v
    return u @ v


def is_written_by_way_of_a_choice(x):
    u, v, i = x * 1.0, np.cos(x), 0
    while i < 8.5 + x[0]:
        i += 1
        if i > 2:
            v = u * 0.9
        v[:] = np.cos(u)
        if i != 4:
            v = u[::-1]
    return u @ v


def is_kept_by_the_first_trip(x):
    u, first = x * 1.0, None
    for _ in range(9):
        u += 0.1
        u = np.sin(u)
        if first is None:
            first = {"u": u[::-1]}
    return u @ first["u"]


@pytest.mark.parametrize(
    "f",
    [
        becomes_a_written_array,
        becomes_another_carried_array,
        becomes_an_older_array,
        is_written_by_way_of_a_choice,
        is_kept_by_the_first_trip,
    ],
)
@pytest.mark.parametrize("call", CALLS)
def test_a_carried_array_that_a_branch_may_give_a_second_name(f, call):
    needs_values = f is is_written_by_way_of_a_choice and "compiled" in call
    (agrees_or_refuses if needs_values else agrees)(lambda: f, call)


def test_a_loop_may_write_into_an_array_that_it_has_made_and_alone_holds():
    def f(x):
        state = Point(x * 1.0)
        u = best = np.cos(x)
        for _ in range(99):
            new = np.sin(u + state.v)
            u = new
            state.v += 0.1
            state.v = np.cos(state.v * u)
            if u[0] > best[0]:
                best = u.copy()
        return best @ state.v

    agrees(lambda: f, "compiled")
    assert ad.code_hlo(f, X).count("stablehlo.sine") < 9


def test_a_loop_that_changes_what_it_replaces_is_given_up_early(monkeypatch):
    def f(x):
        items = [x[0], x[1]]
        for v in x:
            items[0] = items[0] * v
            items = items[::-1]
        return items[0] - items[1]

    rounds, traced_body = [], Loop._traced_body
    monkeypatch.setattr(Loop, "_traced_body", lambda loop: rounds.append(1) or traced_body(loop))
    agrees(lambda: f, "bare, traced")
    assert 0 < len(rounds) <= 6


def test_a_tag_that_nothing_asks_for_is_not_compiled():
    def f(x, start):
        for v in x:
            start = np.sin(start + v)
        return start

    lines = [ad.code_hlo(ad.trace(f), X, start).count("\n") for start in (0.0, np.float64(0))]
    assert lines[0] == lines[1]


def test_a_combinator_may_change_its_state_in_place():
    def step(i, state):
        state["v"] = state["v"] * 2 + i
        return state

    assert ad.compile(lambda x: ad.fori_loop(0, 3, step, {"v": x})["v"])(1.0) == 12
