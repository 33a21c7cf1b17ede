"""What needs a fresh process: the environment, the persistent cache, several devices and hosts."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from lowering.xla import environment

ROOT = Path(__file__).parents[2]
PRELUDE = "import os, jax, numpy as np, autodiff as ad\n"


def start(script, *args, **variables):
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + script, *map(str, args)],
        env={**os.environ, "JAX_PLATFORMS": "cpu", **variables},
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    try:
        output, _ = process.communicate(timeout=200)
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


def test_the_variables_reach_jaxlib_and_warn_when_they_are_late():
    script = """
from jaxlib import xla_client
os.environ["XLA_REACTANT_GPU_PREALLOCATE"] = "FALSE"
ad.devices()
options = xla_client.generate_pjrt_gpu_plugin_options()
assert (float(options["memory_fraction"]), options["preallocate"]) == (0.5, False), options
assert jax.config.read("jax_cuda_visible_devices") == "0,2"
print("so far in time", flush=True)
os.environ["XLA_REACTANT_GPU_MEM_FRACTION"] = "0.25"
ad.devices()
"""
    variables = {"XLA_REACTANT_GPU_MEM_FRACTION": "0.5", "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.9"}
    output = finish(start(script, REACTANT_VISIBLE_GPU_DEVICES="0, 2", **variables))
    early, late = output.split("so far in time")
    assert "no effect" not in early and "XLA_REACTANT_GPU_MEM_FRACTION has no effect" in late


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("XLA_REACTANT_GPU_MEM_FRACTION", value) for value in ("1.5", "0", "nan", "half")),
        ("XLA_REACTANT_GPU_PREALLOCATE", "maybe"),
        *(("REACTANT_VISIBLE_GPU_DEVICES", value) for value in ("0;1", "-1", "0,0")),
        ("TPU_LIBRARY_PATH", "no such file"),
        ("REACTANT_COORDINATOR_BIND_ADDRESS", "127.0.0.1"),
    ],
)
def test_a_bad_value_is_named(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=f"{name} must be"):
        environment.apply_all()


def test_special_functions_trace_in_scipys_array_api_mode():
    script = """
import math
from scipy import special
from scipy.special import expit
def f(x):
    return special.erf(x) + math.erf(x) + expit(x) + special.logsumexp([x, x])
slope = 4 / np.sqrt(np.pi) * np.exp(-0.25) + expit(0.5) * expit(-0.5) + 1
assert np.isclose(ad.grad(f)(0.5), slope)
"""
    finish(start(script, SCIPY_ARRAY_API="1"))


def test_the_coordinator_binds_where_the_variable_says():
    script = """
from unittest import mock
with mock.patch("jax.distributed.initialize") as initialize:
    ad.init_distributed("127.0.0.1:1", 2, 0)
assert initialize.call_args.kwargs["coordinator_bind_address"] == "127.0.0.2:7"
"""
    finish(start(script, REACTANT_COORDINATOR_BIND_ADDRESS="127.0.0.2:7"))


@pytest.mark.breadth
def test_the_persistent_cache_serves_the_next_process(tmp_path):
    script = """
jax.monitoring.register_event_listener(lambda event, **_: print(event))
print(ad.gradient(lambda x: np.sum(np.sin(x)), np.zeros(2)))
"""
    variables = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    first, second = (finish(start(script, **variables)) for _ in "12")
    assert "cache_hits" not in first and "cache_hits" in second and "[1., 1.]" in second


DATA_PARALLEL = """
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from tests.support.references import assert_same, wave

def loss(w, x, labels):
    scores = ad.nn.log_softmax(np.tanh(x @ w))
    return -np.mean(scores[np.arange(len(x)), labels])

w, x, labels = wave(5, 3), wave(64, 5), np.arange(64) % 3
with ad.with_config(overlay_zygote_calls=False):
    expected = ad.gradient(loss, w, x, labels)
assert len(jax.devices()) == 4
for kind in (AxisType.Auto, AxisType.Explicit):
    rows = NamedSharding(jax.make_mesh((4,), ("batch",), (kind,)), PartitionSpec("batch"))
    batch = ad.to_device((x, labels), rows)
    gradients = ad.gradient(loss, w, *batch)
    assert gradients[1].device.shard_shape(x.shape) == (16, 5), gradients[1].device
    assert_same(ad.to_host(gradients), expected)
    text = ad.analyze(ad.grad(loss), w, *batch).xla_text
    assert "all-reduce" in text and "all-gather" not in text, text
    ad.clear_cache()
    state = ad.TrainState(w, ad.optim.Descent(1.0))
    states = [state := ad.train_step(loss, state, *batch)[0] for _ in range(3)]
    assert ad.cache_info().compiles == 1
    assert_same(ad.to_host(states[0].params), w - expected[0])
