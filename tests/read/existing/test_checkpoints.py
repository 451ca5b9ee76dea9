"""Which file belongs to which epoch, and when that cannot be said."""

import os
import tracemalloc

import pytest

from tb_lr_plugin import load
from tb_lr_plugin._checkpoints.restorable import account_of
from tests.cli.test_commands import tb_lr
from tests.read.logs import BEGINNING, LOSSES, Log, by_epoch, notes, only_run, opened, touch

ALL = [f"epoch_{epoch}.pt" for epoch in range(1, 6)]


def matched(folder, run=None, **options):
    runs = load(folder, **options).runs
    checkpoints = runs[run or next(iter(runs))].checkpoints
    return {os.path.basename(checkpoint.path): checkpoint.epoch for checkpoint in checkpoints}


@pytest.mark.parametrize(
    "template",
    "epoch{}.pt model_epoch_{}.pth ckpt_{:03}.pt {}.pt resnet50_{}.pth.tar fold2-e{}.pt "
    "model_{}_epochs.pt net_{}_0.913.pt 2024-05-01_model_{}.pt cp-{:04}.weights.h5".split(),
)
@pytest.mark.parametrize("first", [0, 1])
def test_a_full_set_of_files_shows_where_it_counts_from(tmp_path, template, first):
    by_epoch(tmp_path)
    touch(tmp_path, *(template.format(first + index) for index in range(5)))
    assert matched(tmp_path) == {template.format(first + i): i + 1 for i in range(5)}
    checkpoint = load(tmp_path).best().checkpoint
    assert (checkpoint.status, checkpoint.metrics) == ("inferred", {"val_loss": 0.125})


def test_a_number_that_could_count_from_0_or_1_is_not_guessed(tmp_path):
    by_epoch(tmp_path)
    touch(tmp_path, "epoch_2.pt", "epoch_3.pt")
    assert matched(tmp_path) == {}
    assert "epoch_2.pt, epoch_3.pt. It is ambiguous" in notes(tmp_path)


def test_files_that_are_ahead_of_the_log_are_not_taken_to_count_from_1(tmp_path):
    by_epoch(tmp_path, LOSSES[:3])
    touch(tmp_path, "epoch_0.pt", *ALL[:3])
    assert matched(tmp_path) == {}  # Or epoch_0.pt is from before training.
    touch(tmp_path, ALL[3])
    assert matched(tmp_path) == {"epoch_0.pt": 1, "epoch_1.pt": 2, "epoch_2.pt": 3}


