"""A TensorFlow restore brings the weights back, whatever optimizer the user's code has made."""

import keras
import pytest
import tensorflow as tf
import tf_keras

from tb_lr_plugin import Recorder
from tests.logs import only_run


def build(package, has_schedule, compiled):
    model = package.Sequential([package.Input((3,)), package.layers.Dense(4)])
    schedule = package.optimizers.schedules.CosineDecay(0.1, 10)
    optimizer = package.optimizers.Adam(schedule if has_schedule else 0.1)
    if compiled:
        model.compile(optimizer, "mse")
    optimizer.build(model.trainable_variables)
    return {"model": model, "optimizer": optimizer}


@pytest.mark.parametrize("package", [keras, tf_keras])
@pytest.mark.parametrize("form", ["apart", "compiled", "root"])
def test_the_users_optimizer_may_lack_the_saved_schedule(tmp_path, package, form):
    saved, own = (build(package, has, form != "apart") for has in (True, False))
    objects = {"root": saved["model"]} if form == "root" else saved
    path = tf.train.Checkpoint(**objects).save(str(tmp_path / "ckpt"))
    with Recorder(tmp_path / "run") as recorder:
        recorder.log_checkpoint(path)
    exec(only_run(tmp_path / "run").checkpoints[0].snippet(), own)
    assert own["model"].get_weights()[0].tolist() == saved["model"].get_weights()[0].tolist()
