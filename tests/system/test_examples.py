"""Each example runs in its quick mode, and prints the figures that it is there to show."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.breadth


@pytest.fixture
def run(capfd, monkeypatch, tmp_path):
    """A function that runs an example as a script, and gives what it and its children print."""

    def run(name, *, needs=(), plots=False):
        for package in (*needs, "matplotlib") if plots else needs:
            pytest.importorskip(package)
        plot = tmp_path / "plot.png"
        monkeypatch.setattr("sys.argv", [name, "--quick", *["--output", str(plot)] * plots])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        assert not plots or plot.read_bytes().startswith(b"\x89PNG")
        return capfd.readouterr().out

    return run


def figure(output, label):
    return float(re.search(rf"^{re.escape(label)}: (\S+)$", output, re.M)[1])


def test_the_index_lists_every_example():
    listed = re.findall(r"^\| \[(\w+\.py)\]\(\1\)", (EXAMPLES / "README.md").read_text(), re.M)
    assert sorted(listed) == sorted(path.name for path in EXAMPLES.glob("*.py"))


def test_the_wave_speed_is_recovered(run):
    output = run("inverse_problem.py", needs=["tqdm"], plots=True)
    assert figure(output, "Largest error of the guess") > 0.25
    assert figure(output, "Largest error of the fit") < 0.03


def test_a_model_written_as_classes_is_calibrated(run):
    assert figure(run("catchment.py", plots=True), "Largest relative error") < 0.05


def test_the_orbit_is_fitted_through_the_solver(run):
    output = run("implicit_fit.py", needs=["tqdm"], plots=True)
    assert figure(output, "Difference from the implicit derivative") < 1e-12
    assert figure(output, "Largest error") < 0.03


def test_an_ode_model_is_fitted(run):
    assert figure(run("outbreak.py", plots=True), "Largest relative error") < 0.1


def test_the_beam_gets_stiffer(run):
    output = run("topology.py", needs=["tqdm"], plots=True)
    assert figure(output, "Last compliance") < figure(output, "First compliance") / 3
    assert figure(output, "Volume") == pytest.approx(0.4, abs=1e-3)


def test_a_tiny_gpt2_learns_its_text_without_the_extra(run, monkeypatch):
    for package in ("huggingface_hub", "safetensors", "tokenizers"):
        monkeypatch.setitem(sys.modules, package, None)
    output = run("gpt2.py", needs=["tqdm"], plots=True)
    assert figure(output, "First loss") > 4
    assert figure(output, "Last loss") < 0.1
    assert "After: 'The keeper of the light" in output


def test_a_tiny_gpt2_agrees_with_pytorch(run, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    output = run("gpt2_against_pytorch.py", needs=["torch", "transformers", "matplotlib", "tqdm"])
    for dtype, tolerance in (("float64", 1e-11), ("float32", 1e-4)):
        errors = re.search(rf"Ours, {dtype} +loss (\S+), worst gradient (\S+)", output).groups()
        assert all(float(error) < tolerance for error in errors)


def test_the_command_agrees_with_jax(run):
    output = run("from_the_command_line.py")
    assert re.findall(r"^\$ python -m autodiff (\w+)", output, re.M) == ["check", "grad"]
    assert "\nok: " in output
    assert figure(output, "Relative difference from jax.grad") < 1e-5


def test_the_readers_own_tests_pass(run):
    output = run("test_my_gradients.py")
    assert output.count("Passed: ") == 3
    assert "The faulty rule gives: argument 0" in output


def test_all_three_optimisers_find_the_parameters(run):
    assert figure(run("optimisers.py", needs=["optax", "tqdm"]), "Largest error") < 0.02


def test_data_parallel_training_converges(run):
    assert figure(run("data_parallel.py", needs=["tqdm"]), "Mean squared error") < 0.05
