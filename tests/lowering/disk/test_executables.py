"""What is stored serves a later process, and only where it is the right code."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

import autodiff as ad
from lowering import disk, xla
from lowering.platforms.native import jit
from lowering.xla import ffi
from tracer.ir import Tensor

ROOT = Path(__file__).parents[3]
X = np.arange(3.0)


@pytest.fixture
def stored(tmp_path):
    """A function that counts the entries, and then forgets what is in memory."""

    def count(suffix=".pickle"):
        ad.clear_cache()
        return len(list(tmp_path.glob(f"*{suffix}.gz")))

    ad.clear_cache()
    with ad.with_config(cache_dir=tmp_path):
        yield count


def test_a_stored_executable_can_be_analysed_and_takes_donations(stored):
    def use():
        x = ad.to_device(X)
        y = ad.compile(np.sin, donate=(0,))(x)
        np.testing.assert_allclose(y, np.sin(X))
        with pytest.raises(RuntimeError, match="donated"):
            np.asarray(x)
        analysis = ad.analyze(lambda x: x @ x, X)
        return analysis.flops, analysis.temp_bytes, "ENTRY" in analysis.xla_text, stored()

    first = use()
    with mock.patch.object(jax.stages.Lowered, "compile", side_effect=AssertionError):
        assert use() == first


def test_each_element_of_a_constant_is_in_the_key(stored):
    for middle in (1, 2):
        weights = np.zeros(5000, np.float32)
        weights[2500] = middle
        text = ad.code_hlo(lambda x, w=weights: x * w, weights)
        types = [Tensor(weights.shape, weights.dtype)]
        (y,) = xla.Loaded(text, types, types, [None], {}, ()).run([np.ones_like(weights)])
        assert np.asarray(y).sum() == middle
        assert stored() == middle


def test_the_machine_and_the_settings_are_in_an_executables_key(stored):
    changes = [
        mock.patch.dict(os.environ),
        mock.patch.dict(os.environ, XLA_FLAGS="--xla_cpu_enable_fast_math=false"),
        mock.patch.object(jax.lib, "__version__", "0"),
        mock.patch.object(disk, "CORES", 1000),
        mock.patch.object(disk, "processor", lambda: "another"),
        jax._src.config.optimization_level("O1"),
    ]
    for count, change in enumerate(changes, 1):
        with change:
            ad.compile(np.negative)(X)
        assert stored() == count


@pytest.mark.cpu
def test_the_machine_and_the_compiler_are_in_a_kernels_key(stored):
    changes = [
        mock.patch.dict(os.environ),
        mock.patch.object(disk, "processor", return_value=disk.processor()._replace(features="")),
        mock.patch("llvmlite.__version__", "0"),
        mock.patch("llvmlite.binding.llvm_version_info", (0,)),
    ]
    for count, change in enumerate(changes, 1):
        with change:
            jit._Jit(ffi.version())  # compiles the launcher
        assert stored(".o") == count


def test_a_program_with_a_host_call_is_not_stored(stored):
    for f in (np.sin, np.cos):
        result = ad.compile(lambda x, f=f: ad.host_call(f, x, like=x) + 1)(X)
        np.testing.assert_allclose(result, f(X) + 1)
        assert stored() == 0


SCRIPT = """
import json, os, sys
from unittest import mock
import jax, numpy as np, autodiff as ad
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from lowering.platforms.native import jit, products

def loop(u):  # it polls for interrupts, and its kernel calls the C library
    while np.sum(u) < 50:
        u = u + np.sin(u) ** 2 + 1
    return np.sum(u)

def dense(a):  # BLAS and LAPACK
    return np.linalg.slogdet(a @ a)[1]

def counted(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)).start()

products.FEWEST_TERMS = 0
a = np.eye(64) + np.cos(np.arange(64 * 64)).reshape(64, 64) / 100
devices = jax.devices()
rows = [NamedSharding(Mesh(x, "i"), PartitionSpec("i")) for x in (devices, devices[::-1])]
ad.compile(np.exp)(a)  # into JAX's cache, whose executables cannot be stored again
ad.clear_cache()
xla, llvm = counted(jax.stages.Lowered, "compile"), counted(jit._Jit, "_object_code")
settings, files = dict(jax.config.values), os.listdir(jax.config.jax_compilation_cache_dir)
with ad.with_config(cache_dir=sys.argv[1]):
    results = [ad.compile(np.exp)(a), ad.grad(loop)(a[0, :4]), ad.grad(dense)(a)]
    for place in (*devices, *rows):
        results.append(ad.compile(np.cumsum)(ad.to_device(a[0], place)))
    assert [y.device for y in results[3:5]] == devices
    assert os.listdir(jax.config.jax_compilation_cache_dir) == files
    ours = os.listdir(sys.argv[1])
    jax.jit(lambda x: x + 1)(1.0)
    assert os.listdir(sys.argv[1]) == ours and jax.config.values == settings
print(json.dumps([xla.call_count, llvm.call_count, [np.asarray(y).tolist() for y in results]]))
"""


@pytest.mark.cpu
def test_a_second_process_compiles_nothing(tmp_path):
    variables = {
        "AUTODIFF_CACHE_DIR": "",
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    (script := tmp_path / "script.py").write_text(SCRIPT)

    def run(seed):
        done = subprocess.run(
            [sys.executable, script, tmp_path / "ours"],
            env=os.environ | variables | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    (executables, kernels, results), second = run("1"), run("2")
    assert executables == 7 and kernels >= 3
    assert second == [0, 0, results]
