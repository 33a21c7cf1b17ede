"""Compare a traced Python program with plain Python: value, gradient, output and host state."""

import contextlib
import io

import numpy as np

import autodiff as ad
from tests.support.references import leaves

X = np.array([1.0, 2.0, 3.0])
CALLS = {
    "bare": ad.value_and_grad,
    "compiled": lambda f: ad.compile(ad.value_and_grad(f)),
    "bare, traced": lambda f: ad.value_and_grad(ad.trace(f)),
    "compiled, traced": lambda f: ad.compile(ad.value_and_grad(ad.trace(f))),
}


def _observed(make, transform, x, times):
    made = make()
    f, state = made if isinstance(made, tuple) else (made, lambda: None)
    call = transform(f)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        results = [call(x.copy()) for _ in range(times)]
    return results, output.getvalue(), state()


def agrees(make, call, times=1):
    """`make()` gives a fresh `f`, or `(f, state)`. The gradient is compared in the first call."""
    values, output, state = _observed(make, lambda f: f, X, times)
    results, got_output, got_state = _observed(make, CALLS.get(call, call), X, times)
    np.testing.assert_allclose([value for value, _ in results], values, rtol=1e-9)

    def at(x):
        return _observed(make, lambda f: f, x, 1)[0][0]

    slopes = [(at(X + step) - at(X - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(results[0][1], slopes, rtol=1e-5, atol=1e-6)
    assert got_output == output
    for got, expected in zip(leaves(got_state), leaves(state), strict=True):
        assert type(got) is type(expected)
        assert got is expected is None or np.allclose(got, expected)


def agrees_or_refuses(make, call):
    try:
        agrees(make, call)
    except (ad.TracingError, OverflowError) as error:
        assert "/tests/" in str(error), "it must name the user's line"
