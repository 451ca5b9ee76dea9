"""The dead runs of a sweep, some of which only their siblings reveal."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from tb_lr_plugin import Recorder, load
from tb_lr_plugin._analysis import sweeps
from tb_lr_plugin._analysis.sweeps import grouping
from tb_lr_plugin._cli import main
from tests.analysis.sweeps.logs import falling, grid, third_party
from tests.server.test_routes import server

SLOW = [2.28, 2.2, 2.1, 2.0, 1.9, 1.8, 1.7, 1.6, 1.5, 1.4]
AT_CHANCE = [2.35, 2.31, 2.3, 2.32, 2.31, 2.3, 2.31, 2.33, 2.3, 2.31]


def judged(folder, curves):
    for rate, losses in curves.items():
        third_party(folder / str(rate), rate, losses)
    (sweep,) = load(folder).compare()
    return sweep


@pytest.mark.parametrize(
    ("losses", "outcome"),
    [
        (AT_CHANCE, "fell-to-chance"),
        ([831, 40, 9, 5, 3.5, 3, 2.7, 2.5, 2.4, 2.3], "fell-to-chance"),
        ([0.9, 0.4, 0.5, 0.8, 1.1, 1.5, 1.9, 2.3, 2.7, 3.0], "learned"),
        (falling(0.9), "learned"),
    ],
    ids=["dead before the first value", "sinking back", "overfitting", "merely worse"],
)
def test_a_run_above_the_best_rate(tmp_path, losses, outcome):
    sweep = judged(tmp_path, {1e-4: SLOW, 1e-2: falling(0.2), 1.0: losses})
    last = sweep.points[-1]
    assert last.outcomes == {"1.0": outcome}
    assert (last.diverged, last.mean) == (
        ([], pytest.approx(min(losses))) if outcome == "learned" else (["1.0"], None)
    )


def test_a_death_that_only_the_sweep_reveals_is_a_finding_everywhere(tmp_path):
    def findings(*arguments):
        (run,) = json.loads(CliRunner().invoke(main, ["check", *arguments, "--json"]).stdout)
        return [(finding["code"], finding["problem"]) for finding in run["findings"]]

    sinking = [831, 40, 9, 5, 4.5, 4, 3.5, 3.1, 2.7, 2.3]
    judged(tmp_path, {1e-4: SLOW, 1e-2: falling(0.2), 1.0: sinking})
    assert findings(str(tmp_path / "1.0")) == [("still-improving", False)]
    assert findings(str(tmp_path), "--run", "1.0") == [("loss-diverged", True)]
    assert findings(str(tmp_path), "--run", "0.0001") == [("still-improving", False)]
    assert [finding.code for finding in load(tmp_path).runs["1.0"].findings] == ["loss-diverged"]
    assert "loss-diverged" in load(tmp_path)._repr_html_()
    (in_tab,) = (run for run in server(tmp_path)("runs")["runs"] if run["name"] == "1.0")
    assert [finding["code"] for finding in in_tab["findings"]] == ["loss-diverged"]


@pytest.mark.parametrize("command", [["best"], ["snippet"], ["copy", "copied.safetensors"]])
def test_a_checkpoint_of_such_a_run_comes_with_a_warning(tmp_path, monkeypatch, command):
    from safetensors.numpy import save_file

    monkeypatch.chdir(tmp_path)
    sinking = [831, 40, 9, 5, 4.5, 4, 3.5, 3.1, 2.7, 2.3]
    for rate, losses in {1e-4: SLOW, 1e-2: falling(0.2), 1.0: sinking}.items():
        with Recorder(f"runs/{rate}", verbose=False) as recorder:
            for epoch, loss in enumerate(losses, 1):
                recorder.step(rate)
                recorder.log_metrics({"val_loss": loss}, epoch)
                recorder.save_if_best(partial(save_file, {"weight": np.zeros(1)}), "m.safetensors")

    def output(run):
        result = CliRunner().invoke(main, [command[0], "runs", *command[1:], "--run", run])
        Path("copied.safetensors").unlink(missing_ok=True)
        assert result.exit_code == 0, result.output
        return result.output

    assert "too high a rate has killed" in output("1.0")
    assert "killed" not in output("0.0001")


@pytest.mark.parametrize(("deadly", "is_cliff"), [(0.1, True), (3.0, False)])
def test_a_death_far_above_the_best_rate_is_no_cliff(tmp_path, deadly, is_cliff):
    sweep = judged(tmp_path, {1e-4: SLOW, 1e-2: falling(0.2), deadly: AT_CHANCE})
    assert ("cliff" in sweep.message) == is_cliff
    assert "diverged" in sweep.message


def test_a_rate_that_is_too_low_has_killed_nothing(tmp_path):
    sweep = judged(tmp_path, {1e-8: AT_CHANCE, 1e-2: falling(0.2), 1e-1: falling(0.3)})
    assert (sweep.points[0].diverged, sweep.points[0].mean) == ([], pytest.approx(2.3))


def test_two_regressions_that_stall_at_one_loss_predict_the_mean(tmp_path):
    mean = [0.09, *[0.074] * 9]
    best = [0.25 * 0.8**epoch for epoch in range(10)]
    sweep = judged(tmp_path, {1e-2: best, 0.3: mean, 3.0: [value + 1e-4 for value in mean]})
    assert [point.diverged for point in sweep.points] == [[], ["0.3"], ["3.0"]]


def test_where_all_died_there_is_no_best_rate(tmp_path):
    sweep = judged(tmp_path, {2.0: [2.3, *[float("nan")] * 9], 3.0: [2.3, *[1e5] * 9]})
    assert (sweep.best_rate, sweep.verdict, sweep.next_rates) == (None, "try-lower", [0.02, 0.2])


def test_where_none_moved_there_is_no_best_rate(tmp_path):
    sweep = judged(tmp_path, {1e-9: [2.301] * 10, 1e-8: [2.3] * 10})
    assert (sweep.best_rate, sweep.verdict) == (None, None)
    assert sweep.message == "No run learned anything, so there is no best rate."


def test_a_dead_run_that_learned_a_little_is_not_said_to_be_at_chance(tmp_path):
    sweep = judged(tmp_path, {1e-4: SLOW, 1e-2: falling(0.2), 1.0: [2.1, *[1.9] * 9]})
    assert sweep.points[-1].outcomes == {"1.0": "fell-to-chance"}
    assert "It ended at a poor loss." in sweep.message
    assert "chance" not in sweep.message


def test_a_fault_in_grouping_costs_no_run_its_own_findings(tmp_path, monkeypatch, caplog):
    judged(tmp_path, {1e-4: SLOW, 1e-2: falling(0.2)})
    monkeypatch.setattr(grouping, "families", lambda runs: 1 / 0)

    result = CliRunner().invoke(main, ["check", str(tmp_path)], catch_exceptions=False)
    assert "note still-improving" in result.stdout
    assert "comparing the runs failed with ZeroDivisionError" in result.stdout

    assert [f.code for f in load(tmp_path).runs["0.0001"].findings] == ["still-improving"]
    assert "each is judged alone" in caplog.text

    result = CliRunner().invoke(main, ["best", str(tmp_path)], catch_exceptions=False)
    assert (result.exit_code, result.stdout.partition(":")[0]) == (0, "0.01")

    caplog.clear()
    overview = server(tmp_path)("runs")
    (slow,) = (run for run in overview["runs"] if run["name"] == "0.0001")
    assert [finding["code"] for finding in slow["findings"]] == ["still-improving"]
    assert overview["sweeps"] == []
    assert "each is judged alone" in caplog.text


@pytest.mark.parametrize("broken", ["grouping.families", "wording.message", "wording.remark"])
def test_a_fault_in_comparing_only_costs_the_remarks(tmp_path, monkeypatch, caplog, broken):
    grid(tmp_path, {1e-3: [0.35, 0.36], 1e-2: [0.27, 0.6]}, third_party)
    runs = [run._data for run in load(tmp_path).runs.values()]
    found, remarks = sweeps.compare_with_remarks(runs, "val_loss", "min")
    assert (found, list(remarks)) == (sweeps.compare(runs), ["0.01_0"])

    monkeypatch.setattr(f"{sweeps.__name__}.{broken}", lambda *arguments: 1 / 0)
    assert sweeps.compare_with_remarks(runs, "val_loss", "min") == ([], {})
    assert "ZeroDivisionError" in caplog.text


def test_a_fault_in_a_comparison_that_was_asked_for_is_not_taken_for_no_sweep(
    tmp_path, monkeypatch
):
    judged(tmp_path, {1e-4: SLOW, 1e-2: falling(0.2)})
    monkeypatch.setattr(grouping, "families", lambda runs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        load(tmp_path).compare()
