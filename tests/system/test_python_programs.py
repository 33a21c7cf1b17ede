"""Generated Python programs give plain Python's value, gradient, output and host state.

`make fuzz` runs this long, through `--python-programs`.
"""

import collections
import gc

import numpy as np
import pytest

import autodiff as ad
from tests.support.changing_programs import outcomes_of
from tests.support.python_programs import compare, outcome_of
from tracer.control import purity
from tracer.guards import footprint, kinds, matchers
from tracer.recording.journal import Trial

pytestmark = pytest.mark.breadth


@pytest.fixture(autouse=True)
def quicker_collections():
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.parametrize("part", range(2))
def test_generated_programs(part, pytestconfig):
    count, first = map(pytestconfig.getoption, ("--python-programs", "--first-seed"))
    start = first + part * (count // 2)
    outcomes = collections.Counter(map(outcome_of, range(start, start + count // 2)))
    print(dict(outcomes))
    assert outcomes["same"] > 0.9 * outcomes.total()


@pytest.mark.parametrize(
    ("owner", "name", "fault", "first_seed"),
    [
        (Trial, "note_write", lambda self, place: None, 0),
        (purity, "_is_pure", lambda function: True, 450),  # few programs have such an effect
    ],
    ids=["a write that is not journalled", "an effect in a trial"],
)
def test_a_planted_fault_is_caught(owner, name, fault, first_seed, monkeypatch):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError):
        for seed in range(first_seed, first_seed + 1000):
            outcome_of(seed)


def test_a_program_is_passed_over_where_rounding_decides_its_slope():
    def unstable(x, host):
        level = x[0]
        for _ in range(78):
            level = level + np.sin(level - x[0])
        return np.sin(level)

    assert compare(unstable) == "unfit"
    assert compare(lambda x, host: np.sin(x[0] + 2.0**24)) == "unfit"
    with pytest.raises(AssertionError):
        compare(lambda x, host: np.sin(x[0] + ad.stop_gradient(x[1])))


@pytest.mark.parametrize("part", range(2))
def test_no_change_between_two_calls_is_missed(part, pytestconfig):
    """Only a change counts that is made while the call is being reused."""
    count, first = map(pytestconfig.getoption, ("--changes", "--first-seed"))
    outcomes, seed = collections.Counter(), first + part
    while outcomes["reused"] < count // 2:
        outcomes, seed = outcomes + outcomes_of(seed), seed + 2
        assert outcomes["traced"] < 20 + outcomes["reused"]
    print(dict(outcomes))


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (matchers, "_copied", lambda array: (lambda x: True, 0)),
        (footprint.Footprint, "take_parts", lambda self, found, getters: None),
        (kinds, "table_getter", lambda cls: None),
    ],
    ids=["on an array's contents", "on items and defaults", "on an instance's attributes"],
)
def test_a_missing_guard_is_caught(owner, name, fault, monkeypatch):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError):
        for seed in range(100):
            outcomes_of(seed)
