"""Time the first call of derivatives of code that repeats small operations many times.

python benchmarks/first_calls.py [NAME ...]
python benchmarks/first_calls.py --disk [NAME ...]    in new processes, with the cache on disk
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import autodiff as ad

normal = np.random.default_rng(0).normal
PARENTS = [-1, *(0 if i % 4 == 0 else i for i in range(20))]  # a wrist, and five fingers
OFFSETS = normal(size=(len(PARENTS), 3))


def euler_angles(angles, offset):
    (cx, sx), (cy, sy), (cz, sz) = ((np.cos(a), np.sin(a)) for a in angles)
    shift = np.eye(4)
    shift[:3, 3] = offset
    return (
        shift
        @ np.array([[cz, -sz, 0, 0], [sz, cz, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
        @ np.array([[cy, 0, sy, 0], [0, 1, 0, 0], [-sy, 0, cy, 0], [0, 0, 0, 1]])
        @ np.array([[1, 0, 0, 0], [0, cx, -sx, 0], [0, sx, cx, 0], [0, 0, 0, 1]])
    )


def rodrigues(vector, offset):
    angle = np.linalg.norm(vector)
    x, y, z = vector / angle
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    local = np.eye(4)
    local[:3, :3] += np.sin(angle) * cross + (1 - np.cos(angle)) * (cross @ cross)
    local[:3, 3] = offset
    return local


def tree_by_parents(pose):
    world = {-1: np.eye(4)}
    for i, parent in enumerate(PARENTS):
        world[i] = world[parent] @ euler_angles(pose[i], OFFSETS[i])
    return np.array([world[i][:3, 3] for i in range(len(PARENTS))])


def tree_by_recursion(pose):
    def positions(i, outer):
        frame = outer @ rodrigues(pose[i], OFFSETS[i])
        children = [j for j, parent in enumerate(PARENTS) if parent == i]
        return [frame[:3, 3], *(p for j in children for p in positions(j, frame))]

    return np.stack(positions(0, np.eye(4)))


def determinant_by_delete(a):
    if len(a) == 1:
        return a[0, 0]
    return sum(
        (-1) ** j * a[0, j] * determinant_by_delete(np.delete(a[1:], j, axis=1))
        for j in range(len(a))
    )


def determinant_by_lists(a):
    rows = [list(row) for row in a]
    if len(rows) == 1:
        return rows[0][0]
    total = 0.0
    for j in range(len(rows)):
        minor = [row[:j] + row[j + 1 :] for row in rows[1:]]
        total += (-1) ** j * rows[0][j] * determinant_by_lists(minor)
    return total


def determinant_by_slices(a):
    if len(a) == 1:
        return a[0, 0]
    total = 0.0
    for j in range(len(a)):
        minor = np.concatenate([a[1:, :j], a[1:, j + 1 :]], axis=1)
        total += (-1) ** j * a[0, j] * determinant_by_slices(minor)
    return total


def diffusion(k):
    u = np.sin(np.arange(len(k)))
    for _ in range(100):
        u[1:-1] += 0.1 * np.tanh(k[1:-1]) * (u[2:] - 2 * u[1:-1] + u[:-2])
    return np.mean(u**2)


def network(weights):
    h = np.cos(np.arange(64 * 32).reshape(64, 32))
    for w in np.unstack(weights):
        h = ad.nn.gelu(h @ w)
        h = (h - h.mean(1, keepdims=True)) / h.std(1, keepdims=True)
    return -np.mean(ad.nn.log_softmax(h)[:, 0])


POSE, MATRIX = normal(size=(len(PARENTS), 3)), normal(size=(6, 6))
CASES = [
    *((f, ad.jacobian, POSE) for f in (tree_by_parents, tree_by_recursion)),
    *(
        (f, ad.gradient, MATRIX)
        for f in (determinant_by_delete, determinant_by_lists, determinant_by_slices)
    ),
    (diffusion, ad.gradient, normal(size=200)),
    (network, ad.gradient, normal(size=(4, 32, 32))),
]


def first_call(f, transform, x, wrap) -> str:
    ad.clear_cache()
    start = time.perf_counter(), time.process_time()
    (derivative,) = wrap(lambda x: transform(f, x))(x)
    wall, cpu = time.perf_counter() - start[0], time.process_time() - start[1]
    step = 1e-6 * normal(size=x.shape)
    difference = (f(x + step) - f(x - step)) / 2
    np.testing.assert_allclose(np.tensordot(derivative, step, x.ndim), difference, atol=1e-11)
    return f"{wall:.2f} ({cpu:.2f})"


def in_this_process(case) -> list[str]:
    ad.gradient(np.sum, np.ones(2))  # starts XLA
    return [first_call(*case, wrap) for wrap in (lambda g: g, ad.compile)]


def with_cache(case, folder) -> str:
    ad.devices()  # starts XLA, and compiles nothing
    with ad.with_config(cache_dir=folder):
        return first_call(*case, ad.compile)


def in_new_processes(case) -> list[str]:
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
    ):
        return [pool.submit(with_cache, case, x).result() for x in (None, folder, folder)]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--disk", action="store_true")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    measure, columns = in_this_process, ["Bare", "Under `compile`"]
    if options.disk:
        measure, columns = in_new_processes, ["No cache", "Empty cache", "Second process"]
    print("| Workload |", *(f"{column}, s (CPU time) |" for column in columns))
    print("|---" * (1 + len(columns)) + "|")
    for case in CASES:
        if (name := case[0].__name__) in options.names or not options.names:
            print(f"| {name} | {' | '.join(measure(case))} |", flush=True)


if __name__ == "__main__":
    main()
