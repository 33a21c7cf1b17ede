"""The rewriter runs only the text that the function came from, however long it is."""

import importlib
import os
import sys

import numpy as np
import pytest

import autodiff as ad
from tests.support.python_programs import defined

MODULE = """import numpy as np

def f(x):
    if x[0] > 0:
        return np.dot({}, x)
    return x[0]
"""
X = np.ones(2)


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
@pytest.mark.parametrize("is_traced_before", [False, True])
@pytest.mark.parametrize(
    ("old", "new"),
    [("[1., 2.]", "[10., 20.]"), ("[1., 2.]", "[3., 4.]"), ("x * len('a')", "x * len('ab')")],
)
def test_an_edit_counts_only_after_a_reload(old, new, is_traced_before, tmp_path, monkeypatch):
    path = tmp_path / "edited_model.py"
    path.write_text(MODULE.format(old))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, path.stem, raising=False)
    module = importlib.import_module(path.stem)
    before = module.f(X)
    if is_traced_before:
        assert ad.compile(ad.trace(module.f))(X) == before
    path.write_text(MODULE.format(new))
    os.utime(path, (0, 0))
    assert ad.withgradient(ad.trace(module.f), X).val == before
    importlib.reload(module)
    assert ad.compile(ad.trace(module.f))(X) == module.f(X) != before


def test_a_sum_of_a_thousand_terms():
    terms = " + ".join(f"{i} * y" for i in range(1000))
    source = f"def f(x, y):\n    if x > 0:\n        x = x * ({terms})\n    return x\n"
    with defined(source, "<long sum>") as f:
        assert ad.compile(lambda x: ad.grad(ad.trace(f))(x, 1))(2.0) == sum(range(1000))


def test_code_from_sympy():
    sympy = pytest.importorskip("sympy")
    x = sympy.Symbol("x")
    expression = sympy.Add(*(sympy.sin(k * x) / k for k in range(1, 401)))
    slope = ad.grad(ad.trace(sympy.lambdify(x, expression, "numpy")))(0.3)
    assert slope == pytest.approx(np.cos(np.arange(1, 401) * 0.3).sum())


CHAINS = {
    "elif": "".join(f"    {'el' * bool(i)}if x < {i}:\n        y = {i} * x\n" for i in range(50))
    + "    else:\n        y = -x\n    return y\n",
    "return": "".join(f"    if x < {i}:\n        return {i} * x\n" for i in range(50))
    + "    return -x\n",
    "expression": "    return " + "".join(f"{i} * x if x < {i} else " for i in range(50)) + "-x\n",
    "steps": "".join(f"    y = x - {i}\n    if y < 0:\n        return {i} * x\n" for i in range(50))
    + "    return -x\n",
    "nested": "    return "
    + "(" * 40
    + "x"
    + "".join(f" if x > {i} else {i}.0)" for i in range(40)),
    "and": "    return x if " + " and ".join(f"x != {i}" for i in range(50)) + " else -x\n",
}


@pytest.mark.parametrize("body", CHAINS.values(), ids=CHAINS)
def test_a_long_chain_of_conditions(body):
    points = np.array([-1.0, 0.5, 27.0, 27.5, 48.5, 1e3])
    with defined("def f(x):\n" + body, f"<chain {len(body)}>") as f:
        compiled = ad.compile(ad.trace(f))
        assert [compiled(x) for x in points] == [f(x) for x in points]


def test_inner_names_docstrings_and_locals_are_as_written():
    def f(x):
        if x.ndim:

            def inner(a: int):
                """Its own."""
                return sorted(locals())

            class Inner:
                pass

        return (
            inner.__qualname__,
            inner.__doc__,
            inner(1),
            Inner.__qualname__,
            inner.__annotations__,
        )

    assert ad.compile(ad.trace(f))(X) == f(X)