def test_a_huge_epoch_number_costs_no_memory(tmp_path):
    Log(tmp_path).add(10**6, {"val_loss": 1.0}).add(10**6 + 1, {"val_loss": 0.5})
    touch(tmp_path, "epoch_2.pt")
    tracemalloc.start()
    found = matched(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == {}
    assert peak < 10 << 20


def test_a_score_in_the_name_settles_it(tmp_path):
    by_epoch(tmp_path)
    touch(tmp_path, "epoch_2_loss_0.125.pt")
    assert matched(tmp_path) == {"epoch_2_loss_0.125.pt": 3}


def test_the_time_of_the_file_settles_it(tmp_path):
    log = by_epoch(tmp_path)
    touch(tmp_path, "epoch_2.pt")
    os.utime(tmp_path / "epoch_2.pt", (0, log.began + 3 * log.tick + 1))
    assert matched(tmp_path) == {"epoch_2.pt": 3}


def test_files_without_a_number_are_named_and_left_alone(tmp_path):
    log = Log(tmp_path)
    for epoch, loss in enumerate(LOSSES, 1):
        log.add(epoch, {"lr/pg0": 0.1, "val/loss": loss})
    touch(tmp_path, "weights/best.pt", "weights/last.pt", "yolov8n.pt", "optimizer_3.pt")
    assert matched(tmp_path) == {"last.pt": 5}
    assert load(tmp_path).best().checkpoint is None
    assert "Not matched to an epoch: best.pt. Ultralytics chose it by fitness" in notes(tmp_path)
    assert "yolov8n.pt" in notes(tmp_path)


def test_a_save_between_validations_has_no_score(tmp_path):
    log = Log(tmp_path)
    for epoch, loss in enumerate(LOSSES, 1):
        log.add(epoch * 100, {"val_loss": loss})
    touch(tmp_path, "step_250.pt", "step_300.pt", "step_9000.pt")
    checkpoints = load(tmp_path).runs["."].checkpoints
    assert [(c.step, c.metrics) for c in checkpoints] == [(250, {}), (300, {"val_loss": 0.125})]
    assert "step_9000.pt. The log has no such" in notes(tmp_path)


def test_a_bare_number_is_a_step_only_if_the_files_are_spaced_like_steps(tmp_path):
    log = Log(tmp_path)
    for epoch, loss in enumerate(LOSSES, 1):
        log.add(epoch * 4, {"val_loss": loss})
    touch(tmp_path, "a_3.pt", "a_4.pt", "b_12.pt", "b_14.pt")
    assert list(matched(tmp_path)) == ["b_12.pt", "b_14.pt"]


def test_a_save_counter_is_not_taken_for_an_epoch(tmp_path):
    by_epoch(tmp_path, first=1)
    touch(tmp_path, "ckpt-1.index", "ckpt-2.index")
    assert matched(tmp_path) == {}


def test_after_a_restart_a_file_is_matched_only_if_its_time_tells_the_attempt(tmp_path):
    second = by_epoch(by_epoch(tmp_path, first=1).again(), [0.875, 0.625], first=1)
    touch(tmp_path, *ALL)
    assert matched(tmp_path) == {"epoch_3.pt": 3, "epoch_4.pt": 4, "epoch_5.pt": 5}
    assert "passes that point more than once" in notes(tmp_path)
    os.utime(tmp_path / "epoch_2.pt", (0, second.time))
    last = load(tmp_path).runs["."].checkpoints[-1]
    assert (last.epoch, last.metrics) == (2, {"val_loss": 0.625})


@pytest.mark.parametrize("place", ["runs/a/ckpt", "runs", "checkpoints", "saved_models/a"])
@pytest.mark.parametrize("opened_at", ["", "runs", "runs/a"])
def test_the_usual_places_are_searched_from_any_log_directory(tmp_path, place, opened_at):
    by_epoch(tmp_path / "runs" / "a")
    touch(tmp_path / place, *ALL)
    assert load(tmp_path / opened_at).best().checkpoint.path == str(tmp_path / place / ALL[2])


@pytest.mark.parametrize("opened_at", ["runs", "runs/a"])
def test_a_folder_that_two_runs_share_is_ambiguous(tmp_path, opened_at):
    by_epoch(tmp_path / "runs" / "a")
    by_epoch(tmp_path / "runs" / "b")
    touch(tmp_path / "checkpoints", *ALL)
    assert matched(tmp_path / opened_at) == {}
    assert "Other runs use the same folder" in notes(tmp_path / "runs" / "a")


def test_in_a_shared_folder_a_file_goes_to_the_run_that_was_going_when_it_was_written(tmp_path):
    first = by_epoch(tmp_path / "runs" / "a", first=1)
    second = by_epoch(Log(tmp_path / "runs" / "b", first.time + 1000), first=1)
    touch(tmp_path, ALL[1], ALL[3])
    for log, name in ((first, ALL[3]), (second, ALL[1])):
        os.utime(log.path(), (0, log.time))
        os.utime(tmp_path / name, (0, log.time - 5))
    assert [matched(tmp_path / "runs", run) for run in "ab"] == [{ALL[3]: 4}, {ALL[1]: 2}]


def test_checkpoint_dir_is_divided_by_the_runs_names(tmp_path):
    for name in ("one", "two", "three"):
        by_epoch(tmp_path / "project" / "runs" / name, first=1)
    store = tmp_path / "disk" / "anywhere"
    touch(store, "one/epoch_2.pt", "two_epoch_3.pt")
    found = [
        matched(tmp_path / "project", f"runs/{name}", checkpoint_dir=store)
        for name in ("one", "two", "three")
    ]
    assert found == [{"epoch_2.pt": 2}, {"two_epoch_3.pt": 3}, {}]


def test_a_reload_notices_files_that_come_and_go(tmp_path):
    by_epoch(tmp_path / "logs", first=1)
    directory = opened(tmp_path / "logs")
    assert "No checkpoint was found" in " ".join(directory.runs()["."].notes)
    touch(tmp_path / "checkpoints", "epoch_3.pt")
    directory.refresh()
    ((_, saved),) = directory.runs()["."].checkpoints()
    assert (saved.epoch, saved.locate().status, saved.locate().size) == (3, "inferred", 7)
    (tmp_path / "checkpoints" / "epoch_3.pt").unlink()
    assert saved.locate().status == "missing"
    directory.refresh()
    assert directory.runs()["."].checkpoints() == []


def split_by_date(folder, date, losses):
    training, validation = Log(folder / "train" / date), Log(folder / "val" / date)
    for epoch, loss in enumerate(losses, 1):
        training.add(epoch, {"lr": 0.5**epoch, "loss": 1 / epoch})
        validation.add(epoch, {"loss": loss})


def test_train_and_val_folders_with_one_date_are_one_run(tmp_path):
    split_by_date(tmp_path / "logs", "0501", LOSSES)
    touch(tmp_path / "logs" / "checkpoints", *ALL)
    (run,) = load(tmp_path / "logs").runs.values()
    assert (run.name, list(run.learning_rates)) == ("train/0501", ["lr"])
    best = run.best()
    assert (best.metric, best.value) == ("val/loss", 0.125)
    assert best.checkpoint.path.endswith("epoch_3.pt")


def test_runs_in_a_folder_named_train_do_not_both_claim_the_files_beside_it(tmp_path):
    by_epoch(tmp_path / "train" / "0501")
    by_epoch(tmp_path / "train" / "0502", LOSSES[::-1])
    touch(tmp_path / "checkpoints", *ALL)
    assert [run.checkpoints for run in load(tmp_path).runs.values()] == [[], []]


WAVY = [0.9, 0.7, 0.8, 0.6, 0.65, 0.5, 0.55, 0.3, 0.4, 0.45, 0.58, 0.62]


def offered(folder):
    return [offer.name for offer in account_of(only_run(folder), "val_loss", "min").offers]


@pytest.mark.parametrize("first_in_log", [0, 1])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    "epochs",
    [(1, 2, 4, 6, 8), (4, 6, 8), (6, 8, 9, 10), (10, 11, 12), (4, 8, 12)],
    ids=["improving", "last improving", "best 4", "last 3", "every fourth"],
)
def test_the_epochs_that_a_habit_picks_show_where_the_files_count_from(
    tmp_path, epochs, first, first_in_log
):
    by_epoch(tmp_path, WAVY, first_in_log)
    files = {f"epoch_{epoch - 1 + first}.pt": epoch for epoch in epochs}
    touch(tmp_path, *files)
    assert matched(tmp_path) == files


