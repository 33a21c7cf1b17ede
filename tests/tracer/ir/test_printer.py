import re

import numpy as np
import pytest

import autodiff as ad
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Builder, InvalidIR, Pass, Tensor, build_region, format_region
from tracer.ir.debugging import VARIABLE

VECTOR = Tensor((3,), dtypes.float64)


def test_a_region_with_a_loop_is_printed():
    def program(x):
        body = build_region(
            [ops.COUNTER, VECTOR], lambda i, y: [ops.constant(True, dtypes.bool_), y * x]
        )
        _, y = ops.loop.emit(ops.integer(4), x, regions=(body,), bound=4, schedule=None)
        return [ops.reduce_sum(y, dimensions=(0,))]

    assert format_region(Builder().build([VECTOR], program)) == (
        "func(%0: f64[3]) {\n"
        "  %1: i64, %2: f64[3] = ad.loop 4, %0 {bound=4}\n"
        "    region(%3: i64, %4: f64[3]) {\n"
        "      %5: f64[3] = stablehlo.multiply %4, %0\n"
        "      return True, %5\n"
        "    }\n"
        "  %6: f64 = ad.reduce_sum %2 {dimensions=[0]}\n"
        "  return %6\n"
        "}\n"
    )


@pytest.mark.parametrize("setting", ["1", "verify", "0"])
def test_the_variable_prints_after_each_pass(setting, monkeypatch, capsys, compiles):
    monkeypatch.setenv(VARIABLE, setting)
    ad.gradient(lambda x: np.sum(np.sin(x)), np.ones(3))
    printed = capsys.readouterr().err
    if setting != "1":
        assert not printed
        return
    stages = re.findall("# IR after (.*)", printed)
    assert stages[:3] == ["tracing", "reverse mode", "Optimise"] and "Spell" in stages
    assert re.search(r"stablehlo.cosine %\d+  # test_printer.py:\d+", printed)


def test_the_verifier_names_the_pass_that_broke_the_ir(monkeypatch):
    class KeepOldValues(Pass):
        def visit(self, node):
            return node.results

    monkeypatch.setenv(VARIABLE, "verify")
    with pytest.raises(InvalidIR, match="after KeepOldValues"):
        KeepOldValues().run(Builder().build([VECTOR], lambda x: [ops.sin(x)]))


def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv(VARIABLE, "yes")
    with pytest.raises(ValueError, match=f"{VARIABLE} must be"):
        ad.gradient(np.sin, 1.0)
