"""Opens logs of ours at scale, in a real TensorBoard, each beside a tenth of it."""

import argparse
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

from benchmarks import read_existing
from benchmarks.common import interleaved, ratio, spread, timed, verdict
from benchmarks.logs import SPIKE, STEPS, copies, cosine, long_run, saving_run, scalar, spiked
from benchmarks.server import serve

#: In steps: within one chunk, the most that is read raw, and one that the outline serves.
ZOOMS = (1000, 40_000, 400_000)


def one_long_run(root: Path, rounds: int) -> None:
    (root / "third_party").mkdir()
    with open(root / "third_party" / "events.out.tfevents.1.host", "wb") as file:
        for step in range(1, STEPS + 1):
            file.write(scalar("lr", step, cosine(step), tensor=False))

    def ours(folder: Path, until: str) -> float:
        return float(read_existing.ours(read_existing.OPEN, folder)[until])

    methods = {
        "opened": partial(ours, long_run(root / "fast"), "opened"),
        "and raw arrays": partial(ours, root / "fast", "seconds"),
        "Rust server": partial(read_existing.rust, root / "third_party"),
    }
    *own, (peer, theirs) = interleaved(methods, rounds).items()
    print("A run of 1M steps; the peer has the same rates as scalars")
    print(f"  {peer:14} {spread(theirs)}")
    for name, values in own:
        factor = ratio(values, theirs)
        print(f"  {name:14} {spread(values)}, {factor:.3f}x, {verdict(factor, 0.05)}")


def visit(log_dir: Path, long: bool) -> dict[str, float]:
    """What the tab asks for when it is opened with every run checked, reloaded and zoomed."""
    with serve(log_dir) as server:
        names, drawn = [], []

        def open_tab() -> None:
            names.extend(server.runs())
            drawn.extend(server.curves(names))

        measured = {"first chart": timed(open_tab), "reload": timed(server.runs)}
        if long:
            assert all(SPIKE in run["rates"][0]["lines"][0]["step"] for run in drawn)
            for span in ZOOMS:
                view = {"from": SPIKE - span // 2, "to": SPIKE + span // 2, "checkpoints": "no"}
                measured[f"zoom {span:,}"] = timed(partial(server.curves, names, **view))
        return {**measured, "memory": server.megabytes}


def scaling(title: str, small: Path, large: Path, rounds: int, long: bool = False) -> None:
    results: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for _ in range(rounds):
        for index, folder in enumerate((large, small)):
            for name, value in visit(folder, long).items():
                results[name][index].append(value)
    print(title)
    memory, _ = results.pop("memory")
    for name, (whole, tenth) in results.items():
        factor = ratio(whole, tenth)
        print(f"  {name:14} {spread(whole)}, a tenth {spread(tenth)}", end=", ")
        print(f"{factor:.1f}x, {verdict(factor, 10)}")
    share = ratio(results["reload"][0], results["first chart"][0])
    print(f"  reload / first {share:.3f}, {verdict(share, 0.02)}")
    print(f"  memory         {spread(memory, 'MB', 0)}, {verdict(max(memory), 500)}")


def long_runs(root: Path, rounds: int) -> None:
    scaling("100 runs of 1M steps", *copies(long_run(root / "run", spiked), 100), rounds, True)


def sweep(root: Path, rounds: int) -> None:
    scaling("1,000 runs of 10 epochs", *copies(saving_run(root / "run", 10), 1000), rounds)


def checkpoints(root: Path, rounds: int) -> None:
    small, large = (saving_run(root / str(count), count) for count in (1000, 10_000))
    scaling("A run with 10,000 checkpoints", small, large, rounds)


def tab_never_opened(root: Path, rounds: int) -> None:
    long_run(root / "run")
    memory: dict[bool, list[float]] = {True: [], False: []}

    def start(plugin: bool) -> float:
        with serve(root, plugin) as server:
            assert ("lr_curve" in server.fetch("data/plugins_listing")) == plugin
            memory[plugin].append(server.megabytes)
            return server.startup

    times = interleaved({"with": lambda: start(True), "without": lambda: start(False)}, 6 * rounds)
    print("TensorBoard with the tab never opened, and without the plugin")
    for name, unit, pair in (("start-up", "s", times.values()), ("memory", "MB", memory.values())):
        factor, (ours, peer) = ratio(*pair), (spread(values, unit, 2) for values in pair)
        print(f"  {name:12} {ours}, without {peer}, {factor:.2f}x, {verdict(factor, 1.05)}")


PARTS = {f.__name__: f for f in (one_long_run, long_runs, sweep, checkpoints, tab_never_opened)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for name in [options.only] if options.only else PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](Path(scratch), options.rounds)