"""


def test_four_devices_give_the_gradient_of_one():
    script = (
        DATA_PARALLEL
        + "assert_same(ad.to_host(ad.grad(loss)(ad.to_device(w), *batch)), expected[0])"
    )
    finish(start(script, JAX_NUM_CPU_DEVICES="4"))


@pytest.mark.breadth
@pytest.mark.parametrize(
    "marks", ["not exhaustive", pytest.param("exhaustive", marks=pytest.mark.exhaustive)]
)
def test_collectives_on_four_devices(marks):
    script = "import pytest, sys; sys.exit(pytest.main(sys.argv[1:]))"
    options = "-q", "-p", "no:cacheprovider", "--exhaustive", "-m", marks
    finish(start(script, "tests/system/on_four_devices.py", *options, JAX_NUM_CPU_DEVICES="4"))


@pytest.mark.breadth
def test_two_processes_give_the_gradient_of_one():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    script = f"""
import sys
ad.init_distributed("127.0.0.1:{port}", 2, int(sys.argv[1]), cluster_detection_method="deactivate",
                    initialization_timeout=100, shutdown_timeout_seconds=30)
assert len(ad.devices()) == 2
"""
    processes = [start(script + DATA_PARALLEL, rank, JAX_NUM_CPU_DEVICES="2") for rank in (0, 1)]
    try:
        for process in processes:
            finish(process)
    finally:
        for process in processes:
            process.kill()


def test_ctrl_c_stops_a_loop_that_never_ends():
    script = """
import signal, threading, time

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

def newton(x):
    return ad.while_loop(lambda x: abs(x * x + 1) > 1e-9, lambda x: x - (x * x + 1) / (2 * x), x)

def halve(x):
    return ad.while_loop(lambda x: abs(x).sum() > 1, lambda x: x / 2, x)

for f, x in (newton, 0.3), (ad.grad(newton), 0.3), (halve, ad.to_device(np.full(999, np.inf))):
    f = ad.compile(f)
    def interrupt():
        while not any(thread.name == "autodiff" for thread in threading.enumerate()):
            time.sleep(0.01)
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    threading.Thread(target=interrupt).start()
    try:
        f(x)
    except KeyboardInterrupt:
        for thread in threading.enumerate():
            if thread.name == "autodiff":
                thread.join()  # so the loop has stopped
        print("stopped")
print(ad.compile(halve)(4.0))
"""
    assert finish(start(script)).split() == ["stopped"] * 3 + ["1.0"]


def test_a_forked_worker_says_to_use_spawn():
    script = """
import multiprocessing, warnings
warnings.simplefilter("ignore")
slope = ad.compile(ad.grad(np.sin))
def work():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(slope, (0.0,))
print(work())  # XLA has not started yet
slope(1.0)
try:
    work()
except ad.Error as error:
    print(error)
"""
    output = finish(start(script))
    assert output.startswith("1.0\n") and 'get_context("spawn")' in output


def test_scalar_loops_over_host_arrays_leave_the_default_device_for_the_cpu():
    script = """
from lowering import xla
from lowering.xla import placement
accelerator, cpu = jax.devices()
placement.devices = lambda platform=None: [cpu if platform == "cpu" else accelerator]

def where(call):
    used, run = set(), xla.Loaded.run
    def watched(self, inputs):
        outputs = run(self, inputs)
        used.update(y.device for y in outputs)
        return outputs
    xla.Loaded.run = watched
    result = call()
    xla.Loaded.run = run
    return used, result

k, u = np.full(5000, 0.5), np.ones(5000)
def step(i, u):
    u[i] += np.take(k, i) * u[i - 1]
    return u

def loss(u):
    return ad.fori_loop(1, len(u), step, u)[-1]

expected, compiled = 0.5 ** np.arange(5000.0)[::-1], ad.compile(ad.grad(loss))
for f in (ad.grad(loss), compiled, compiled):
    used, found = where(lambda: f(u))
    assert used == {cpu} and type(found) is np.ndarray and found.flags.writeable
    np.testing.assert_allclose(found, expected, atol=1e-300)
used, found = where(lambda: compiled(ad.to_device(u, accelerator)))
assert used == {found.device} == {accelerator}
assert where(lambda: ad.gradient(np.sum, u))[0] == {accelerator}
with jax.default_device(accelerator):
    assert where(lambda: ad.compile(loss)(u.copy()))[0] == {accelerator}
"""
    finish(start(script, JAX_NUM_CPU_DEVICES="2"))
