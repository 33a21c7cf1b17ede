import inspect
import re

import numpy as np
import pytest

import autodiff as ad


def facts(f, *args, of=None):
    """The report's lines, by the text of the source line that they are about."""
    lines, first = inspect.getsourcelines(inspect.unwrap(of or f))
    found = {}
    for line, text in re.findall(r"test_explain.py:(\d+): +(.*)", str(ad.explain(f, *args))):
        found.setdefault(lines[int(line) - first].strip(), []).append(text)
    return found


def three_fates(u):
    for _ in range(100):
        u[:] = np.sin(u)
    total = 0.0
    for v in u:
        total += np.cos(v)
    for name in ("real", "imag"):
        total += getattr(u, name)[0]
    return total


@pytest.mark.parametrize("wrap", [ad.grad, lambda f: ad.compile(ad.grad(f))])
def test_each_loop_has_its_fate(wrap):
    u = np.ones(50)
    found = facts(wrap(three_fates), u)
    assert found["for _ in range(100):"] == [
        "loop compiled",
        f"reversed with a tape of {100 * u.nbytes:,} bytes",
    ]
    assert found["for v in u:"][0].startswith("loop batched")
    (unrolled,) = found['for name in ("real", "imag"):']
    assert "unrolled" in unrolled and "it is short" in unrolled
    assert (u == 1).all()


def decay(u):
    for _ in range(1000):
        u = np.sin(u)
    return np.sum(u)


def test_checkpoints_are_counted_in_bytes():
    (found,) = facts(ad.grad(ad.trace(decay, ad.Binomial(4))), np.ones(10)).values()
    assert "checkpoints" in found[1] and "as its schedule says" in found[1]
    assert 4 * 80 <= int(re.search(r"([\d,]+) bytes", found[1])[1]) <= 6 * 80
    with ad.with_config(tape_budget_bytes=2000):
        (found,) = facts(ad.grad(ad.trace(decay)), np.ones(10)).values()
    assert "tape_budget_bytes" in found[1]


def test_a_plain_python_loop_is_reported():
    with ad.with_config(auto_trace=False):
        (found,) = facts(decay, np.ones(2)).values()
    assert found[0].startswith("loop unrolled into 1,000 operations") and "ad.trace" in found[0]


def test_each_needed_value_is_reported_and_nothing_warns():
    def f(x):
        positive = np.unique(x)
        return positive[: int(x[0])].sum()

    found = facts(ad.grad(f), np.array([1.0, -2.0]))
    assert len(found) == 2 and all("Python needed" in texts[0] for texts in found.values())


def test_the_times_and_the_optimised_ir():
    report = ad.explain(ad.grad(lambda x: np.sum(np.sin(x))), np.ones(3))
    assert re.search(r"Time to trace: [\d.]+ s.*\nTime to compile: [\d.]+ s", str(report))
    assert "cosine" in report.ir and "stablehlo.sine" not in report.ir
