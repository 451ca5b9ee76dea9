"""Which runs make a sweep."""

import contextlib
import math
import random
import re
from functools import partial
from pathlib import Path

import pytest

from tb_lr_plugin import Recorder, load
from tb_lr_plugin._analysis.sweeps import settings
from tests.analysis.sweeps.logs import (
    STEPS,
    constant,
    cosine,
    falling,
    grid,
    recorded,
    third_party,
)
from tests.logs import event_files
from tests.read.logs import Log

RATES = 1e-4, 1e-3, 1e-2
SCORES = {1e-4: [0.75], 1e-3: [0.25], 1e-2: [0.5]}
writers = pytest.mark.parametrize("write", [recorded, third_party])


def members(folder):
    """Of each true sweep, the first part of its runs' names, and how many runs it has."""
    found = []
    for sweep in load(folder).compare():
        runs = [run for point in sweep.points for run in point.runs]
        if not sweep.varying:
            found.append((*sorted({run.split("/")[0] for run in runs}), len(runs)))
    return sorted(found)


def stairs(step, peak, cuts):
    return peak * 0.5 ** sum(step > STEPS * epoch for epoch in cuts)


def overfitting(best, epoch, epochs):
    return [best + 0.02 * abs(each - epoch) for each in range(1, epochs + 1)]


@writers
def test_each_shape_of_schedule_is_a_sweep(write, tmp_path):
    schedules = {
        "constant": constant,
        "cosine": cosine,
        "short warm-up": partial(cosine, warmup=5),
        "tenth": lambda step, peak: cosine(step, peak, floor=peak / 10),
        "linear": lambda step, peak: peak * min(step / 15, (100 - step) / 85),
        "cut at 4": partial(stairs, cuts=[4]),
        "cut at 7": partial(stairs, cuts=[7]),
    }
    for name, schedule in schedules.items():
        grid(tmp_path / name, SCORES, write, schedule=schedule)
    assert members(tmp_path) == [(name, 3) for name in sorted(schedules)]
    assert len({sweep.label for sweep in load(tmp_path).compare()}) == len(schedules)


@writers
def test_a_fixed_floor_and_a_fixed_first_rate_do_not_split_a_sweep(write, tmp_path):
    def schedule(step, peak):
        return 1e-5 + (peak - 1e-5) * (step - 1) / 14 if step <= 15 else cosine(step, peak, 2e-5)

    grid(tmp_path / "a", SCORES, write, schedule=schedule)
    assert members(tmp_path) == [("a", 3)]


def test_the_floor_of_a_low_rate_is_not_mistaken_for_that_of_a_high_one(tmp_path):
    grid(tmp_path / "to 0", SCORES, schedule=cosine)
    scores = {5e-5: [1.0], **SCORES}
    grid(tmp_path / "tenth", scores, schedule=lambda step, peak: cosine(step, peak, peak / 10))
    assert members(tmp_path) == [("tenth", 4), ("to 0", 3)]


@writers
def test_each_length_is_a_sweep(write, tmp_path):
    for rate in RATES:
        for epochs in (5, 10):
            write(tmp_path / f"{epochs}/{rate}", rate, falling(rate, epochs))
    assert members(tmp_path) == [("10", 3), ("5", 3)]
    assert {sweep.label for sweep in load(tmp_path).compare()} == {"50 steps", "100 steps"}


def test_a_short_trial_run_is_left_out_of_the_sweep(tmp_path):
    grid(tmp_path / "a", SCORES)
    recorded(tmp_path / "smoke", 1e-3, falling(2, 2))
    assert members(tmp_path) == [("a", 3)]


@writers
@pytest.mark.parametrize("schedule", [constant, cosine])
def test_early_stopping_does_not_split_a_sweep(write, schedule, tmp_path):
    write(tmp_path / "a/slow", 1e-4, falling(0.75), schedule)
    write(tmp_path / "a/best", 1e-3, overfitting(0.25, 3, 6), schedule)
    write(tmp_path / "a/fast", 1e-2, overfitting(0.5, 3, 6), schedule)
    (sweep,) = load(tmp_path).compare()
    assert [point.mean for point in sweep.points] == [0.75, 0.25, 0.5]


