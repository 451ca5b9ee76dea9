"""How near `find_learning_rate` comes to the best rate of a real grid, beside Lightning's Tuner.

It measures accuracy, so a busy machine will do. With `--cache FILE`, the grids and the Tuner's
answers are kept for the next run.
"""

import argparse
import collections
import contextlib
import io
import json
import logging
import statistics
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers

import tb_lr_plugin
from benchmarks.range_tasks import CHOSEN_ON, HELD_OUT, KerasTask

NEAR, CLOSE, TARGET = 3.2, 0.1, 0.9


class Cache:
    """Results by their arguments, in a file of JSON lines if there is one."""

    def __init__(self, path):
        self.path = path
        lines = path.read_text().splitlines() if path and path.exists() else []
        self.known = dict(map(json.loads, lines))

    def get(self, compute, task, *arguments):
        key = repr((compute.__name__, task.name, *arguments))
        if key not in self.known:
            self.known[key] = compute(task, *arguments)
            if self.path:
                with self.path.open("a") as file:
                    print(json.dumps([key, self.known[key]]), file=file)
        return self.known[key]


def trained(task, optimizer, rate):
    return statistics.fmean(task.train(optimizer, seed, rate) for seed in range(task.seeds))


def grid(cache, task, optimizer):
    """The loss at each half decade."""
    rates = 10 ** np.arange(task.grid[0], task.grid[1] + 0.1, 0.5)
    return {rate: cache.get(trained, task, optimizer, rate) for rate in rates.tolist()}


def quiet():
    """Hides the progress that both range tests show."""
    return contextlib.redirect_stderr(io.StringIO())


def ours(task, optimizer, seed):
    if isinstance(task, KerasTask):
        model, options = task.start(optimizer, seed), {}
    else:
        model, made, loss = task.start(optimizer, seed)
        options = {"optimizer": made, "loss": loss}
    with quiet():
        return tb_lr_plugin.find_learning_rate(model, task.batches(seed), **options).suggestion


def tuner(task, optimizer, seed):
    """Lightning's range test, with its own defaults."""
    import lightning
    from lightning.pytorch.tuner import Tuner

    model, made, loss = task.start(optimizer, seed)

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return loss(batch)

        def configure_optimizers(self):
            return made

    for name in ("lightning.pytorch", "lightning.pytorch.utilities.rank_zero"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    loader = torch.utils.data.DataLoader(task.batches(seed), batch_size=None)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), quiet():
        warnings.simplefilter("ignore")
        trainer = lightning.Trainer(
            default_root_dir=folder, logger=False, enable_progress_bar=False, max_epochs=10
        )
        return Tuner(trainer).lr_find(Module(), loader, update_attr=False).suggestion()


def judge(cache, task, optimizer, rate):
    """Whether the rate is near the grid's best, and whether it is that or trains as well."""
    if rate is None:
        return False, False
    best, lowest = min(grid(cache, task, optimizer).items(), key=lambda pair: pair[1])
    if 1 / NEAR <= rate / best <= NEAR:
        return True, True
    return False, cache.get(trained, task, optimizer, rate) <= lowest + CLOSE * abs(lowest)


def report(cache, title, tasks):
    print(f"{title}: each suggestion over the grid's best rate; * marks a miss")
    scores = collections.defaultdict(list)
    for task in tasks:
        for optimizer in task.optimizers:
            losses = grid(cache, task, optimizer)
            best, seeds = min(losses, key=losses.get), range(task.trials)
            found = {"ours": [ours(task, optimizer, seed) for seed in seeds]}
            if task in HELD_OUT and not isinstance(task, KerasTask):
                found["Tuner"] = [cache.get(tuner, task, optimizer, seed) for seed in seeds]
            line = f"  {task.name:28}{optimizer:9}best {best:<8.2g}"
            for method, rates in found.items():
                judged = [judge(cache, task, optimizer, rate) for rate in rates]
                scores[method] += judged
                if method == "ours" and "Tuner" in found:
                    scores["ours, torch only"] += judged
                line += f" {method}: " + "".join(
                    f"{(f'{rate / best:.2g}' if rate else 'none') + '*' * (not good):8}"
                    for rate, (_, good) in zip(rates, judged, strict=True)
                )
            print(line, flush=True)
    for method, judged in scores.items():
        near, good = np.sum(judged, axis=0)
        print(f"  {method}: {good} of {len(judged)} good, {near} of them within {NEAR} times")
    return statistics.fmean(good for _, good in scores["ours"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path)
    cache = Cache(parser.parse_args().cache)
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    share = report(cache, "Held-out tasks", HELD_OUT)
    report(cache, "The tasks that the rule was chosen on", CHOSEN_ON)
    print(f"Held out: {share:.0%}; target {TARGET:.0%}: {'met' if share >= TARGET else 'MISSED'}")


if __name__ == "__main__":
    main()
