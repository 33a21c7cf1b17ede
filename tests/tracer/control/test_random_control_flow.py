"""Random programs with nested loops, branches, early exits and writes."""

import textwrap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autodiff as ad
from tests.support.programs import Program
from tests.support.references import check, wave

numbers = st.sampled_from(["s", "t", "x[i]", "y[j]", "x[j - 1]", "0.37", "y.sum()", "0.1 * i"])
expressions = st.builds(
    str.format,
    st.sampled_from(
        ["np.sin({} + {})", "np.tanh({} * {} + 0.2)", "({} if t > 0.11 else 0.5 * {})"]
    ),
    numbers,
    numbers,
)
conditions = st.builds(
    str.format,
    st.sampled_from(["{} > 0.123", "i > 1 or {} < -0.234", "not -0.45 < {} < 0.56 and j != 1"]),
    numbers,
)
TARGETS = ["s =", "t +=", "x[i] =", "y[j] *=", "x[1:] +=", "y[:] = x[::-1] *"]
RANGES = ["range(3)", "range(3, 0, -2)", "range(n)", "range(i)", "range(j, 4)"]


@st.composite
def blocks(draw, depth=0, in_loop=False):
    def inner(in_loop=in_loop):
        return textwrap.indent(draw(blocks(depth + 1, in_loop)), "    ")

    lines = []
    for _ in range(draw(st.integers(1 if depth else 2, 3))):
        kinds = [
            "set",
            *(["for", "if", "while"] if depth < 2 else []),
            *(["exit"] if depth else []),
        ]
        match draw(st.sampled_from(kinds)):
            case "set":
                lines.append(f"{draw(st.sampled_from(TARGETS))} {draw(expressions)}")
            case "for":
                lines.append(
                    f"for {'ij'[depth]} in {draw(st.sampled_from(RANGES))}:\n{inner(True)}"
                )
            case "if":
                lines.append(f"if {draw(conditions)}:\n{inner()}\nelse:\n{inner()}")
            case "while":
                k = f"k{depth}"
                lines.append(
                    f"{k} = 0\nwhile {k} < n and ({draw(conditions)}):\n    {k} += 1\n{inner(True)}"
                )
            case "exit":
                ways = ["return s * 2 + x * y", *(["break", "continue"] if in_loop else [])]
                lines.append(f"if {draw(conditions)}:\n    {draw(st.sampled_from(ways))}")
    return "\n".join(lines)


@pytest.mark.breadth
@settings(max_examples=20)
@given(blocks(), st.integers(0, 3))
def test_it_agrees_with_numpy_and_finite_differences(block, n):
    body = f"s, t, i, j = x[0], 0, 0, 2\n{block}\nreturn s + t * x + y"
    source = f"def f(x, y, n):\n{textwrap.indent(body, '    ')}\n"
    f = ad.trace(Program(source, ()).function())
    check(f, wave(4), wave(4, phase=1), np.int64(n))  # a warning would fail it
