"""Run the suite on a GPU, in parallel, and then the benchmarks, in parts of under ten minutes.

It installs nothing. A part that fails or runs out of time does not stop the later ones.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]

SUITE = {
    "test-engine": "tests/autodiff/engine",
    "test-api": "tests/autodiff --ignore=tests/autodiff/engine",
    "test-lowering": "tests/lowering",
    "test-control": "tests/tracer/control",
    "test-tracer": "tests/tracer --ignore=tests/tracer/control",
    "test-system": "tests --ignore=tests/autodiff --ignore=tests/lowering --ignore=tests/tracer",
}
BENCHMARKS = {
    "bench-networks": "mlp transformer convnet rnn",
    "bench-algebra": "mixture matrix_chain per_sample",
    "bench-loops": "heat lorenz96 sweep gauss_seidel",
    "bench-transforms": "jacobian hvp per_example train_step tiny_call bare_gradient",
}
PARTS = [*SUITE, *BENCHMARKS]


def command(part: str, options: argparse.Namespace) -> list[str]:
    if part in SUITE:
        selection = [*SUITE[part].split(), *shlex.split(options.pytest)]
        needs = [] if options.cpu else ["--require-gpu"]
        return ["-m", "pytest", "-q", "-n", str(options.workers), *needs, *selection]
    output = ["--output", str(options.output.resolve() / part)]
    sizes = "--no-large" if options.cpu else "--large"
    return ["benchmarks/run.py", *BENCHMARKS[part].split(), "--rounds", "5", sizes, *output]


def environment(part: str, workers: int) -> dict[str, str]:
    """XLA would take most of the card at once, and leave none for other workers or for PyTorch."""
    shared = {"XLA_REACTANT_GPU_PREALLOCATE": "false"}
    if part in SUITE:
        shared |= {"XLA_REACTANT_GPU_MEM_FRACTION": f"{0.8 / max(workers, 1):.3f}"}
        shared |= {"OPENBLAS_NUM_THREADS": "1"}
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**shared, **os.environ, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}


def stop(process: subprocess.Popen[bytes]) -> None:
    """Interrupt it first, so that pytest reports the failures so far."""
    try:
        os.killpg(process.pid, signal.SIGINT)
        process.wait(20)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run(part: str, options: argparse.Namespace) -> str:
    process = subprocess.Popen(
        [sys.executable, *command(part, options)],
        cwd=ROOT,
        env=environment(part, options.workers),
        start_new_session=True,  # a group of its own, so that its workers can be stopped with it
    )
    try:
        return "failed" if process.wait(options.limit) else "passed"
    except subprocess.TimeoutExpired:
        return "out of time"
    finally:
        if process.poll() is None:
            stop(process)


def main() -> int:
    numbered = {str(number): part for number, part in enumerate(PARTS, 1)}
    listing = ", ".join(f"{number} {part}" for number, part in numbered.items())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"a number or a name: {listing}")
    parser.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 16))
    parser.add_argument("--limit", type=float, default=540, help="in seconds, for each part")
    parser.add_argument("--pytest", default="", help='more options, as in --pytest="-x -k loop"')
    parser.add_argument("--output", type=Path, default=ROOT / "benchmarks" / "results")
    parser.add_argument("--cpu", action="store_true", help="do without a GPU, at the small sizes")
    options = parser.parse_args()
    chosen = [numbered.get(part, part) for part in options.parts] or PARTS
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}. There are {listing}")
    probe = "import sys, autodiff; sys.exit(autodiff.devices()[0].platform != 'gpu')"
    if not options.cpu and subprocess.call(
        [sys.executable, "-c", probe], env=environment(chosen[0], options.workers)
    ):
        parser.exit(1, "no GPU was found: install the `cuda12` or `cuda13` extra\n")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the running part is stopped

    outcomes = []
    for part in chosen:
        print(f"== {PARTS.index(part) + 1} {part}", flush=True)
        start = time.monotonic()
        outcomes.append((part, run(part, options), time.monotonic() - start))
    print("\n| Part | Outcome | Seconds |", "|---" * 3 + "|", sep="\n")
    for part, outcome, seconds in outcomes:
        print(f"| {part} | {outcome} | {seconds:.0f} |")
    return int(any(outcome != "passed" for _, outcome, _ in outcomes))


if __name__ == "__main__":
    sys.exit(main())
