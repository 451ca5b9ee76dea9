"""What is said of one sweep."""

import json
import math
import statistics

import pytest

from tb_lr_plugin import LRCurveWarning, load
from tb_lr_plugin._analysis import sweeps
from tests.analysis.sweeps.logs import LUCKY, cosine, falling, grid, recorded, third_party
from tests.cli.test_commands import tb_lr

NAN = math.nan


def judged(folder, scores, **options):
    grid(folder, scores, third_party, **options)
    (sweep,) = load(folder).compare()
    return sweep


@pytest.fixture(scope="module")
def lucky(tmp_path_factory):
    with pytest.warns(LRCurveWarning, match="blew up"):
        grid(folder := tmp_path_factory.mktemp("lucky"), LUCKY, schedule=cosine)
    return folder


def test_the_best_rate_is_that_of_the_best_mean_and_not_of_a_lucky_seed(lucky):
    logs = load(lucky)
    (sweep,) = logs.compare()
    assert [point.rate for point in sweep.points] == list(LUCKY)
    for point, bests in zip(sweep.points, LUCKY.values(), strict=True):
        finite = [best for best in bests if not math.isnan(best)]
        assert (len(point.runs), len(point.diverged)) == (4, 4 - len(finite))
        assert point.mean == (pytest.approx(statistics.mean(finite)) if finite else None)
        assert point.spread == (pytest.approx(statistics.stdev(finite)) if finite else None)
    assert (sweep.verdict, sweep.best_rate, sweep.tied) == ("bracketed", 3e-3, [1e-2])
    assert sweep.message == (
        "The best rate is 3e-3 (mean val_loss 0.315 ± 0.013 over 4 runs), and it is bracketed: a "
        "lower and a higher rate were tried. It is tied with 0.01 within seed noise. "
        "Runs diverged at 0.03 and 0.1. Try 1.7e-3 next."
    )
    assert logs.best().run == "0.01_0"
    assert sweeps.remarks([sweep]) == {
        "0.01_0": "This best single run has a peak rate of 0.01. The best setting is 3e-3 "
        "(mean val_loss 0.315 ± 0.013 over 4 runs), though the two are tied within seed noise."
    }


@pytest.mark.parametrize(
    ("scores", "verdict", "best", "following"),
    [
        ({1e-4: [3], 3e-4: [2], 1e-3: [1]}, "try-higher", 1e-3, [3e-3, 1e-2]),
        ({1e-4: [3], 3e-4: [2]}, "try-higher", 3e-4, [1e-3, 3e-3]),
        ({1e-3: [1], 1e-2: [2]}, "try-lower", 1e-3, [1e-5, 1e-4]),
        ({1e-3: [2], 1e-2: [1], 1e-1: [2]}, "bracketed", 1e-2, [3e-3, 3e-2]),
        ({1e-3: [2], 2e-3: [1], 4e-3: [2]}, "bracketed", 2e-3, []),
        ({1e-3: [-1], 2e-3: [-2], 4e-3: [NAN]}, "bracketed", 2e-3, []),
        ({1e-3: [NAN], 2e-3: [NAN]}, "try-lower", None, [1e-5, 1e-4]),
    ],
)
def test_an_edge_is_told_from_a_bracket(scores, verdict, best, following, tmp_path):
    sweep = judged(tmp_path, scores)
    assert (sweep.verdict, sweep.best_rate, sweep.next_rates) == (verdict, best, following)
    assert ("the noise is unknown" in sweep.message) == (best is not None)
    assert (sweep.tied, sweeps.remarks([sweep])) == ([], {})


@pytest.mark.parametrize(
    ("above", "said"),
    [
        ([NAN, NAN], "cliff just above it: at 0.1, 2 of 2 runs diverged."),
        ([0.1, NAN], "1 of 2 runs diverged. The runs that did not diverge did better at 0.1."),
        ([2.25, 2.75], "cliff just above it: at 0.1, val_loss is 2.5."),
        ([0.75, 0.76], None),
    ],
)
def test_a_cliff_is_a_divergence_or_a_steep_rise(above, said, tmp_path):
    sweep = judged(tmp_path, {1e-3: [0.6, 0.61], 1e-2: [0.5, 0.51], 1e-1: above})
    assert sweep.best_rate == 1e-2
    assert said in sweep.message if said else "cliff" not in sweep.message


def test_repeats_with_one_result_do_not_measure_the_noise(tmp_path):
    assert "noise is unknown" in judged(tmp_path, {1e-3: [0.3] * 3, 1e-2: [0.7] * 3}).message


def test_a_score_is_maximised(tmp_path):
    for rate, best in {1e-3: 0.7, 1e-2: 0.9, 1e-1: 0.8}.items():
        recorded(tmp_path / str(rate), rate, [0.5, best, 0.6], metric="val_accuracy")
    logs = load(tmp_path)
    assert [point.mean for point in logs.compare()[0].points] == [0.7, 0.9, 0.8]
    assert logs.compare()[0].best_rate == 1e-2
    assert [point.mean for point in logs.compare(mode="min")[0].points] == [0.5] * 3
    with pytest.raises(LookupError, match="no metric 'bleu'"):
        logs.compare("bleu")


def test_the_best_run_may_be_of_another_sweep_than_the_best_setting(tmp_path):
    grid(tmp_path / "a", {1e-3: [0.1, 0.9], 1e-2: [0.8, 0.9]}, batch_size=16)
    grid(tmp_path / "b", {1e-3: [0.3, 0.4], 1e-2: [0.8, 0.9]}, batch_size=64)
    found = load(tmp_path).compare()
    assert [sweep.label for sweep in found] == ["batch_size 64", "batch_size 16"]
    ((run, remark),) = sweeps.remarks(found).items()
    assert run == "a/0.001_0"
    assert "The best setting is 1e-3 with batch_size 64 (mean val_loss 0.35" in remark


def test_the_command_prints_a_table_and_the_verdict(lucky):
    (sweep,) = load(lucky).compare()
    *table, message = tb_lr("compare", lucky).splitlines()
    assert message == sweep.message
    assert table[6].split() == ["3e-3", "4", "0.315", "0.013", "best"]
    assert table[9].split() == ["0.1", "4", "-", "-", "4", "diverged"]
    (printed,) = json.loads(tb_lr("compare", lucky, "--json"))
    for field in ("best_rate", "tied", "next_rates", "message", "verdict"):
        assert printed[field] == getattr(sweep, field)
    assert printed["points"][7]["diverged"] == ["0.03_1", "0.03_3"]


def test_the_other_commands_show_the_peak_rate_and_the_better_setting(lucky):
    heading, first = tb_lr("runs", lucky).splitlines()[:2]
    assert first[: heading.index("peak rate") + len("peak rate")].endswith(" 0.01")
    assert "The best setting is 3e-3" in tb_lr("best", lucky)


def test_the_command_says_why_it_cannot_compare(tmp_path):
    recorded(tmp_path / "a", 0.1, falling(1), metric="val_loss")
    assert "There is no sweep" in tb_lr("compare", tmp_path, status=1)
    assert json.loads(tb_lr("compare", tmp_path, "--json")) == []
    assert "Did you mean" in tb_lr("compare", tmp_path, "--metric", "val_los", status=1)
