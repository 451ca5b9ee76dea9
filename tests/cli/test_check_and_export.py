"""`tb-lr check`, `tb-lr export` and the export route."""

import csv
import io
import json
import math
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from werkzeug.test import Client

from tb_lr_plugin import Recorder, preview
from tb_lr_plugin._analysis import export
from tb_lr_plugin._cli import main
from tb_lr_plugin._server import Loader


def tb_lr(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def record(folder, losses, rate=lambda step: 0.1 / step, steps=2, name="val_loss"):
    with Recorder(folder, monitor=name, mode="min", keep_best=0) as recorder:
        for epoch, loss in enumerate(losses, 1):
            for step in range((epoch - 1) * steps, epoch * steps):
                recorder.step(lr=rate(step + 1))
            recorder.log_metrics({name: loss}, epoch=epoch)
        (folder / "last.bin").write_text(str(losses))
        recorder.log_checkpoint(folder / "last.bin")


def test_check_leads_with_the_problems_and_sums_up_the_rest(tmp_path):
    for name in "abc":
        record(tmp_path / name, [2, 1])
    for name in "def":
        record(tmp_path / name, [1.01, 1])
    record(tmp_path / "zero", [4, 3, 2, 1], rate=lambda step: 0.1 * (step < 3))
    lines = tb_lr("check", tmp_path, status=1).splitlines()
    assert lines[0].startswith("zero: The rate ")
    assert lines[1].startswith("  problem rate-zero: ")
    assert lines[2].startswith("note still-improving in 3 of 7 runs: ")
    assert lines[3] == "Nothing found in 3 of 7 runs."
    assert lines[4].startswith("Not checked in one run or more: schedule-stuck, ")
    assert lines[5:] == ["1 problem in 7 runs."]

    printed = tb_lr("check", tmp_path, "--verbose", status=1)
    assert printed.startswith("zero: ")
    assert (printed.count(": The rate"), printed.count("  note still-improving: ")) == (8, 3)
    assert printed.count("in 7 of 7 runs, because no optimizer was watched: schedule-stuck") == 1
    first = json.loads(tb_lr("check", tmp_path, "--json", status=1))[0]
    assert "group-empty" in first["unchecked"][0]["codes"]
    assert set(first["unchecked"][0]) == {"codes", "reason"}


def test_check_accepts_an_ignored_code_and_refuses_an_unknown_one(tmp_path):
    record(tmp_path, [4, 3, 2, 1], rate=lambda step: 0.1 * (step < 3))
    tb_lr("check", tmp_path, "--ignore", "off-plan", status=1)
    ignoring = ["check", tmp_path, "--ignore", "off-plan", "--ignore", "rate-zero"]
    assert tb_lr(*ignoring).endswith("No problems in 1 run, apart from 1 ignored.\n")
    assert json.loads(tb_lr(*ignoring, "--json"))[0]["findings"] == []
    result = CliRunner().invoke(main, ["check", str(tmp_path), "--ignore", "rate-zer0"])
    assert result.exit_code == 2
    assert "Did you mean rate-zero?" in result.output


def test_check_fails_on_a_problem_and_not_on_a_note(tmp_path):
    record(tmp_path / "good", [2, 1])
    lines = tb_lr("check", tmp_path).splitlines()
    assert lines[0] == "good: The rate fell from 0.1 to 0.025."
    assert lines[1].startswith("  note still-improving: ")
    assert lines[2].startswith("Not checked: schedule-stuck, ")
    assert lines[-1] == "No problems in 1 run."

    preview(lambda step: 0.1 * (step < 10), 100, tmp_path / "plan")
    assert tb_lr("check", tmp_path, status=1).endswith("\n1 problem in 2 runs.\n")
    tb_lr("check", tmp_path, "--run", "good")
    printed = json.loads(tb_lr("check", tmp_path, "--json", status=1))
    assert [
        (run["run"], finding["code"], finding["step"], finding["problem"])
        for run in printed
        for finding in run["findings"]
    ] == [("good", "still-improving", 4, False), ("plan", "rate-zero", 11, True)]


@pytest.mark.parametrize("form", ["csv", "json"])
def test_pandas_reads_every_point_of_every_attempt(tmp_path, form):
    run, table = tmp_path / "runs/a", tmp_path / f"table.{form}"
    record(run, [0.1 + 0.2, math.inf, math.nan], steps=4000)
    record(run, [-1e-300])
    assert tb_lr("export", tmp_path / "runs", "-o", table) == ""
    if form == "csv":
        frame = pd.read_csv(table, float_precision="round_trip")
    else:
        frame = pd.read_json(table, precise_float=True)

    assert (frame.step.dtype, frame.value.dtype, frame.abandoned.dtype) == (int, float, bool)
    rates = frame[frame.kind == "rate"]
    assert rates.step.tolist() == [*range(1, 12_001), 1, 2]
    assert rates.value.tolist() == [0.1 / step for step in rates.step]
    assert rates.abandoned.tolist() == [True] * 12_000 + [False] * 2
    metrics = frame[frame.kind == "metric"]
    np.testing.assert_array_equal(metrics.value, [0.1 + 0.2, math.inf, math.nan, -1e-300])
    assert metrics.epoch.tolist() == [1, 2, 3, 1]
    saves = frame[frame.kind == "checkpoint"][["run", "attempt", "step", "path", "status"]]
    assert saves.to_numpy().tolist() == [
        ["a", 1, 12_000, (run / "last.bin").as_posix(), "overwritten"],
        ["a", 2, 2, (run / "last.bin").as_posix(), "present"],
    ]


def test_a_plan_is_exported(tmp_path):
    preview(lambda step: step / 4, 2, tmp_path)
    rows = json.loads(tb_lr("export", tmp_path, "--format", "json"))
    assert [(row["kind"], row["step"], row["value"]) for row in rows] == [
        ("plan", 1, 0),
        ("plan", 2, 0.25),
    ]


@pytest.mark.parametrize("name", ["=cmd()", "+1", "-1", "@SUM(A1)", "\t=1", '=a,"b"\r\nc'])
def test_a_name_stays_text_in_a_spreadsheet(tmp_path, name):
    record(tmp_path / "runs/=run", [-1.0], name=name)
    tb_lr("export", tmp_path / "runs", "-o", tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(newline="") as file:
        (row,) = (row for row in csv.DictReader(file) if row["kind"] == "metric")
    assert (row["run"], row["name"], row["value"]) == ("'=run", f"'{name}", "-1.0")
    assert json.loads(tb_lr("export", tmp_path / "runs", "--format", "json"))[-1]["name"] == name


def test_a_failure_leaves_the_earlier_file(tmp_path, monkeypatch):
    def failing(runs, form):
        yield b"half"
        raise OSError("No space left on device")

    record(tmp_path / "runs", [1])
    (tmp_path / "table.csv").write_text("earlier")
    monkeypatch.setattr(export, "export", failing)
    tb_lr("export", tmp_path / "runs", "-o", tmp_path / "table.csv", status=1)
    assert (tmp_path / "table.csv").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["runs", "table.csv"]


def test_a_closed_pipe_is_no_traceback(tmp_path):
    record(tmp_path, [1], steps=30_000)
    command = [sys.executable, "-c", "from tb_lr_plugin._cli import main; main()", "export"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, tmp_path], **pipes) as process:
        assert process.stdout.readline().startswith(b"run,attempt,")
        process.stdout.close()
        assert process.stderr.read() == b""


def test_the_route_streams_the_runs_that_are_asked_for(tmp_path):
    for name in "abc":
        record(tmp_path / name, [1], steps=20_000 if name == "a" else 2)
    apps = Loader().load(SimpleNamespace(logdir=str(tmp_path), flags=None)).get_plugin_apps()
    get = Client(apps["/export"]).get

    response = get("/?run=a&run=c")
    assert response.headers["Content-Disposition"] == 'attachment; filename="lr_curve.csv"'
    chunks = list(response.iter_encoded())
    assert max(map(len, chunks)) < sum(map(len, chunks)) / 2
    counts = pd.read_csv(io.BytesIO(b"".join(chunks))).run.value_counts()
    assert counts.to_dict() == {"a": 20_002, "c": 4}
    assert {row["run"] for row in get("/?format=json").json} == set("abc")
    assert (get("/?format=xml").status_code, get("/?run=d").status_code) == (400, 404)
