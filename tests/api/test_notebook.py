"""Logs, a run, a best and a sweep show themselves in a notebook."""

import math
from html import unescape

import pytest

from tb_lr_plugin import Recorder, load
from tests.logs import record
from tests.support import ROOT

ODD_NAME = "a&amp;b"


def sweep(folder):
    for name, rate, best in (("slow", 0.01, 0.5), (ODD_NAME, 0.1, 0.25), ("fast", 1.0, 0.75)):
        record(
            folder / name,
            [2.0, 1.0, best, best + 0.125],
            rate=lambda epoch, rate=rate: rate,
            save=lambda epoch, name=name: folder / name / f"{epoch}.keras",
        )


@pytest.mark.slow
def test_in_a_real_kernel(tmp_path, monkeypatch):
    import nbclient
    import nbformat

    sweep(tmp_path / "runs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    cell = """
from tb_lr_plugin import Recorder
recorder = Recorder("again")
for _ in range(10):
    recorder.step(lr=0.1)
"""
    shown = ["logs = load('runs'); logs", "logs.runs['slow']", "logs.best()", "logs.compare()[0]"]
    sources = ["from tb_lr_plugin import load", *shown, cell, cell, "recorder.close()"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    nbclient.execute(notebook)

    logs, run, best, compared = (c.outputs[0].data["text/html"] for c in notebook.cells[1:5])
    assert unescape(logs).index(ODD_NAME) < logs.index("slow") < logs.index("fast")
    assert (logs.count("<polyline"), run.count("<polyline")) == (6, 2)
    assert "0.5, at epoch 3" in run
    assert load("runs").best().checkpoint.snippet() in unescape(best)
    assert load("runs").compare()[0].message in unescape(compared)
    assert len(load("again").runs["."].learning_rates["default"]) == 10


def test_a_name_stays_text(tmp_path):
    record(tmp_path / ODD_NAME, [2.0, 1.0], monitor="<b>val_loss")
    logs = load(tmp_path)
    for shown in (logs, logs.runs[ODD_NAME], logs.best()):
        html = shown._repr_html_()
        assert "<b>" not in html
        assert ODD_NAME in unescape(html)


@pytest.mark.parametrize("rate", [None, 0.0, 0.1])
@pytest.mark.parametrize("losses", [[], [math.nan], [1.0], [1.0, 1.0], [1.0, math.inf, 1e300]])
def test_any_run_can_be_drawn(tmp_path, rate, losses):
    with Recorder(tmp_path) as recorder:
        recorder.step(lr=rate)
        for loss in losses:
            recorder.step(lr=rate)
            recorder.log_metrics({"val_loss": loss})
    logs = load(tmp_path)
    for shown in (logs, logs.runs["."]):
        charts = shown._repr_html_().partition("<figure")[2]
        assert "<svg" in charts
        assert "nan" not in charts
