"""`a.shape = ...` is seen through each name of the array, or that name is refused."""

import textwrap

import numpy as np
import pytest

import autodiff as ad
from tests.support.python_programs import compare, defined

pytestmark = pytest.mark.filterwarnings(
    "ignore::autodiff.PerformanceWarning", "ignore:Setting the shape:DeprecationWarning"
)

PROGRAM = """def f(x, host):
    u = first = x * 1.0
    v, rows = x * 2, []
{}
    return np.sum(np.sin(y + 2 * x))"""
LOOP = "for i in range(10):\n u = np.sin(u)\n"
LISTS = LOOP + " rows.append(u)\n"
EACH = "for row in rows: row.shape = 3, 1\n"


def outcome(body, is_compiled=False):
    with defined(PROGRAM.format(textwrap.indent(body, "    ")), f"<{hash(body)}>") as f:
        return compare(f, is_compiled)


@pytest.mark.parametrize(
    "body",
    [
        LOOP + " w = u * 2; rows.append(w); w.shape = 3, 1\ny = rows[3]",
        LOOP + " w = u * 2\n if u[0] > 0.1: v = w\n w.shape = 3, 1\ny = v",
        LOOP + " if i == 3: v = u\nu.shape = 3, 1\ny = u + v",
        LOOP + " rows.append(u * 2)\n" + EACH + "y = np.array(rows)",
        "rows.append(u)\n" + LISTS + EACH + "y = np.array(rows)",
        LISTS + EACH + "u.shape = 3, 1\ny = np.array(rows) + u",
        LISTS + "u.shape = 3, 1\ny = u + rows[0]",
        LISTS + "rows[1].shape = 3, 1\ny = u + rows[1] + rows[2]",
        "g = np.outer(range(10), x)\n" + LOOP + " v = g[i]\nv.shape = 3, 1\ny = g[9] + v",
    ],
)
def test_a_new_shape_is_right(body):
    assert outcome(body) == "same"


def test_a_twin_that_is_not_used_again_does_no_harm():
    assert outcome("if x[0] > 0: u = u * 2\nu.shape = 3, 1\ny = u", is_compiled=True) == "same"


@pytest.mark.parametrize(
    "body",
    [
        LISTS + "u.shape = 3, 1\ny = rows[-1]",
        LISTS + EACH + "y = u",
        LOOP + " v = u\nu.shape = 3, 1\ny = v",
        LOOP + " v = u\nu.shape = 3, 1\nv[...] = 0.5\ny = u",
        LOOP + " v = u\nu.shape = 3, 1\ny = np.ones(v.shape)",
        LOOP + " v = u\nu.shape = 1, 3\ny = len(v)",
        LOOP + " v = u\nu.shape = 3, 1\ny = v.ndim",
        LOOP + " v = u\nu.shape = 3, 1\ny = np.ones_like(v)",
        LOOP + " v = host.row\nv.shape = 3, 1\ny = host.row + u",
    ],
)
def test_a_name_that_may_have_missed_it_is_never_wrong(body):
    assert outcome(body) in ("same", "refused")


def test_the_refusal_names_the_line_and_a_way_out():
    def f(x):
        u, v = x * 1.0, x * 2.0
        if x[0] > 0:
            v = u
        v.shape = 3, 1
        return np.sum(u + x)

    with pytest.raises(
        ad.TracingError, match=r"(?s)shape was set at \S*test_twins.py:\d+.*reshape"
    ):
        ad.compile(f)(np.ones(3))
