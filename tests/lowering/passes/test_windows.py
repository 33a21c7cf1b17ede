"""Under `vmap`, a finished item keeps the large arrays that a loop stores into."""

import numpy as np
import pytest

import autodiff as ad
from tests.support.references import assert_same, wave
from tests.support.rules import interpreted

STARTS = np.array([[0.9, 0.8], [0.1, 0.2], [5.0, 4.0], [0.5, 0.3]])
MIXING = np.array([[1.5, 0.2], [0.1, 1.4]])


def recorded(y):
    rows, i = np.ones((40, 2)) * y, 0
    while y.sum() < 3:
        y = y * 1.5
        rows[i] += y
        i += 1
    return rows


def with_a_product(y):
    """A finished item then repeats the work of a live one, and must store none of it."""
    rows, i = np.ones((40, 2)) * y, 0
    while y.sum() < 3:
        y = MIXING @ np.sqrt(rows[i] * y * (3 - y.sum()) / (3 - y.sum()))
        rows[i + 1] = y
        i += 1
    return rows


def nested(y):
    rows, i = np.ones((40, 2)) * y, 0
    while y.sum() < 3:
        goal = 1.8 * y[0]
        while y[0] < goal:
            y = MIXING @ y
            rows[i] += y
            i += 1
        rows[-1] += np.sqrt(goal) * y
    return rows


def in_a_branch(y):
    rows, i = np.ones((40, 2)) * y, 0
    if y[0] > 0.3:
        while y.sum() < 3:
            y = MIXING @ (y + np.sqrt(rows[i, 0] - 0.3))
            rows[i + 1] = y
            i += 1
    return rows


def past_the_end(y):
    """The index of a finished item is out of range."""
    row, i = np.ones(64) * y[0], 64 - int(3 * min(y[0], 1))
    while i < 64:
        row[i] = row[i - 1] * y[1]
        i += 1
    return row


LOOPS = [recorded, with_a_product, nested, in_a_branch, past_the_end]


@pytest.mark.parametrize("f", LOOPS)
def test_each_item_gets_its_own_array(f):
    assert_same(interpreted(ad.vmap(f), STARTS)(STARTS), np.stack(list(map(f, STARTS))))


@pytest.mark.parametrize("f", LOOPS)
def test_a_gradient_on_either_side(f):
    def loss(y):
        rows = f(y)
        return np.sum(rows**2 * wave(*rows.shape))

    def both(ys):
        return ad.vmap(ad.grad(loss))(ys), ad.grad(lambda ys: ad.vmap(loss)(ys).sum())(ys)

    with ad.with_config(tape_budget_bytes=2**16):
        alone, found = interpreted(ad.grad(loss), STARTS[0]), interpreted(both, STARTS)(STARTS)
    assert_same(found, (np.stack(list(map(alone, STARTS))),) * 2)
