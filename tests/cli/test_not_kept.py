"""A best that could not be kept is explained by its cause."""

from dataclasses import replace

import pytest
from click.testing import CliRunner

from tb_lr_plugin._cli import main
from tb_lr_plugin._read.directory import LogDirectory
from tests.cli.test_commands import tb_lr
from tests.logs import STEPS, record

CAUSE = "the disk was full (OSError: No space left on device)"


def fail_to_keep(monkeypatch, epoch):
    read = LogDirectory.runs

    def runs(self, *arguments):
        not_kept = {epoch * STEPS: CAUSE}
        return {
            name: replace(run, segments=tuple(replace(s, not_kept=not_kept) for s in run.segments))
            for name, run in read(self, *arguments).items()
        }

    monkeypatch.setattr(LogDirectory, "runs", runs)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (lambda epoch: None, f"it was not kept, because {CAUSE}."),
        (lambda epoch: epoch == 1 and "1.keras", f"it was not kept, because {CAUSE}."),
        (lambda epoch: "last.keras", f"No copy was kept, because {CAUSE}."),
    ],
    ids=["no checkpoints", "an earlier one", "overwritten"],
)
def test_every_command_gives_the_cause(name, words, tmp_path, monkeypatch):
    runs = tmp_path / "runs"
    record(runs, [3.0, 1.0, 2.0], save=lambda e: name(e) and tmp_path / name(e), keep_best=0)
    fail_to_keep(monkeypatch, epoch=2)
    checked = CliRunner().invoke(main, ["check", str(runs)])
    assert (checked.exit_code, "problem best-not-restorable" in checked.stdout) == (1, True)
    for text in (
        checked.stdout,
        tb_lr("best", runs),
        tb_lr("best", runs, "--path", status=1),
        tb_lr("snippet", runs, status=1),
    ):
        assert words in text
        assert "never saved" not in text
        assert "keep_best" not in text


def test_the_cause_of_another_epoch_is_not_given(tmp_path, monkeypatch):
    record(tmp_path, [3.0, 1.0, 2.0])
    fail_to_keep(monkeypatch, epoch=1)
    assert "it was never saved." in tb_lr("best", tmp_path)
    assert "No problems" in tb_lr("check", tmp_path)
