"""Opens logs of ours at scale, in a real TensorBoard, each beside a tenth of it."""

import argparse
import shutil
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks import read_stock
from benchmarks.common import interleaved, ratio, spread, timed, verdict
from benchmarks.recording import STEPS, cosine, write_run
from benchmarks.server import serve
from tb_lr_plugin import Recorder

SPIKE = 654_321


def one_long_run(root: Path, rounds: int) -> None:
    write_run(root / "ours")
    (root / "stock").mkdir()
    with open(root / "stock" / "events.out.tfevents.1.host", "wb") as file:
        for step in range(1, STEPS + 1):
            file.write(read_stock.scalar("lr", step, cosine(step), tensor=False))
    times = interleaved(
        {
            "ours": lambda: read_stock.ours(read_stock.OPEN, root / "ours")["seconds"],
            "Rust server": lambda: read_stock.rust(root / "stock"),
        },
        rounds,
    )
    print("A run of 1M steps, to its raw series; the peer has the same rates as scalars")
    for name, values in times.items():
        print(f"  {name:12} {spread(values)}")
    factor = ratio(*times.values())
    print(f"  ratio        {factor:.3f}, {verdict(factor, 0.05)}")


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
            zooms = [{"from": SPIKE - half, "to": SPIKE + half} for half in (500, 20_000, 200_000)]
            seconds = [timed(lambda zoom=zoom: server.curves(names, **zoom)) for zoom in zooms]
            measured["zoom"] = statistics.median(seconds)
        return {**measured, "memory": server.megabytes}


def scaling(title: str, small: Path, large: Path, rounds: int, long: bool = False) -> None:
    results: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for _ in range(rounds):
        for index, folder in enumerate((large, small)):
            for name, value in visit(folder, long).items():
                results[name][index].append(value)
    print(title)
    for name, (whole, tenth) in results.items():
        if name == "memory":
            print(f"  {name:12} {spread(whole, 'MB', 0)}, {verdict(max(whole), 500)}")
        else:
            factor = ratio(whole, tenth)
            print(f"  {name:12} {spread(whole)}, a tenth {spread(tenth)}", end=", ")
            print(f"{factor:.1f}x, {verdict(factor, 10)}")


def copies(run: Path, count: int) -> tuple[Path, Path]:
    small, large = run.with_name("small"), run.with_name("large")
    for index in range(count):
        shutil.copytree(run, large / f"run_{index}")
        if index < count // 10:
            shutil.copytree(run, small / f"run_{index}")
    return small, large


def saving_run(folder: Path, epochs: int) -> Path:
    (folder / "checkpoints").mkdir(parents=True)
    with Recorder(folder) as recorder:
        for epoch in range(1, epochs + 1):
            for step in range(20 * epoch, 20 * epoch + 20):
                recorder.step(lr=1 / step)
            recorder.log_metrics({"val_loss": abs(epoch - 3), "loss": 1 / epoch}, epoch=epoch)
            (path := folder / "checkpoints" / f"{epoch}.keras").write_bytes(b"%d" % epoch)
            recorder.log_checkpoint(path)
    return folder


def long_runs(root: Path, rounds: int) -> None:
    write_run(root / "run", lambda step: 1.0 if step == SPIKE else cosine(step))
    scaling("100 runs of 1M steps", *copies(root / "run", 100), rounds, long=True)


def sweep(root: Path, rounds: int) -> None:
    scaling("1,000 runs of 10 epochs", *copies(saving_run(root / "run", 10), 1000), rounds)


def checkpoints(root: Path, rounds: int) -> None:
    small, large = (saving_run(root / str(count), count) for count in (1000, 10_000))
    scaling("A run with 10,000 checkpoints", small, large, rounds)


def tab_never_opened(root: Path, rounds: int) -> None:
    write_run(root / "run")
    memory: dict[bool, list[float]] = {True: [], False: []}

    def start(plugin: bool) -> float:
        with serve(root, plugin) as server:
            assert ("lr_curve" in server.fetch("data/plugins_listing")) == plugin
            memory[plugin].append(server.megabytes)
            return server.startup

    times = interleaved({"with": lambda: start(True), "without": lambda: start(False)}, 3 * rounds)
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
