"""What is said of a best that cannot be restored is true, and leads to what can."""

import contextlib
import json
import re
import shlex
import shutil
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from tensorboard.summary import Writer

from tb_lr_plugin import Recorder, load
from tb_lr_plugin._analysis.advice import Interface
from tb_lr_plugin._checkpoints.restorable import account_of, all_findings
from tb_lr_plugin._cli import main
from tests.cli.test_commands import tb_lr
from tests.logs import only_run, record


def told(log_dir, metric="val_loss", mode="min"):
    return account_of(only_run(log_dir)._data, metric, mode)


def advised_snippet(log_dir, message):
    """Does what the message says."""
    options = re.search(r"pass (--.*) to `tb-lr snippet`", message)[1]
    return tb_lr("snippet", log_dir, *shlex.split(options))


def save(recorder, path):
    path.write_text(f"the weights in {path.name}")
    recorder.log_checkpoint(path)


def third_party(folder, tag, values):
    writer = Writer(str(folder))
    for step, value in enumerate(values):
        writer.add_scalar(tag, value, step)
    writer.close()


def test_saves_between_validations_are_offered_with_their_doubt(tmp_path):
    with Recorder(tmp_path) as recorder:
        for step in range(1, 31):
            recorder.step(lr=0.1)
            if step % 10 == 0:
                recorder.log_metrics({"val_loss": abs(step - 20)})
            elif step % 7 == 0:
                save(recorder, tmp_path / f"{step}.keras")
    offers = told(tmp_path).offers
    assert [(o.kind, o.checkpoint.step) for o in offers] == [("unscored", s) for s in (21, 14, 28)]
    for text in (tb_lr("best", tmp_path), only_run(tmp_path).findings[0].message):
        assert "21.keras (step 21), 14.keras (step 14) and 28.keras (step 28) can be" in text
        assert "No val_loss was measured on those weights." in text
    code = advised_snippet(tmp_path, tb_lr("snippet", tmp_path, status=1))
    assert "21.keras" in code
    assert "Expect" not in code


def test_an_offer_from_the_best_epoch_itself_is_named_by_its_step(tmp_path):
    with Recorder(tmp_path) as recorder:
        for step, loss in enumerate([2.0, 1.0, 3.0], 1):
            recorder.step(lr=0.1)
            recorder.log_metrics({"val_loss": loss}, epoch=1)
            if step != 2:
                save(recorder, tmp_path / f"{step}.keras")
    message = tb_lr("best", tmp_path)
    assert "can be restored is step 1 (val_loss 2)" in message
    assert "1.keras" in advised_snippet(tmp_path, message)


def test_a_file_that_matches_no_epoch_is_offered_and_never_called_unsaved(tmp_path):
    third_party(tmp_path, "val_loss", [3.0, 1.0, 2.0])
    assert "give their folder as --checkpoint-dir." in tb_lr("best", tmp_path)

    (tmp_path / "best.keras").write_text("weights")
    assert told(tmp_path).state == "unmatched"
    message = tb_lr("snippet", tmp_path, status=1)
    for text in (message, tb_lr("best", tmp_path), tb_lr("check", tmp_path)):
        assert "best.keras can be restored. The epoch and the score are not known." in text
        assert "never saved" not in text
        assert "cannot be restored" not in text
    code = advised_snippet(tmp_path, message)
    assert str(tmp_path / "best.keras") in code
    assert "# The epoch and the score are not known." in code
    assert "step 0" not in code
    resume = tb_lr("snippet", tmp_path, "--file", "best.keras", "--kind", "resume")
    assert "initial_epoch = 0  # Not known." in resume


def test_a_run_without_the_metric_names_those_that_it_has(tmp_path):
    record(tmp_path, [0.5, 0.7], monitor="val_accuracy")
    account = told(tmp_path)
    assert (account.state, account.best) == ("no-metric", None)
    assert account.reason == "This run has no val_loss. It has val_accuracy."


