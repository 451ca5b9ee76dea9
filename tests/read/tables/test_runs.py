"""Which runs a folder of tables has, alone and beside event files, and where their points lie."""

import json

import pytest

from tb_lr_plugin import Recorder, load
from tests.read.logs import LOSSES, Log, by_epoch, only_run, opened, touch
from tests.read.tables.writing import as_csv, as_json_lines, trainer_states, write

#: They have too many digits to be equal by chance. The best is the third.
MEASURED = [loss + 1 / 7 for loss in LOSSES]


def epochs(losses=LOSSES, first=1, rate=True):
    return [
        {"epoch": epoch, **({"lr": 0.5**epoch} if rate else {}), "val_loss": loss}
        for epoch, loss in enumerate(losses, first)
    ]


def each(rows_of):
    """The rows of five epochs, given those of one from its number and its loss."""
    return [row for epoch, loss in enumerate(LOSSES, 1) for row in rows_of(epoch, loss)]


def batches(epoch, **cells):
    return [{"epoch": epoch, "iter": i, "lr": 0.1, "loss": 1.0, **cells} for i in (50, 100)]


#: By the file: its text, the metric, the best's step, and the checkpoints with the best's second.
WRITERS = {
    "log.csv": (as_csv(epochs()), "val_loss", 3, "net_2.pt net_3.pt"),
    "from_0.tsv": (as_csv(epochs(first=0)).replace(",", "\t"), "val_loss", 3, "e0.pt e2.pt"),
    "history.json": (json.dumps(epochs(), indent=1), "val_loss", 3, ""),
    "pandas.csv": (
        as_csv(each(lambda e, v: [{"": e - 1, "loss": 1 / e, "val_loss": v}])),
        "val_loss",
        3,
        "02.keras 03.keras",
    ),
    "log.txt": (
        as_json_lines(each(lambda e, v: [{"train_lr": 0.1, "test_loss": v, "epoch": e - 1}])),
        "test_loss",
        3,
        "",
    ),
    "phases.csv": (
        as_csv(
            each(
                lambda e, v: [
                    {"epoch": e, "phase": "train", "loss": 0.1 / e},
                    {"epoch": e, "phase": "val", "loss": v},
                ]
            )
        ),
        "val_loss",
        3,
        "",
    ),
    "nested.jsonl": (
        as_json_lines(each(lambda e, v: [*batches(e), {"epoch": e, "val": {"loss": v}}])),
        "val/loss",
        300,
        "epoch_5.pt epoch_3.pt",
    ),
    "20240101.log.json": (
        as_json_lines(
            each(
                lambda e, v: [
                    *batches(e, mode="train"),
                    {"mode": "val", "epoch": e, "iter": 7, "lr": 0.1, "bbox_mAP": 1 - v},
                ]
            )
        ),
        "val_bbox_mAP",
        300,
        "epoch_5.pth epoch_3.pth",
    ),
    "vis_data/scalars.json": (
        as_json_lines(
            each(
                lambda e, v: [
                    {"lr": 0.1, "loss": 1.0, "epoch": e, "iter": e * 100, "step": e * 100},
                    {"coco/bbox_mAP": 1 - v, "step": e},
                ]
            )
        ),
        "coco/bbox_mAP",
        300,
        "epoch_2.pth epoch_3.pth",
    ),
    "metrics.json": (
        as_json_lines(
            each(
                lambda e, v: [
                    {"iteration": e * 100 - 1, "lr": 0.1, "bbox/AP": 1 - v, "eta_seconds": 9}
                ]
            )
        ),
        "bbox/AP",
        300,
        "model_0000199.pth model_0000299.pth",
    ),
    "sb3/progress.csv": (
        as_csv(
            each(
                lambda e, v: [
                    {
                        "time/iterations": e,
                        "time/total_timesteps": e * 100 - 1,
                        "train/learning_rate": 0.1,
                    },
                    {"time/total_timesteps": e * 100, "eval/mean_reward": -v},
                ]
            )
        ),
        "eval/mean_reward",
        300,
        "sb3/rl_model_200_steps.zip sb3/rl_model_300_steps.zip",
    ),
    "rllib/progress.csv": (
        as_csv(
            each(
                lambda e, v: [
                    {"episode_reward_max": e, "episode_reward_mean": -v, "timesteps_total": e * 100}
                    | {"training_iteration": e, "info/learner/default_policy/cur_lr": 0.1}
                ]
            )
        ),
        "episode_reward_mean",
        300,
        "",
    ),
    "version_0/metrics.csv": (
        as_csv(
            each(
                lambda e, v: [
                    {"lr-Adam": 0.1, "step": e * 100 - 100},
                    {"epoch": e - 1, "step": e * 100 - 1, "val_loss": v},
                ]
            )
        ),
        "val_loss",
        300,
        "version_0/epoch=1-step=200.ckpt version_0/epoch=2-step=300.ckpt",
    ),
    **{
        f"from_{first}/results.csv": (
            as_csv(
                [
                    {"epoch": e, "metrics/mAP50-95(B)": 1 - v, "val/a_loss": e + 1, "val/b_loss": 1}
                    | {"lr/pg0": 0.1}
                    for e, v in enumerate(LOSSES, first)
                ]
            ),
            "metrics/mAP50-95(B)",
            3,
            f"from_{first}/weights/last.pt from_{first}/weights/best.pt",
        )
        for first in (0, 1)
    },
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_writers_table_gives_its_best_epoch_and_checkpoint(tmp_path, name):
    text, metric, step, files = WRITERS[name]
    write(tmp_path / name, text)
    touch(tmp_path, *files.split())
    run = only_run(tmp_path)
    assert [("time" in part.scales, part.abandoned) for part in run.segments] == [(False, False)]
    best, counts_epochs = load(tmp_path).best(), "epoch" in text or name == "pandas.csv"
    assert (best.metric, best.epoch, best.step) == (metric, 3 if counts_epochs else None, step)
    if files:
        assert best.checkpoint.path == str(tmp_path / files.split()[1])


def test_the_checkpoints_of_one_trainer_are_one_run(tmp_path):
    trainer_states(tmp_path / "out", LOSSES)
    rows = [{"current_steps": 100 * e, "lr": 0.1, "eval_loss": v} for e, v in enumerate(LOSSES, 1)]
    write(tmp_path / "out" / "trainer_log.jsonl", as_json_lines(rows))
    (run,) = load(tmp_path).runs.values()
    assert (run.name, len(run.checkpoints)) == ("out", 5)
    assert run.best().checkpoint.path == str(tmp_path / "out" / "checkpoint-300")


def test_a_trainers_state_that_was_cut_off_leaves_the_one_before_it(tmp_path):
    trainer_states(tmp_path, LOSSES)
    torn = tmp_path / "checkpoint-500" / "trainer_state.json"
    torn.write_text(torn.read_text()[:-5])
    directory = opened(tmp_path)
    assert [run.metric("eval_loss").steps[-1] for run in directory.runs().values()] == [400]
    assert [problem.partition(" ")[0] for problem in directory.problems] == [str(torn)]


def test_two_trainings_into_one_output_folder_each_get_their_own_checkpoints(tmp_path):
    trainer_states(tmp_path, LOSSES)
    trainer_states(tmp_path, [0.9, 0.8], rate=1e-3)
    runs = load(tmp_path).runs
    assert {name: [c.step for c in run.checkpoints] for name, run in runs.items()} == {
        "checkpoint-200": [100, 200],
        "checkpoint-500": [300, 400, 500],
    }


def test_tables_of_several_trainings_in_one_folder_are_named_after_their_files(tmp_path):
    for name in ("adam", "sgd"):
        write(tmp_path / f"{name}.csv", as_csv(epochs()))
    touch(tmp_path, "adam_epoch3.pt", "sgd_epoch3.pt")
    found = {name: run.best().checkpoint.path for name, run in load(tmp_path).runs.items()}
    assert found == {f"{n}.csv": str(tmp_path / f"{n}_epoch3.pt") for n in ("adam", "sgd")}


def test_a_checkpoint_that_two_tables_share_is_given_to_neither(tmp_path):
    for name in ("a", "b"):
        write(tmp_path / name / "log.csv", as_csv(epochs()))
    touch(tmp_path, "checkpoints/epoch_3.pt")
    for run in opened(tmp_path).runs().values():
        assert (run.checkpoints(), len(run.unmatched)) == ([], 1)


def test_a_table_of_training_and_one_of_validation_are_one_run(tmp_path):
    rows = each(lambda e, v: [{"epoch": e, "step": e * 100, "lr": 0.1, "loss": 0.01}])
    write(tmp_path / "train_log.csv", as_csv(rows))
    write(tmp_path / "val_log.csv", as_csv(each(lambda e, v: [{"epoch": e, "loss": v}])))
    assert list(only_run(tmp_path).rates) == ["lr"]
    best = load(tmp_path).best()
    assert (best.metric, best.step, best.value) == ("val_loss", 300, 0.125)


@pytest.mark.parametrize("place", ["run", "run/csv", ".", "elsewhere/csv"])
def test_a_training_with_a_table_and_an_event_file_shows_once(tmp_path, place):
    by_epoch(tmp_path / "run", MEASURED, first=1, metric="Loss/val")
    write(tmp_path / place / "log.csv", as_csv(epochs([round(v, 4) for v in MEASURED])))
    if place == "elsewhere/csv":  # Only the very same numbers tie it to a far folder.
        write(tmp_path / place / "log.csv", as_csv(epochs(MEASURED)))
    run = only_run(tmp_path)
    assert (run.name, run.monitor) == ("run", "Loss/val")


def test_a_table_of_another_training_beside_an_event_file_is_a_run_of_its_own(tmp_path):
    by_epoch(tmp_path, first=1)
    write(tmp_path / "old.csv", as_csv(epochs(MEASURED)))
    assert list(opened(tmp_path).runs()) == [".", "old.csv"]


def test_a_table_that_has_more_of_the_training_takes_the_event_files_place(tmp_path):
    by_epoch(tmp_path, LOSSES[3:], first=4)
    write(tmp_path / "log.csv", as_csv(epochs()))
    assert (only_run(tmp_path).name, load(tmp_path).best().epoch) == (".", 3)


def test_a_table_gives_an_event_log_the_validation_that_it_lacks(tmp_path):
    log = Log(tmp_path)
    for step in range(100, 501, 100):
        log.add(step, {"lr": 0.5, "loss": 1.0})
    write(tmp_path / "log.csv", as_csv(each(lambda e, v: [{"step": e * 100, "val_loss": v}])))
    assert (list(only_run(tmp_path).rates), load(tmp_path).best().step) == (["lr"], 300)


def test_a_table_of_a_training_that_we_recorded_is_no_second_run(tmp_path):
    with Recorder(tmp_path / "logs", monitor="eval_loss") as recorder:
        for epoch, loss in enumerate(MEASURED, 1):
            recorder.step(lr=0.1)
            recorder.log_metrics({"eval_loss": loss}, epoch=epoch)
    trainer_states(tmp_path / "out", MEASURED)
    assert not only_run(tmp_path).as_logged


def test_a_table_in_a_bucket():
    import fsspec

    with fsspec.open("memory://tables/run/log.csv", "w") as file:
        file.write(as_csv(epochs()))
    try:
        assert load("memory://tables").best().epoch == 3
    finally:
        fsspec.filesystem("memory").rm("/tables", recursive=True)
