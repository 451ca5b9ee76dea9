import dataclasses
import json

import pytest
from click.testing import CliRunner

from tb_lr_plugin import load
from tb_lr_plugin._cli import main
from tests.logs import record
from tests.support import run_python


@pytest.fixture
def logs(tmp_path):
    record(
        tmp_path / "runs/slow",
        [3.0, 2.0, 2.5],
        save=lambda e: tmp_path / f"{e}.keras",
        rate=lambda _: 4.7e-5,
    )
    record(
        tmp_path / "runs/[red]fast",
        [1.5, 0.123456789, 4.0],
        save=lambda e: e == 1 and tmp_path / "f.keras",
    )
    return tmp_path / "runs"


def tb_lr(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout if status == 0 else result.stderr


def test_runs_are_ranked_in_a_plain_table(logs):
    assert [line.split() for line in tb_lr("runs", logs).splitlines()[1:]] == [
        ["[red]fast", "0.123457", "2", "20", "30", "0.1", "0.1", "not", "saved"],
        ["slow", "2", "2", "20", "30", "4.7e-5", "4.7e-5", "present"],
    ]
    assert [run["name"] for run in json.loads(tb_lr("runs", logs, "--json"))] == [
        "[red]fast",
        "slow",
    ]


def test_best_as_json_has_the_fields_of_best(logs):
    best = load(logs).runs["slow"].best()
    printed = json.loads(tb_lr("best", logs, "--run", "slow/", "--json"))
    checkpoint = {
        key: getattr(best.checkpoint, key) for key in ("path", "step", "epoch", "metrics", "status")
    }
    assert printed == vars(dataclasses.replace(best, checkpoint=checkpoint))


def test_a_best_that_was_never_saved_says_so_and_offers_another(logs):
    assert "never saved. The best that can be restored is epoch 1" in tb_lr("best", logs)
    assert "never saved" in tb_lr("best", logs, "--path", status=1)
    assert "never saved" in tb_lr("snippet", logs, status=1)
    (kept,) = logs.glob("*/lr_curve/best/*/f.keras")
    assert tb_lr("best", logs, "--restorable", "--path") == f"{kept.as_posix()}\n"


def test_snippet_by_epoch_and_by_step(logs):
    expected = load(logs).runs["slow"].checkpoints[2].snippet("resume")
    assert tb_lr("snippet", logs, "--run", "slow", "--epoch", 3, "--kind", "resume") == expected
    assert tb_lr("snippet", logs, "--run", "slow", "--step", 30, "--kind", "resume") == expected


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("best --run slwo", 1, "Did you mean 'slow'"),
        ("best --metric val_los", 1, "Did you mean 'val_loss'"),
        (
            "snippet --run slow --epoch 9",
            1,
            "saved nothing at epoch 9. The nearest that can be restored is epoch 3",
        ),
        ("best --json --path", 2, "not both"),
        ("snippet --epoch 1 --step 1", 2, "only one of"),
        ("best --mode up", 2, "'min', 'max'"),
    ],
)
def test_errors_name_their_cause(arguments, status, message, logs):
    command, *options = arguments.split()
    assert message in tb_lr(command, logs, *options, status=status)


def test_an_empty_folder_is_nothing_found_and_a_missing_one_wrong_usage(tmp_path):
    assert "no run" in tb_lr("runs", tmp_path, status=1)
    assert "no folder" in tb_lr("runs", tmp_path / "typo", status=2)


def test_reading_and_plain_recording_import_no_framework(logs):
    printed = run_python(
        """
        import sys
        import tb_lr_plugin
        from tb_lr_plugin._cli import main
        from tb_lr_plugin._server import routes

        with tb_lr_plugin.Recorder(sys.argv[1] + "/more") as recorder:
            recorder.step(lr=0.1)
        tb_lr_plugin.load(sys.argv[1]).best(restorable=True).checkpoint.snippet()
        main(["runs", sys.argv[1]], standalone_mode=False)
        print([name for name in ("tensorflow", "keras", "torch", "jax") if name in sys.modules])
        """,
        logs,
    )
    assert printed.splitlines()[-1] == "[]"
