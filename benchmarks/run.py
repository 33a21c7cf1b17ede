"""Time us beside each installed peer, turn about in one process, and write a table and a chart."""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import matplotlib.figure
import numpy as np
from contests import CONTESTS, Entry, entries_for, settings_for

import autodiff as ad

PEERS = ("JAX", "PyTorch", "autograd", "Enzyme-JAX")


class Row(NamedTuple):
    milliseconds: float
    ratios: dict[str, float]
    """The peer's time over ours. NaN if its result is not ours."""
    first_call: float
    """Our time over JAX's."""
    memory: float | None


def timed(entry: Entry, repeats: int = 1) -> tuple[float, Any]:
    start = time.perf_counter()
    for _ in range(repeats):
        result = entry.run()
    return (time.perf_counter() - start) / repeats, result


def agree(a: Any, b: Any) -> bool:
    def arrays(tree: Any) -> list[np.ndarray]:
        return [np.asarray(x.cpu() if hasattr(x, "cpu") else x) for x in jax.tree.leaves(tree)]

    single = 2e-2 if ad.devices()[0].platform == "gpu" else 2e-3  # a GPU multiplies in TF32
    return all(
        np.linalg.norm(x - y) <= (single if x.dtype == np.float32 else 1e-8) * np.linalg.norm(y)
        for x, y in zip(arrays(a), arrays(b), strict=True)
    )


def measure(entries: dict[str, Entry], rounds: int) -> Row:
    first = {}
    for name, entry in entries.items():
        try:
            first[name] = timed(entry)
        except Exception as error:
            if name in ("ours", "JAX"):
                raise
            print(f"{name} cannot run this: {type(error).__name__}")
    agreeing = [name for name in first if agree(first["ours"][1], first[name][1])]
    if "JAX" not in agreeing:
        raise AssertionError("our result differs from JAX's")
    repeats = {name: max(1, int(0.03 / timed(entries[name])[0])) for name in agreeing}
    times = [
        {name: timed(entries[name], n)[0] for name, n in repeats.items()} for _ in range(rounds)
    ]
    ratios = dict.fromkeys(first, float("nan"))
    ratios |= {name: statistics.median(t[name] / t["ours"] for t in times) for name in agreeing}
    mine, theirs = (entries[name].temp_bytes for name in ("ours", "JAX"))
    return Row(
        1e3 * statistics.median(t["ours"] for t in times),
        ratios,
        first["ours"][0] / first["JAX"][0],
        mine() / theirs() if mine and theirs and theirs() else None,
    )


def line(name: str, row: Row) -> str:
    ratios = [
        f"{row.ratios[peer]:.3g}".replace("nan", "differs") if peer in row.ratios else ""
        for peer in PEERS
    ]
    memory = "" if row.memory is None else f"{row.memory:.2f}"
    cells = [name, f"{row.milliseconds:.3g}", *ratios, f"{row.first_call:.2f}", memory]
    return f"| {' | '.join(cells)} |"


def draw(rows: dict[str, Row], title: str, path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(8, 1 + 0.45 * len(rows)), layout="constrained")
    axes = figure.subplots()
    peers = [peer for peer in PEERS if any(peer in row.ratios for row in rows.values())]
    for k, peer in enumerate(peers):
        ratios = np.array([row.ratios.get(peer, np.nan) for row in rows.values()])
        places = np.arange(len(rows)) + 0.8 * (k + 0.5) / len(peers) - 0.4
        axes.barh(places, ratios - 1, 0.8 / len(peers), left=1, label=peer)
    axes.set(xscale="log", xlabel="the peer's time over ours", title=title)
    axes.set_yticks(range(len(rows)), rows)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(path)


def warm_up() -> None:
    """So that no first call pays for the start of XLA, or of a GPU's libraries."""
    image, kernel = np.ones((2, 8, 8, 4), np.float32), np.ones((3, 3, 4, 4), np.float32)
    for dtype in (np.float32, np.float64):
        for compile in (ad.compile, jax.jit):
            np.asarray(compile(lambda x: x @ x + 1)(np.ones((96, 96), dtype)))
    ad.compile(ad.nn.conv)(image, kernel)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(CONTESTS)}")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results")
    parser.add_argument(
        "--large",
        action=argparse.BooleanOptionalAction,
        default=ad.devices()[0].platform == "gpu",
        help="sizes that fill an H100; the default on a GPU",
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(CONTESTS):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    jax.config.update("jax_enable_x64", True)
    warm_up()

    title, rows = f"jax {jax.__version__} on {ad.devices()[0].device_kind}", {}
    title += ", large sizes" if options.large else ""
    table = [f"| Case | Ours, ms | {' | '.join(PEERS)} | First call | Memory |", "|---" * 8 + "|"]
    print(title, *table, sep="\n")
    for name in options.names or CONTESTS:
        with settings_for(options.large):
            rows[name] = measure(entries_for(name, options.large), options.rounds)
        table.append(line(name, rows[name]))
        print(table[-1], flush=True)
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "table.md").write_text("\n".join([title, "", *table, ""]))
    draw(rows, title, options.output / "chart.png")


if __name__ == "__main__":
    main()
