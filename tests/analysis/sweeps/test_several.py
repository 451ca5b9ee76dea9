"""Several sweeps: their labels, which won, and which rate each varies."""

from functools import partial

import pytest

from tb_lr_plugin import Recorder, load
from tests.analysis.sweeps.logs import constant, cosine, falling, grid, recorded, third_party
from tests.analysis.sweeps.test_grouping import RATES, SCORES, stairs
from tests.cli.test_commands import tb_lr


def linear(step, peak, hold=15):
    return peak * min(step / 15, 1, (100 - step) / (100 - hold))


def power(step, peak, exponent):
    return peak * ((100 - step) / 99) ** exponent


@pytest.mark.parametrize(
    "schedules",
    [
        {"warm-up 5": partial(cosine, warmup=5), "warm-up 15": cosine},
        {"cosine": cosine, "linear": linear},
        {"constant": constant, "step decay": partial(stairs, cuts=[4])},
        {"drops at 41": partial(stairs, cuts=[4]), "drops at 71": partial(stairs, cuts=[7])},
        {"decay from step 16": linear, "decay from step 81": partial(linear, hold=80)},
        {"down to 0%": cosine, "down to 10%": lambda step, peak: cosine(step, peak, peak / 10)},
        {
            "47% of the peak at step 92": partial(power, exponent=0.3),
            "28% of the peak at step 92": partial(power, exponent=0.5),
        },
    ],
    ids=lambda schedules: next(iter(schedules)),
)
def test_a_label_says_what_differs(schedules, tmp_path):
    for index, schedule in enumerate(schedules.values()):
        grid(
            tmp_path / f"job{index}",
            {1e-3: [0.3 + index], 1e-2: [2]},
            third_party,
            schedule=schedule,
        )
    assert [sweep.label for sweep in load(tmp_path).compare()] == list(schedules)


@pytest.mark.parametrize(
    ("rival", "said"),
    [
        (
            [0.5, 0.52],
            "cosine (mean val_loss 0.31 ± 0.014 over 2 runs, at 1e-3) is best, ahead of linear",
        ),
        ([0.3, 0.33], "are tied within seed noise."),
    ],
)
def test_which_sweep_won_at_its_own_best_rate(rival, said, tmp_path):
    grid(tmp_path / "a", {1e-4: [1], 1e-3: [0.3, 0.32], 1e-2: [1]}, third_party, schedule=cosine)
    grid(tmp_path / "b", {1e-3: [1], 1e-2: rival}, third_party, schedule=linear)
    first, second = load(tmp_path).compare()
    assert said in first.conclusion
    assert first.conclusion.endswith("may yet do better for linear.")
    assert second.conclusion is None
    assert tb_lr("compare", tmp_path).splitlines()[-1] == first.conclusion


def test_unrelated_runs_change_no_verdict(tmp_path):
    def verdicts():
        return [sweep.message for sweep in load(tmp_path).compare() if not sweep.varying]

    for name, rates in {"sgd": (0.03, 0.1), "adam": (1e-3, 3e-3), "lion": (3e-5, 1e-4)}.items():
        grid(tmp_path / name, {rate: [rate] for rate in rates}, optimizer=name)
    before = verdicts()
    for index in range(8):
        recorded(tmp_path / f"other{index}", 5e-4 * 1.37**index, falling(1), model=index)
    assert (len(before), verdicts()) == (3, before)


def test_models_at_their_own_rates_are_no_sweep(tmp_path):
    for index, model in enumerate(["resnet", "vit", "mlp", "lenet"]):
        recorded(tmp_path / model, 10.0**-index, falling(index), model=model)
    (found,) = load(tmp_path).compare()
    assert (found.verdict, found.varying) == (None, ["model"])


def test_the_swept_rate_may_be_one_groups(tmp_path):
    for rate, (best,) in SCORES.items():
        with Recorder(tmp_path / str(rate)) as recorder:
            recorder.step(lr={"backbone": 1e-3, "head": rate, "head_bias": rate})
            recorder.log_metrics({"val_loss": best})
    (sweep,) = load(tmp_path).compare()
    assert (sweep.swept, [point.rate for point in sweep.points]) == ("rate of head", list(RATES))
    assert sweep.message.startswith("The best rate of head is 1e-3 ")


def test_a_grid_of_two_groups_is_swept_along_its_longer_side(tmp_path):
    for backbone in (1e-4, 1e-3):
        for head in RATES:
            with Recorder(tmp_path / f"{backbone}_{head}") as recorder:
                recorder.step(lr={"backbone": backbone, "head": head})
                recorder.log_metrics({"val_loss": backbone + head})
    assert [(sweep.swept, sweep.label) for sweep in load(tmp_path).compare()] == [
        ("rate of head", "rate of backbone 0.0001"),
        ("rate of head", "rate of backbone 0.001"),
    ]


@pytest.mark.parametrize("write", [recorded, third_party])
def test_the_swept_rate_may_be_a_later_phases(write, tmp_path):
    grid(tmp_path, SCORES, write, schedule=lambda step, peak: 1e-3 if step <= 40 else peak)
    (sweep,) = load(tmp_path).compare()
    assert (sweep.swept, sweep.best_rate, sweep.verdict) == ("rate from step 41", 1e-3, "bracketed")


def test_runs_that_logged_no_rate_are_compared_by_their_settings(tmp_path):
    def write(with_settings):
        for version, (rate, (best,)) in enumerate(SCORES.items()):
            run = tmp_path / "lightning_logs" / f"version_{version}"
            run.mkdir(parents=True, exist_ok=True)
            (run / "metrics.csv").write_text(f"epoch,step,val_loss\n0,49,2\n1,99,{best}\n")
            if with_settings:
                (run / "hparams.yaml").write_text(f"learning_rate: {rate}\n")

    write(with_settings=False)
    assert "no run logged its learning rate" in tb_lr("compare", tmp_path, status=1)
    write(with_settings=True)
    (sweep,) = load(tmp_path).compare()
    assert sweep.best_rate == 1e-3
    assert sweep.message.endswith("the rates are those of their settings.")


def test_a_sweep_shows_itself_in_a_notebook_with_its_text_escaped(tmp_path):
    for model in ("<b>", "plain"):
        grid(tmp_path / model.strip("<>"), SCORES, model=model)
    shown = "".join(sweep._repr_html_() for sweep in load(tmp_path).compare())
    assert "<h4>model &lt;b&gt;</h4>" in shown
    assert shown.count("<td>0.25</td>") == 2
