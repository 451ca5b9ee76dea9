"""A Keras resume saves where the training saved, and is refused where it would start over."""

import shutil

import pytest

from tb_lr_plugin import Recorder
from tb_lr_plugin._checkpoints.formats.keras.callbacks import rebuild
from tb_lr_plugin._checkpoints.formats.subject import Subject
from tests.frameworks.keras.toy import LRCurveCallback, build, fit, keras
from tests.logs import only_run


def test_a_resume_saves_into_its_own_project_from_any_folder(tmp_path, monkeypatch):
    project, moved = tmp_path / "project", tmp_path / "copied"
    project.mkdir()
    monkeypatch.chdir(project)
    saver = keras.callbacks.ModelCheckpoint("ckpt/{epoch}.keras")
    fit(build(), saver, LRCurveCallback("run"), epochs=1)
    shutil.copytree(project, moved)
    monkeypatch.chdir(tmp_path)
    for folder in (project, moved):
        scope = {}
        exec(only_run(folder / "run").checkpoints[0].snippet("resume"), scope)
        assert scope["saver"].filepath == f"{folder}/ckpt/{{epoch}}.keras"


def test_callbacks_keep_their_state_over_the_two_fits_of_a_resume_within_an_epoch():
    state = {"best": -1.0, "wait": 3}
    plateau = {"class": "ReduceLROnPlateau", "arguments": {"patience": 99}, "state": state}
    subject = Subject("", "keras", {"callbacks": [plateau]}, 1, None, 0, None, None, [], min)
    scope, model = {"keras": keras}, build()
    exec("\n".join(rebuild(subject, fits=2)), scope)
    for _ in range(2):
        fit(model, *scope["callbacks"], epochs=1)
    assert (scope["plateau"].best, scope["plateau"].wait) == (-1.0, 5)


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5"])
def test_a_model_that_was_never_compiled_has_no_resume(name, tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    (model.save_weights if "weights" in name else model.save)(str(tmp_path / name))
    with Recorder(tmp_path) as recorder:
        recorder.log_checkpoint(tmp_path / name)
    with pytest.raises(LookupError, match="lacks the optimizer's state"):
        only_run(tmp_path).checkpoints[0].snippet("resume")
