"""PyTorch as a producer, by way of torchax or torch-mlir, against `torch.autograd`.

None of the three is in the `test` extra, and each case is skipped without what it needs.
"""

from unittest import mock

import jax
import numpy as np
import pytest

import autodiff as ad
from tests.support.references import assert_same

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional


class Perceptron(nn.Module):
    def __init__(self):
        super().__init__()
        layers = nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 3)
        self.layers = nn.Sequential(*layers)

    def forward(self, x, labels):
        return functional.cross_entropy(self.layers(x), labels)

    def batch(self):
        return torch.randn(5, 4), torch.randint(3, (5,))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(11, 8), nn.Parameter(torch.randn(6, 8))
        block = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True, norm_first=True)
        self.blocks = nn.TransformerEncoder(block, 2, nn.LayerNorm(8), enable_nested_tensor=False)
        self.head = nn.Linear(8, 11)

    def forward(self, tokens, mask, following):
        h = self.blocks(self.words(tokens) + self.places, mask, is_causal=True)
        return functional.cross_entropy(self.head(h).flatten(0, 1), following.flatten())

    def batch(self):
        text = torch.randint(11, (3, 7))
        mask = nn.Transformer.generate_square_subsequent_mask(6)
        return text[:, :-1].contiguous(), mask, text[:, 1:].contiguous()


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(1, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.SiLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(4, 2, 2), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(2, 3)),
        )

    def forward(self, x, labels):
        return functional.cross_entropy(self.layers(x), labels)

    def batch(self):
        return torch.randn(5, 1, 6, 6), torch.randint(3, (5,))


def import_torchax(module):
    """Its version 0.0.13 lists overloads for named tensors, which PyTorch 2.13 no longer has."""
    packet = type(torch.ops.aten.prod)
    find = packet.__getattr__

    def lenient(self, name):
        is_named = "dimname" in name.lower() or "names" in name
        return object() if is_named and name not in self.overloads() else find(self, name)

    with mock.patch.object(packet, "__getattr__", lenient):
        pytest.importorskip("torchax").default_env()
        return pytest.importorskip(module)


def by_from_jax(model, batch):
    states, function = import_torchax("torchax").extract_jax(model)
    return ad.value_and_grad(ad.from_jax(function))(states, tuple(x.numpy() for x in batch))


def by_an_export(model, batch):
    export = import_torchax("torchax.export")
    program = torch.export.export(model, batch)
    weights, module = export.exported_program_to_stablehlo(program)
    inputs = [jax.numpy.asarray(x.numpy()) for x in batch]
    value, gradients = ad.value_and_grad(lambda ws: ad.hlo_call(module, ws, inputs)[0])(weights)
    return value, dict(zip(program.graph_signature.parameters, gradients, strict=True))


def by_torch_mlir(model, batch):
    fx, weights = pytest.importorskip("torch_mlir.fx"), dict(model.named_parameters())

    class Functional(nn.Module):  # or the weights would be constants of the module
        def forward(self, values, batch):
            return torch.func.functional_call(model, dict(zip(weights, values, strict=True)), batch)

    values = [x.detach().clone() for x in weights.values()]
    module = str(fx.export_and_import(Functional(), values, batch, output_type="stablehlo"))
    arrays, inputs = ([x.numpy() for x in xs] for xs in (values, batch))
    value, gradients = ad.value_and_grad(lambda ws: ad.hlo_call(module, ws, inputs)[0])(arrays)
    return value, dict(zip(weights, gradients, strict=True))


@pytest.mark.parametrize("route", [by_from_jax, by_an_export, by_torch_mlir])
@pytest.mark.parametrize("kind", [Perceptron, Transformer, Convolutional])
def test_the_gradient_of_a_model(kind, route):
    torch.manual_seed(0)
    model = kind()
    batch = model.batch()
    with jax.default_matmul_precision("highest"):
        value, gradients = ad.to_host(route(model, batch))
    loss = model(*batch)
    loss.backward()
    assert_same(value, np.float32(loss.item()), 1e-5)
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(gradients[name], parameter.grad, 1e-4, 1e-6, err_msg=name)
