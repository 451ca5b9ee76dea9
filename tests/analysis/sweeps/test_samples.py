"""Real sweeps of a language model, from the folder that TB_LR_SAMPLE_SWEEPS names."""

import json
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from tb_lr_plugin import Recorder, load
from tests.read.logs import Log

if not os.environ.get("TB_LR_SAMPLE_SWEEPS"):
    pytest.skip("TB_LR_SAMPLE_SWEEPS is not set", allow_module_level=True)

CURVES = json.loads(Path(os.environ["TB_LR_SAMPLE_SWEEPS"], "llm_124m.json").read_text())


def rates(kind, peak, warmup, steps, floor=0.0, frac=0.0, shape=""):
    """That of step n is at index n - 1."""
    step = np.arange(1, steps + 1)
    if kind == "cos":
        later = (
            floor + (peak - floor) * (1 + np.cos(np.pi * (step - warmup) / (steps - warmup))) / 2
        )
    else:
        gone = np.maximum(step - steps * (1 - frac), 0) / (steps * frac or 1)
        later = peak * (1 - (np.sqrt(gone) if shape == "sqrt" else gone))
    return np.where(step <= warmup, peak * step / warmup, later).tolist()


def recorded(folder, curve):
    losses = dict(zip(curve["step"], curve["val_loss"], strict=True))
    with Recorder(folder) as recorder:
        for step, rate in enumerate(rates(**curve["schedule"]), 1):
            recorder.step(lr=rate)
            if step in losses:
                recorder.log_metrics({"val_loss": losses[step]})


def third_party(folder, curve):
    log, applied = Log(folder), rates(**curve["schedule"])
    for step, loss in zip(curve["step"], curve["val_loss"], strict=True):
        log.add(step - 100, {"lr": applied[step - 101]})
        log.add(step, {"lr": applied[step - 1], "val_loss": loss})


def expected():
    """By the names of a sweep's runs: its best rate, its verdict and the runs that diverged."""
    groups = defaultdict(list)
    for index, curve in enumerate(CURVES):
        rest = dict(curve["schedule"])
        peak, losses = rest.pop("peak"), curve["val_loss"]
        if rest.get("floor") == pytest.approx(peak / 10):
            rest["floor"] = "a tenth"
        groups[str(rest)].append((peak, min(losses), losses[-1] > losses[0], str(index)))
    found = {}
    for runs in map(sorted, groups.values()):
        best = min(runs, key=lambda run: run[1])
        verdict = {runs[0]: "try-lower", runs[-1]: "try-higher"}.get(best, "bracketed")
        found[frozenset(run[3] for run in runs)] = best[0], verdict, [r[3] for r in runs if r[2]]
    return found


@pytest.mark.parametrize("write", [recorded, third_party])
def test_every_sweep_gets_the_verdict_that_its_raw_values_imply(write, tmp_path):
    for index, curve in enumerate(CURVES):
        write(tmp_path / str(index), curve)
    found = load(tmp_path).compare()
    assert {
        frozenset(run for point in sweep.points for run in point.runs): (
            sweep.best_rate,
            sweep.verdict,
            [run for point in sweep.points for run in point.diverged],
        )
        for sweep in found
    } == expected()
    assert all("noise is unknown" in sweep.message for sweep in found)
    assert not any(point.unfinished for sweep in found for point in sweep.points)