def test_files_in_doubt_are_all_listed_and_those_nearest_to_the_best_are_offered(tmp_path):
    by_epoch(tmp_path, [abs(epoch - 23) + 1 for epoch in range(1, 201)])
    names = [f"best_epoch_{number}.pt" for number in range(2, 180, 3)]
    touch(tmp_path, *names)
    assert [os.path.basename(saved.id) for saved in only_run(tmp_path).unmatched] == names
    assert offered(tmp_path) == [f"best_epoch_{number}.pt" for number in (23, 20, 26)]
    assert "epoch 23 or 24" in account_of(only_run(tmp_path), "val_loss", "min").instead


def test_a_link_is_of_the_epoch_of_its_file(tmp_path):
    by_epoch(tmp_path, first=1)
    touch(tmp_path, ALL[2])
    os.link(tmp_path / ALL[2], tmp_path / "model_best.pt")
    assert matched(tmp_path) == {ALL[2]: 3, "model_best.pt": 3}
    assert len(offered(tmp_path)) == 1


@pytest.mark.parametrize("as_table", [False, True])
@pytest.mark.parametrize("name", ["best.pt", "epoch_3.pt"])
@pytest.mark.parametrize(("days", "is_tied"), [(-30, False), (0, True)])
def test_a_file_above_the_run_must_be_of_its_time(tmp_path, as_table, name, days, is_tied):
    folder = tmp_path / "runs" / "a"
    if as_table:
        folder.mkdir(parents=True)
        (log := folder / "log.csv").write_text("epoch,val_loss\n1,0.9\n2,0.8\n3,0.1\n")
    else:
        log = by_epoch(folder, first=1).path()
    touch(tmp_path, name)
    os.utime(log, (0, BEGINNING + 50))
    os.utime(tmp_path / name, (0, BEGINNING + 30 + days * 86400))
    assert len(offered(folder)) == is_tied
    assert ("could not be tied to this run" in notes(folder)) != is_tied
    given = only_run(folder, checkpoint_dir=tmp_path)
    assert len(given.unmatched) + len(given.checkpoints()) == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is only a Git LFS pointer"),
        (b"PK\x03\x04" + bytes(100), "is cut short"),
        (None, "holds no model"),
    ],
)
def test_a_file_that_gives_no_model_is_nowhere_said_to_be_restorable(tmp_path, content, words):
    by_epoch(tmp_path, first=1)
    if content is None:
        touch(tmp_path, *(f"checkpoint-{epoch}/pytorch_model.bin" for epoch in (1, 2, 4, 5)))
        touch(tmp_path, "checkpoint-3/trainer_state.json")
    else:
        touch(tmp_path, *ALL)
        (tmp_path / ALL[2]).write_bytes(content)
    logs = load(tmp_path)
    assert (logs.best().epoch, logs.best(restorable=True).epoch) == (3, 4)
    with pytest.raises(LookupError, match=f"{words}. The nearest that can be restored is epoch 2"):
        logs.best().checkpoint.snippet()
    assert any(f"{words}. The best that can" in found.message for found in logs.runs["."].findings)


