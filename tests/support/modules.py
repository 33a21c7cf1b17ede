"""StableHLO modules for the tests, and plain XLA to run them."""

import jax
import jax.extend
import numpy as np
from jaxlib import xla_client

import autodiff as ad
from lowering.writing.writer import tensor_type
from tests.support.references import assert_gradients, assert_same, is_float, weighted
from tracer.ir import Tensor

SQUARES = """module {
  func.func @main(%x: tensor<3xf64>, %n: tensor<i32>, %s: tensor<f64>) -> tensor<3xf64> {
    %0 = stablehlo.multiply %x, %x : tensor<3xf64>
    %1 = stablehlo.broadcast_in_dim %s, dims = [] : (tensor<f64>) -> tensor<3xf64>
    %2 = stablehlo.multiply %0, %1 : tensor<3xf64>
    return %2 : tensor<3xf64>
  }
}
"""


def plain_xla(module):
    """A function that runs `module` on a CPU with nothing of ours."""
    jax.jit(jax.lax.linalg.cholesky).trace(np.eye(2)).lower(lowering_platforms=("cpu",))  # LAPACK
    backend = jax.extend.backend.get_backend("cpu")
    device = backend.local_devices()[0]
    executable = backend.compile_and_load(module, [device], xla_client.CompileOptions())

    def call(*args):
        with jax.enable_x64(True):
            inputs = [jax.device_put(np.array(x), device) for x in args]
            return tuple(np.array(y)[()] for y in executable.execute(inputs))

    return call


def lowered(f, *args, platform="cpu"):
    with jax.enable_x64(True):
        return (
            jax.jit(f, keep_unused=True)
            .trace(*args)
            .lower(lowering_platforms=(platform,))
            .as_text()
        )


def function(body, args, results):
    """A module that takes `%a`, `%b`, ... and returns `%r`. `$a` is the type of `%a`."""
    types = {
        name: tensor_type(Tensor(x.shape, x.dtype)) for name, x in zip("abcde", args, strict=False)
    }
    count = results.count("tensor<") + results.count("$")
    returned = "%r" if count == 1 else ", ".join(f"%r#{i}" for i in range(count))
    parameters = ", ".join(f"%{name}: ${name}" for name in types)
    text = f"func.func @main({parameters}) -> ({results}) {{\n{body}\n"
    text += f"return {returned} : {results}\n}}"
    for name, type in {**types, "s": "tensor<f64>", "p": "tensor<i1>", "i": "tensor<i32>"}.items():
        text = text.replace(f"${name}", type)
    return text


def assert_read_right(module, *args, reference=None):
    """Its values are plain XLA's, and its gradient is that of XLA's finite differences."""
    plain = plain_xla(reference or module)
    assert_same(ad.hlo_call(module, *args), plain(*args), 1e-9)
    if any(map(is_float, args)) and any(map(is_float, plain(*args))):
        gradients = ad.gradient(lambda *xs: weighted(ad.hlo_call(module, *xs)), *args)
        assert_gradients(gradients, lambda *xs: weighted(plain(*xs)), args)
