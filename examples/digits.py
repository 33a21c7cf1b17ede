"""Train a small classifier, written in plain NumPy, on scikit-learn's handwritten digits."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import autodiff as ad

Parameters = dict[str, np.ndarray]


def logits(p: Parameters, images: np.ndarray) -> np.ndarray:
    hidden = np.maximum(images @ p["w1"] + p["b1"], 0)
    return hidden @ p["w2"] + p["b2"]


def loss(p: Parameters, images: np.ndarray, labels: np.ndarray) -> float:
    scores = logits(p, images)
    scores -= scores.max(axis=1, keepdims=True)
    log_probabilities = scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
    return -log_probabilities[np.arange(len(labels)), labels].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    epochs = parser.parse_args().epochs

    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    train_x, test_x, train_y, test_y = train_test_split(images, labels, random_state=0)

    rng = np.random.default_rng(0)
    shapes = {"w1": (64, 128), "b1": (128,), "w2": (128, 10), "b2": (10,)}
    p = {name: 0.1 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}

    device = ad.devices()[0]
    print(f"Device: {device} ({device.device_kind})")
    batch_size = 32
    for _ in (progress := trange(epochs, unit="epoch")):
        order = rng.permutation(len(train_x))[: len(train_x) // batch_size * batch_size]
        for batch in order.reshape(-1, batch_size):
            gradients, _, _ = ad.gradient(loss, p, ad.Const(train_x[batch]), train_y[batch])
            for name in p:
                p[name] -= 0.2 * gradients[name]
        progress.set_postfix(loss=f"{loss(p, train_x, train_y):.4f}")

    accuracy = np.mean(logits(p, test_x).argmax(axis=1) == test_y)
    print(f"Accuracy on {len(test_y)} held-out images: {accuracy:.1%}")
    print(f"Programs compiled by XLA: {ad.cache_info().compiles}")


if __name__ == "__main__":
    main()