@pytest.mark.parametrize("score", ["mIoU", "delta1"])
def test_yolos_best_follows_the_fitness_of_its_task(tmp_path, score):
    log = Log(tmp_path)
    for epoch, loss in enumerate(LOSSES, 1):
        log.add(epoch, {"lr/pg0": 0.1, "val/loss": 1 / epoch, f"metrics/{score}": 1 - loss})
    touch(tmp_path, "weights/best.pt")
    assert matched(tmp_path) == {"best.pt": 3}


def test_a_save_that_is_yet_to_come_does_not_shift_the_others(tmp_path):
    by_epoch(tmp_path, WAVY, first=1)
    files = {f"epoch_{epoch}.pt": epoch for epoch in range(1, len(WAVY))}
    touch(tmp_path, *files)
    assert matched(tmp_path) == files


def test_a_lone_file_that_may_count_from_0_is_matched_with_that_doubt(tmp_path):
    by_epoch(tmp_path, [0.9, 0.8, 0.1, 0.2], first=1)
    touch(tmp_path, "epoch_3.keras")  # It is the best or, if it counts from 0, the last.
    code = load(tmp_path).best().checkpoint.snippet()
    assert "Expect" not in code
    assert "It may be of epoch 3 or 4." in tb_lr("best", tmp_path)