@writers
def test_plateau_cuts_do_not_split_a_sweep(write, tmp_path):
    write(tmp_path / "a/never", 1e-4, falling(0.75))
    for name, rate, best in (("b", 1e-3, 6), ("c", 3e-3, 3), ("d", 1e-2, 3), ("e", 3e-2, 2)):
        cuts = partial(stairs, cuts=range(best + 2, 10, 2))
        write(tmp_path / "a" / name, rate, overfitting(0.5, best, 10), cuts)
    assert members(tmp_path) == [("a", 5)]


def test_a_real_plateau_scheduler_and_the_optimizer_are_seen(tmp_path):
    torch = pytest.importorskip("torch")
    for kind in ("SGD", "Adam"):
        for rate, best in zip(RATES, (9, 4, 2), strict=True):
            optimizer = getattr(torch.optim, kind)([torch.zeros(1, requires_grad=True)], lr=rate)
            plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=1)
            with Recorder(tmp_path / kind / str(rate)) as recorder:
                recorder.watch(optimizer, plateau)
                for loss in overfitting(0.5, best, 10):
                    optimizer.step()
                    recorder.log_metrics({"val_loss": loss})
                    plateau.step(loss)
    assert members(tmp_path) == [("Adam", 3), ("SGD", 3)]


@writers
def test_a_run_that_diverges_in_its_warm_up_stands_at_the_peak_it_was_heading_for(write, tmp_path):
    grid(tmp_path, SCORES, write, schedule=cosine)
    write(tmp_path / "dead", 0.1, [math.nan], cosine)
    (sweep,) = load(tmp_path).compare()
    assert (sweep.points[-1].rate, sweep.points[-1].diverged) == (0.1, ["dead"])


@pytest.mark.parametrize("how", ["logged", "killed", "interrupted"])
def test_an_unfinished_run_is_flagged_and_not_ranked(how, tmp_path):
    write = third_party if how == "logged" else recorded
    grid(tmp_path, SCORES, write)
    if how == "interrupted":
        with contextlib.suppress(KeyboardInterrupt), Recorder(tmp_path / "cut") as recorder:
            recorder.step(lr=0.1)
            recorder.log_metrics({"val_loss": 0.125})
            raise KeyboardInterrupt
    else:
        write(tmp_path / "cut", 0.1, [0.5, 0.125, 0.25])
    if how == "killed":
        (file,) = event_files(tmp_path / "cut")
        file.write_bytes(file.read_bytes()[:-5])
    (sweep,) = load(tmp_path).compare()
    last = sweep.points[-1]
    assert (last.unfinished, last.mean, last.values) == (["cut"], None, {"cut": 0.125})
    assert sweep.best_rate == 1e-3
    assert sweep.message.endswith("cut is unfinished, and not ranked.")


def test_the_rate_the_seed_and_a_runs_name_do_not_split_a_sweep(tmp_path):
    for index, (rate, seed) in enumerate((rate, seed) for rate in RATES for seed in (1, 2)):
        hparams = {
            **dict.fromkeys(["lr", "optimizer/learning_rate", "eta", "maxLR"], rate),
            **dict.fromkeys(["seed", "random_state", "data.seed", "manualSeed", "trial"], seed),
            **dict.fromkeys(["run_name", "output_dir", "trainer/default_root_dir"], f"lr{rate}"),
            "step_size": str(rate),
            "job_id": 7000 + index,
            "gpu": index % 4,
            "batch_size": 32,
        }
        recorded(tmp_path / "a" / str(index), rate, falling(rate), **hparams)
    assert members(tmp_path) == [("a", 6)]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("weight_decay", [1e-3, 1e-2]),
        ("model_name", ["vit", "resnet"]),
        ("model/name", ["vit", "resnet"]),
        ("data_dir", ["/a", "/b"]),
        ("rank", [4, 8]),
        ("task_name", ["mrpc", "sst2"]),
        ("checkpoint_path", ["a.pt", "b.pt"]),
        ("lr_scheduler_gamma", [0.5, 0.9]),
        ("discriminator_lr", [1e-3, 2e-3]),
        ("lr_decay", [0.5, 0.9]),
        ("augment", [True, False]),
    ],
)
def test_any_other_setting_does(name, values, tmp_path):
    for folder, value in zip("ab", values, strict=True):
        grid(tmp_path / folder, SCORES, **{name: value})
    assert members(tmp_path) == [("a", 3), ("b", 3)]


