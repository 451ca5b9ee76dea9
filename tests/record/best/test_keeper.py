import os
import pathlib
import shutil

from hypothesis import given, settings
from hypothesis import strategies as st

from tb_lr_plugin import Recorder
from tests.logs import only_run, record, weights


def kept(log_dir):
    return sorted(path.read_text() for path in (log_dir / "lr_curve" / "best").glob("*/model.pt"))


@settings(max_examples=25)
@given(
    losses=st.lists(st.sampled_from([1.0, 2.0, 3.0, 4.0, float("nan")]), min_size=1, max_size=8),
    restart_at=st.integers(0, 8),
    keep=st.integers(0, 3),
    mode=st.sampled_from(["min", "max"]),
)
def test_the_best_k_are_kept_across_a_restart(losses, restart_at, keep, mode, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keeper")
    options = {"save": lambda _: folder / "model.pt", "keep_best": keep, "mode": mode}
    record(folder / "run", losses[:restart_at], **options)
    record(folder / "run", losses[restart_at:], first_epoch=restart_at + 1, **options)

    sign = 1 if mode == "min" else -1
    first_epochs = [*range(1, len(losses) + 1)]
    ranked = sorted(
        (sign * loss, e) for e, loss in zip(first_epochs, losses, strict=True) if loss == loss
    )
    assert kept(folder / "run") == sorted(weights(e, sign * key) for key, e in ranked[:keep])
    if keep and ranked:
        best = only_run(folder / "run").best()
        assert pathlib.Path(best.checkpoint.path).read_text() == weights(ranked[0][1], best.value)


def test_only_our_own_files_are_deleted(tmp_path):
    def save(epoch):
        return tmp_path / f"{epoch}" / "model.pt"

    record(tmp_path / "run", [2.0], save=save)
    shelf = tmp_path / "run" / "lr_curve" / "best"
    (first,) = shelf.iterdir()
    theirs = [first / "notes.txt", shelf / "mine" / "model.pt", shelf / "readme.txt"]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("the user's")

    record(tmp_path / "run", [1.0], first_epoch=2, save=save)
    assert not (first / "model.pt").exists()
    assert all(path.exists() for path in (*theirs, save(1), save(2)))


def test_a_kept_copy_that_was_deleted_does_not_hold_off_a_new_one(tmp_path):
    options = {"save": lambda _: tmp_path / "model.pt"}
    record(tmp_path / "run", [1.0], **options)
    next((tmp_path / "run").glob("lr_curve/best/*/model.pt")).unlink()
    (tmp_path / "model.pt").unlink()
    record(tmp_path / "run", [2.0, 3.0], first_epoch=2, **options)
    assert kept(tmp_path / "run") == [weights(2, 2.0)]
    run = only_run(tmp_path / "run")
    assert (run.best().epoch, run.best().checkpoint.status) == (1, "overwritten")
    assert run.best(restorable=True).epoch == 2


def test_what_was_kept_for_another_metric_stays(tmp_path):
    options = {"save": lambda _: tmp_path / "model.pt"}
    record(tmp_path / "run", [0.5], **options)
    record(tmp_path / "run", [0.9], first_epoch=2, monitor="val_accuracy", **options)
    assert kept(tmp_path / "run") == [weights(1, 0.5), weights(2, 0.9)]


def test_a_file_that_is_rewritten_in_place_is_copied_and_not_linked(tmp_path):
    record(tmp_path / "run", [1.0], save=lambda _: tmp_path / "model.pt")
    assert os.stat(tmp_path / "model.pt").st_nlink == 1
    assert kept(tmp_path / "run") == [weights(1, 1.0)]


def test_a_copy_that_the_user_made_of_a_kept_folder_is_left_alone(tmp_path):
    options = {"save": lambda _: tmp_path / "model.pt"}
    record(tmp_path / "run", [2.0], **options)
    (first,) = (tmp_path / "run" / "lr_curve" / "best").iterdir()
    shutil.copytree(first, first.with_name("for_the_paper"))
    record(tmp_path / "run", [1.0], first_epoch=2, **options)
    assert kept(tmp_path / "run") == [weights(1, 2.0), weights(2, 1.0)]
    assert not first.exists()


def test_a_checkpoint_folder_may_hold_the_log(tmp_path):
    with Recorder(tmp_path / "logs") as recorder:
        for epoch, loss in enumerate([3.0, 2.0, 1.0, 4.0], 1):
            recorder.step(lr=0.1)
            recorder.log_metrics({"val_loss": loss}, epoch=epoch)
            (tmp_path / "model.pt").write_text(weights(epoch, loss))
            (tmp_path / "events.out.tfevents.1.host").touch()
            recorder.log_checkpoint(tmp_path)
    best = only_run(tmp_path / "logs").best().checkpoint
    assert best.status == "present"
    assert [p.read_text() for p in pathlib.Path(best.path).iterdir()] == [weights(3, 1.0)]


def test_of_two_saves_to_one_path_before_the_score_the_second_is_kept(tmp_path):
    with Recorder(tmp_path / "run") as recorder:
        recorder.step(lr=0.1)
        for content in ("every 100 steps", "every epoch"):
            (tmp_path / "model.pt").write_text(content)
            recorder.log_checkpoint(tmp_path / "model.pt")
        recorder.log_metrics({"val_loss": 1.0}, epoch=1)
    (tmp_path / "model.pt").unlink()
    assert only_run(tmp_path / "run").best().checkpoint.status == "present"
