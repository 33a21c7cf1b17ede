"""Living among other Python tools: pickle, type checkers, the import system and JAX's flags."""

import copy
import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import autodiff as ad
from tracer.base.settings import Config
from tracer.recording.options import Options

ROOT = Path(__file__).parents[2]
X = np.array([1.0, 2.0])


def cubes(x, scale=1.0):
    """The sum of cubes."""
    return scale * np.sum(x**3)


@ad.compile
@ad.trace(checkpointing=ad.Binomial(2))
def decorated(x):
    for _ in range(3):
        x = 2 * x
    return x


class Model:
    weight = 3.0

    @ad.compile
    def energy(self, x):
        return self.weight * np.sum(x)


def run(folder, script, *command):
    (folder / "script.py").write_text(script)
    return subprocess.run(
        [sys.executable, *command, "script.py"], cwd=folder, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (ad.grad(cubes), [3, 12]),
        (ad.grad(cubes, argnums=(0,)), [[3, 12]]),
        (ad.trace(cubes, ad.Periodic(2)), 9),
        (ad.compile(cubes), 9),
        (ad.compile(ad.grad(ad.trace(cubes))), [3, 12]),
        (ad.checkpoint(cubes), 9),
        (ad.vmap(cubes), [1, 8]),
        (decorated, [8, 16]),
        (Model().energy, 9),
    ],
)
def test_a_transformed_function_pickles_before_and_after_a_call(f, expected):
    before = pickle.dumps(f)
    f(X)
    assert pickle.dumps(f) == before
    np.testing.assert_allclose(pickle.loads(before)(X), expected)
    np.testing.assert_allclose(copy.deepcopy(f)(X), expected)


def test_the_functions_of_a_script_run_in_workers(tmp_path):
    script = """
import multiprocessing, joblib, numpy as np, autodiff as ad

@ad.compile
@ad.trace
def cube(x):
    return x**3

if __name__ == "__main__":
    slope = ad.compile(ad.grad(cube))
    slope(1.0), cube(1.0)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.map(slope, [1.0, 2.0]), *pool.map(cube, [2.0]))
    jobs = [joblib.delayed(slope)(3.0), joblib.delayed(ad.grad(lambda x: 2 * cube(x)))(1.0)]
    print(*joblib.Parallel(2)(jobs), cube(3.0))
"""
    pytest.importorskip("joblib")
    done = run(tmp_path, script)
    assert done.stdout == "3.0 12.0 8.0\n27.0 6.0 27.0\n", done.stderr


@pytest.mark.parametrize("transform", [ad.trace, ad.compile, ad.checkpoint, ad.grad])
def test_a_transformed_function_keeps_its_name_and_signature(transform):
    f = transform(cubes)
    assert (f.__name__, f.__doc__) == ("cubes", "The sum of cubes.")
    assert inspect.signature(f) == inspect.signature(cubes)


@pytest.mark.breadth
def test_mypy_sees_signatures_and_options(tmp_path):
    script = """
from collections.abc import Callable
import autodiff as ad

def f(x: float, n: int) -> float:
    return x * n

@ad.custom_adjoint
def rule(x: float) -> tuple[float, Callable[[float], tuple[float]]]:
    return x, lambda d: (d,)

@ad.compile(donate=0)
@ad.trace(checkpointing=ad.Binomial(2))
def g(x: float) -> float:
    return x

fine: float = ad.trace(f)(1.0, 2) + ad.compile(f)(1.0, n=2) + ad.checkpoint(f)(1.0, 2)
fine = rule(1.0) + g(1.0)
ad.with_config(debug_nans=True, dot_general_precision="high")
ad.trace(f)(1.0, "two")  # wrong
ad.compile(f)(1.0)  # wrong
ad.checkpoint(f)(1.0, m=2)  # wrong
text: str = rule(1.0)  # wrong
g("one")  # wrong
ad.with_config(debug_nan=True)  # wrong
ad.with_config(strong_zero="yes")  # wrong
"""
    pytest.importorskip("mypy")
    (tmp_path / "script.py").write_text(script)
    command = [sys.executable, "-m", "mypy", tmp_path / "script.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = {int(line.split(":")[1]) for line in output.splitlines() if ": error:" in line}
    assert found == {n for n, line in enumerate(script.split("\n"), 1) if "wrong" in line}, output


def test_type_checkers_know_every_option():
    assert list(Options.__annotations__) == list(Config._fields)


@pytest.mark.parametrize("name", ["tracer.py", "lowering.py", "tracer/__init__.py"])
def test_a_file_that_hides_one_of_our_packages_is_named(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("print('it ran')")
    done = run(tmp_path, f"import sys; sys.path.append({str(ROOT)!r}); import autodiff")
    last = done.stderr.splitlines()[-1]
    assert last.startswith("ImportError") and str(Path(name)) in last and "rename" in last
    assert not done.stdout


def test_all_works_with_jit_disabled():
    with jax.disable_jit():
        np.testing.assert_allclose(ad.grad(cubes)(X + 1), [12, 27])
        np.testing.assert_allclose(ad.compile(ad.grad(lambda x: decorated(x).sum()))(X), [8, 8])
        np.testing.assert_allclose(np.asarray(np.sin(ad.to_device(X))), np.sin(X))
        np.testing.assert_allclose(jax.grad(ad.to_jax(cubes))(X.astype("f4")), [3, 12])
        np.testing.assert_allclose(ad.grad(ad.from_jax(lambda x: (x**3).sum()))(X), [3, 12])


def test_a_finaliser_may_end_the_observation_of_a_run_at_any_moment(tmp_path):
    script = """
import gc, time
from tracer.guards.observer import Observer

class Litter:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.time()

def deep(n):
    return n and [set(), deep(n - 1)]  # from Python 3.12 on, the collector runs after a call

obstacles = set()
for threshold in range(1, 400):
    observer = Observer((deep, ()))
    gc.collect(0)
    Litter()
    gc.set_threshold(threshold)
    with observer:
        deep(200)
    obstacles.add(observer.obstacle)
print(any(obstacles))
"""
    done = run(tmp_path, script)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr


def test_importing_needs_no_private_name_of_jax(tmp_path):
    script = """
import builtins, jax, jax.extend
real = builtins.__import__

def refusing(name, globals=None, locals=None, fromlist=(), level=0):
    is_ours = (globals or {}).get("__name__", "").startswith(("autodiff", "lowering", "tracer"))
    parts = [*name.split("."), *(fromlist or ())]
    if is_ours and name.startswith("jax") and any(part.startswith("_") for part in parts):
        raise ImportError(f"{name} has moved")
    return real(name, globals, locals, fromlist, level)

builtins.__import__ = refusing
import autodiff
print("imported")
"""
    done = run(tmp_path, script)
    assert done.stdout == "imported\n", done.stderr