def test_a_best_that_moved_advises_the_flag_of_each_place(tmp_path):
    record(tmp_path, [1.0, 2.0], save=lambda e: tmp_path / f"{e}.keras", keep_best=0)
    (tmp_path / "1.keras").unlink()
    (finding,) = only_run(tmp_path).findings
    assert "give its folder as checkpoint_dir." in finding.message
    (in_tab,) = all_findings(only_run(tmp_path)._data, Interface.TAB)
    assert "give its folder as --lr_curve_checkpoint_dir." in in_tab.message
    printed = CliRunner().invoke(main, ["check", str(tmp_path)]).output
    assert "give its folder as --checkpoint-dir." in printed


def test_only_what_training_itself_gave_up_is_routine(tmp_path):
    def places(name):
        return [saved.locate() for _, saved in only_run(tmp_path / name)._data.checkpoints()]

    record(tmp_path / "last", [3.0, 1.0, 2.0], save=lambda _: tmp_path / "last.pt")
    expected = [("overwritten", True), ("present", False), ("present", False)]
    assert [(at.status, at.routine) for at in places("last")] == expected
    shutil.rmtree(tmp_path / "last/lr_curve/best")
    assert (places("last")[1].restorable, places("last")[1].routine) == (False, False)

    with Recorder(tmp_path / "own") as recorder:
        for loss in (2.0, 1.0):
            recorder.step(lr=0.1)
            recorder.log_metrics({"val_loss": loss})
            recorder.save_if_best(lambda path: shutil.copy(tmp_path / "last.pt", path))
            (tmp_path / "last.pt").write_text("other weights")
    assert (places("own")[0].status, places("own")[0].routine) == ("missing", True)


@pytest.fixture
def unmonitored(tmp_path):
    with Recorder(tmp_path / "run", monitor=None) as recorder:
        for step, loss in enumerate([1.0, 2.0, 3.0], 1):
            recorder.step(lr=0.1)
            recorder.log_metrics({"loss": loss})
            save(recorder, tmp_path / f"{step}.keras")
    (tmp_path / "3.keras").unlink()
    return SimpleNamespace(logs=tmp_path / "run", latest=(tmp_path / "2.keras").as_posix())


def test_with_no_monitor_there_is_no_best_and_the_latest_is_offered(unmonitored):
    logs = unmonitored.logs
    assert (load(logs).best(), only_run(logs).findings) == (None, [])
    assert load(logs).best("loss").step == 1
    assert tb_lr("best", logs, "--path") == f"{unmonitored.latest}\n"
    assert unmonitored.latest in tb_lr("snippet", logs)
    fields = json.loads(tb_lr("best", logs, "--json"))
    assert (fields["value"], fields["step"]) == (None, 2)
    assert "latest: step 2" in tb_lr("runs", logs)
    assert "monitors no metric" in CliRunner().invoke(main, ["best", str(logs)]).stderr


def test_latest_is_of_the_run_that_trained_last_and_of_its_present_line(tmp_path):
    record(tmp_path / "runs/b", [1.0] * 5, save=lambda e: tmp_path / f"b{e}.keras")
    record(tmp_path / "runs/a", [3.0] * 4, save=lambda e: tmp_path / f"a{e}.keras")
    record(tmp_path / "runs/a", [2.0, 4.0], save=lambda e: tmp_path / f"again{e}.keras")
    latest = tb_lr("best", tmp_path / "runs", "--latest", "--path")
    assert latest == f"{tmp_path.as_posix()}/again2.keras\n"
    assert "b5.keras" in tb_lr("snippet", tmp_path / "runs", "--latest", "--run", "b")


def test_a_lone_run_is_shown_by_its_folder_and_keeps_its_name(tmp_path):
    logs = tmp_path / "cosine"
    record(logs, [1234567.0])
    assert tb_lr("best", logs).startswith("cosine: epoch 1, step 10, val_loss 1234567\n")
    assert tb_lr("runs", logs).splitlines()[1].startswith("cosine ")
    for name in (".", "cosine"):
        assert json.loads(tb_lr("best", logs, "--run", name, "--json"))["run"] == "."


