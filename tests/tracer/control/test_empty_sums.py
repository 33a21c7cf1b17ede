"""Python's `sum` of a slice or a selection that turns out empty is its start, as it is."""

import numpy as np
import pytest

import autodiff as ad
from tests.support.capture import X, agrees

pytestmark = pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")

RAMP = np.linspace(0.3, 0.9, 12)


def looped(term):
    def f(x):
        rows, total = np.outer(RAMP, x), 0.0
        for i in range(12):
            total = total + np.sum(np.sin(term(rows, i) + x[0]))
        return total

    return f


def stored_as_it_is(rows, i):
    one = np.array([sum(rows[:i, 0])])  # of integers at first
    one += 1
    return one.dtype.kind == "f"


COMPILED = {
    "rows before": lambda rows, i: sum(rows[:i]),
    "numbers after": lambda rows, i: sum(rows[i + 1 :, 0]) ** 2,
    "booleans": lambda rows, i: sum(rows[:i, 0] > 0.5),
    "an array to start with": lambda rows, i: sum(rows[i + 1 :], np.ones(3)),
    "never empty": lambda rows, i: sum(rows[rows[:, 0] >= rows[i, 0]]),
    "guarded": lambda rows, i: sum(rows[:i]) if i else rows[0],
}
UNROLLED = {
    "rows after": lambda rows, i: sum(rows[i + 1 :]),
    "a selection": lambda rows, i: sum(rows[rows[:, 0] > rows[i, 0]]),
    "the dtype": stored_as_it_is,
}


@pytest.mark.parametrize("name", COMPILED | UNROLLED)
def test_a_bare_call_is_right(name):
    agrees(lambda: looped((COMPILED | UNROLLED)[name]), "bare")


@pytest.mark.parametrize("name", COMPILED)
def test_the_loop_stays_compiled(name):
    assert "unrolled" not in str(ad.explain(looped(COMPILED[name]), X))


def test_compile_refuses_only_the_call_in_which_no_row_is_selected():
    def f(x):
        return np.sum(sum(np.outer(x, x)[x > 2.5]) + x[0])

    compiled = ad.compile(f)
    assert compiled(X) == pytest.approx(f(X))
    with pytest.raises(ad.TracingError, match=r"(?s)test_empty_sums.py.*sum\(axis=0\)"):
        compiled(X / 2)
    assert ad.withgradient(f, X / 2)[0] == pytest.approx(f(X / 2))
