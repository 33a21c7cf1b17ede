"""NumPy, our evaluator, the optimiser, the tape, XLA, both modes and finite differences agree.

`make fuzz` runs this long, through `--programs`.
"""

import itertools

import pytest
from hypothesis import Phase, given, seed, settings

import autodiff as ad
from autodiff.engine.rules.registry import RULES, partials
from lowering.passes.rewrites import REWRITES
from tests.support.programs import assert_all_agree, programs
from tracer import ops

pytestmark = [
    pytest.mark.breadth,
    pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning"),
]


def search(count, number, xla_every, **options):
    tried = itertools.count()

    @seed(number)
    @settings(max_examples=count, **options)
    @given(programs())
    def agree(program):
        assert_all_agree(program, on_xla=next(tried) % xla_every == 0)

    agree()


@pytest.mark.parametrize("part", range(2))
def test_random_programs(part, pytestconfig):
    count, first, every = map(pytestconfig.getoption, ("--programs", "--first-seed", "--xla-every"))
    search(count // 2, first + part, every)
    ad.clear_cache()


def assert_it_is_caught():
    with pytest.raises(AssertionError):
        search(500, 0, 10**9, phases=[Phase.generate], report_multiple_bugs=False)


def test_a_wrong_rule_is_caught(monkeypatch):
    monkeypatch.setitem(RULES, ops.sin, None)
    partials(ops.sin, lambda d, y, x: d * ops.cos(x) * 1.01)
    assert_it_is_caught()
    ad.clear_cache()


def test_a_wrong_rewrite_is_caught(monkeypatch):
    monkeypatch.setitem(REWRITES._found, ops.reverse, [lambda x, dimensions: x])
    assert_it_is_caught()
    ad.clear_cache()