def test_a_run_that_died_says_so(tmp_path):
    record(tmp_path / "whole", [2.0])
    with contextlib.suppress(MemoryError), Recorder(tmp_path / "dead") as recorder:
        recorder.step(lr=0.1)
        recorder.log_metrics({"val_loss": 1.0})
        raise MemoryError
    assert "did not finish (failed with MemoryError at step 1)" in tb_lr("best", tmp_path)
    rows = tb_lr("runs", tmp_path).splitlines()
    assert (rows[1].endswith("failed with MemoryError"), rows[2][-8:]) == (True, "finished")
    assert json.loads(tb_lr("runs", tmp_path, "--json"))[0]["ended"] == "failed with MemoryError"


def test_a_ranking_by_training_reward_says_so(tmp_path):
    third_party(tmp_path, "rollout/ep_rew_mean", [1.0, 3.0, 2.0])
    assert "this is the reward of training episodes" in tb_lr("best", tmp_path)


def test_an_unclear_direction_is_a_question_that_names_the_flag(tmp_path):
    third_party(tmp_path, "val_zeta", [1.0, 3.0, 2.0])
    question = "does not say whether lower or higher is better. Set --mode"
    assert question in tb_lr("best", tmp_path, "--metric", "val_zeta", status=2)
    listed = CliRunner().invoke(main, ["runs", str(tmp_path), "--metric", "val_zeta"])
    assert (listed.exit_code, question in listed.stderr) == (0, True)


def test_output_is_right_under_a_windows_code_page(tmp_path):
    top = tmp_path / "José Łukasz 学"
    record(top / "runs/Ł", [1.0], save=lambda _: top / "m.weights.h5")
    path = load(top / "runs").best().checkpoint.path

    def redirected(command, *options):
        result = CliRunner(charset="cp1252").invoke(main, [command, str(top / "runs"), *options])
        assert result.exit_code == 0, result.exception
        return result.stdout_bytes

    loaded = []
    exec(redirected("snippet"), {"model": SimpleNamespace(load_weights=loaded.append)})
    assert loaded == [path]
    assert json.loads(redirected("best", "--json"))["checkpoint"]["path"] == path
    assert redirected("best", "--path").decode().strip() == path
    for command in ("runs", "best", "check"):
        assert rb"\u0141" in redirected(command)


def test_weights_that_are_nan_are_not_offered_and_a_file_is_offered_once(tmp_path):
    def train(folder, losses):
        with Recorder(folder, keep_best=0) as recorder:
            for loss in losses:
                recorder.step(lr=0.1)
                if loss is not None:
                    recorder.log_metrics({"val_loss": loss})
                (folder / "last.keras").write_text(f"weights that score {loss}")
                recorder.log_checkpoint(folder / "last.keras")
        return told(folder).offers

    with pytest.warns(UserWarning, match="still held the bytes"):
        assert train(tmp_path / "nan", [0.9, 0.4, *[float("nan")] * 3]) == ()
        assert [offer.kind for offer in train(tmp_path / "same", [0.4, None, None])] == ["unscored"]


@pytest.mark.parametrize(("opening", "in_doubt"), [("0,3,2\n", True), ("0,,2\n", False)])
def test_the_best_says_when_its_epoch_may_be_one_too_high(tmp_path, opening, in_doubt):
    (tmp_path / "log.csv").write_text(f"epoch,loss,val_loss\n{opening}1,2,1\n2,1,0.5\n3,0.5,0.75\n")
    assert ("each epoch is shown one too high" in tb_lr("best", tmp_path)) == in_doubt
    as_json = CliRunner().invoke(main, ["best", str(tmp_path), "--json"])
    assert json.loads(as_json.stdout)["epoch"] == (3 if in_doubt else 2)
    assert ("one too high" in as_json.stderr) == in_doubt
