"""The `autodiff` command."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import autodiff as ad
from autodiff.interop.command import main
from tests.support.modules import SQUARES, lowered, plain_xla
from tests.support.references import assert_same, wave

X = wave(3)


@pytest.fixture
def module(tmp_path):
    (tmp_path / "in.mlir").write_text(SQUARES)
    return tmp_path / "in.mlir"


def test_grad_writes_a_file(module):
    out = module.with_name("out.mlir")
    assert main(["grad", str(module), "-o", str(out), "--wrt", "2", "--with-primal"]) == 0
    assert_same(plain_xla(out.read_text())(X, np.int32(0), 2.0, X), (2 * X * X, np.sum(X**3)))
    assert sorted(path.name for path in module.parent.iterdir()) == ["in.mlir", "out.mlir"]


def test_grad_is_a_filter(monkeypatch, capsys):
    text = SQUARES.replace("@main", "@f")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert main(["grad", "-", "--forward", "--function", "f", "--wrt", "0"]) == 0
    assert_same(plain_xla(capsys.readouterr().out)(X, np.int32(0), 2.0, X), (4 * X * X,))


def test_a_fault_is_one_message_and_the_output_stays(module):
    out = module.with_name("out.mlir")
    out.write_text("precious")
    module.write_text(SQUARES.replace("%0, %1", "%0, %9"))
    command = [sys.executable, "-m", "autodiff", "grad", module, "-o", out]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 1 and f"{module}:5: malformed" in done.stderr
    assert "Traceback" not in done.stderr and out.read_text() == "precious"


def test_an_output_that_cannot_be_written(module, capsys):
    assert main(["grad", str(module), "-o", str(module / "below a file")]) == 1
    assert "autodiff: " in capsys.readouterr().err


def test_check_finds_a_point_in_the_domain_and_works_in_double_precision(module, capsys):
    import jax.numpy as jnp

    module.write_text(lowered(lambda x: jnp.sort(jnp.log(x)) * 1e3 + 1e6, np.float32(X)))
    assert main(["check", str(module)]) == 0 and "ok" in capsys.readouterr().out


def test_check_fails_for_a_wrong_rule(module, capsys):
    sine = ad.custom_adjoint(lambda x: (np.sin(x), lambda d: (1.01 * d * np.cos(x),)))
    module.write_bytes(ad.export(sine, np.float32(X)))
    assert main(["check", str(module)]) == 1 and "disagree" in capsys.readouterr().err


def test_info(capsys):
    assert main(["info"]) == 0
    output = capsys.readouterr().out
    assert f"numpy: {np.__version__}" in output and "strong_zero: True" in output
    assert f"devices: {ad.devices()[0].platform}" in output


def test_a_rapidly_varying_function_raises_no_false_alarm():
    ad.testing.check_gradients(lambda x: np.sin(1e8 * x), 0.7)
