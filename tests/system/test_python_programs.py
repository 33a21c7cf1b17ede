"""Generated Python programs give plain Python's value, gradient, output and host state.

`make fuzz` runs this long, through `--python-programs`.
"""

import collections
import gc

import pytest

from tests.support.python_programs import outcome_of
from tracer.control import purity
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