def test_the_manual_lists_exactly_the_settings_that_split_no_sweep():
    page = (Path(__file__).parents[3] / "docs/details/sweeps.md").read_text(encoding="utf-8")
    lists = "PEAK_RATES", "END_RATES", "SEEDS", "LABELS", "TOP_LEVEL_LABELS"
    ignored = [name for each in lists for name in getattr(settings, each).split()]
    assert re.findall(r"`(\w+)`", page.partition("| Kind | Names |")[2]) == ignored


def test_the_ratio_between_groups_is_a_setting(tmp_path):
    for ratio in (2, 10):
        for rate in RATES:
            with Recorder(tmp_path / f"{ratio}/{rate}") as recorder:
                recorder.step(lr={"body": rate, "head": rate * ratio})
                recorder.log_metrics({"val_loss": rate})
    assert members(tmp_path) == [("10", 3), ("2", 3)]


def test_the_fixed_start_of_yolos_biases_is_not_the_peak(tmp_path):
    for rate in RATES:
        log = Log(tmp_path / str(rate))
        for epoch, share in enumerate([0.3, 0.7, 1, 0.6, 0.2], 1):
            biases = 0.1 - (0.1 - rate) * share if epoch < 3 else rate * share
            log.add(epoch, {"lr/pg0": biases, "lr/pg1": rate * share, "val/box_loss": 1 / epoch})
    assert [point.rate for point in load(tmp_path).compare()[0].points] == list(RATES)


def test_a_random_search_is_plotted_and_gets_no_verdict(tmp_path):
    chance = random.Random(0)
    for index in range(12):
        # The first two have the same other settings, by chance.
        hparams = {"dropout": max(index, 1) / 20, "width": 64}
        recorded(tmp_path / str(index), 10 ** chance.uniform(-5, -1), falling(index), **hparams)
    (found,) = load(tmp_path).compare()
    assert len(found.points) == 12
    assert (found.verdict, found.best_rate, found.next_rates) == (None, None, [])
    assert found.message == (
        "These 12 runs differ in dropout as well as in the rate, so there is no verdict on it."
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_search_among_few_choices_is_no_heap_of_small_sweeps(tmp_path, seed):
    chance = random.Random(seed)
    for index in range(40):
        hparams = {"dropout": chance.choice([0, 0.1, 0.2, 0.3, 0.5]), "width": chance.randrange(6)}
        recorded(tmp_path / str(index), 10 ** chance.uniform(-5, -1), falling(index), **hparams)
    (found,) = load(tmp_path).compare()
    assert (found.verdict, found.varying) == (None, ["dropout", "width"])


def test_designed_sweeps_stand_beside_single_runs(tmp_path):
    for model in range(6):
        for rate in RATES[: 2 if model < 4 else 1]:
            recorded(tmp_path / f"{model}/{rate}", rate, falling(rate), model=model)
    assert members(tmp_path) == [(str(model), 2) for model in range(4)]


def test_runs_with_one_rate_are_no_sweep(tmp_path):
    grid(tmp_path, {1e-3: [0.5, 0.6]})
    assert load(tmp_path).compare() == []
