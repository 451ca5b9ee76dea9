"""`tb-lr record` gives each trainer its callback, once."""

import json

import pytest

from tb_lr_plugin import load
from tests.launch.scripts import record, succeeded

pytestmark = pytest.mark.slow


def test_lightning_and_the_trainer_get_a_callback_and_what_records_itself_is_left_alone(tmp_path):
    script = """
    import json, torch
    from tb_lr_plugin import Recorder
    from tb_lr_plugin.lightning import LRCurveCallback
    from tests.frameworks.huggingface import hf
    from tests.frameworks.lightning import lit

    class Renamed(lit.Oracle):
        def log(self, name, value):
            super().log("loss/valid", value)

    def fit(model, **options):
        trainer = lit.trainer("theirs", max_epochs=3, **options)
        trainer.fit(model, lit.batches(2), lit.batches(1))
        return model.falls

    truth = {".": fit(Renamed([3.0, 1.0, 2.0]))}
    trainer = hf.oracle("theirs")
    trainer.train()
    truth["training_2"] = [falls[1] for falls in trainer.witness.falls]
    fit(lit.Oracle(), callbacks=[LRCurveCallback("own/callback")])
    with Recorder("own/loop") as recorder:
        recorder.watch(optimizer := torch.optim.SGD([torch.zeros(1)], 0.1))
        optimizer.step()
    open("truth.json", "w").write(json.dumps(truth))
    """
    done = succeeded(record(tmp_path, "--log-dir", "runs", script=script))
    truth, runs = json.loads((tmp_path / "truth.json").read_text()), load(tmp_path / "runs").runs
    assert runs.keys() == truth.keys()
    for name, run in runs.items():
        assert next(iter(run.learning_rates.values())).values == pytest.approx(truth[name])
    bests = [run.best(restorable=True) for run in runs.values()]
    assert [(best.metric, best.value) for best in bests] == [("loss/valid", 1), ("eval_loss", 2)]
    assert len(load(tmp_path / "own").runs) == 2
    assert "has its own LRCurveCallback" in done.stderr
    assert "has its own Recorder" in done.stderr


def test_keras_gets_a_callback_and_a_second_fit_carries_on(tmp_path):
    script = """
    import keras, numpy as np
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.125), "mse")
    x, theirs = np.ones((2, 1)), []
    losses = model.fit(x, x, 1, 2, 0, theirs, validation_data=(x, x)).history["val_loss"]
    again = model.fit(x, x, 1, epochs=3, initial_epoch=2, verbose=0, validation_data=(x, x))
    print(min(losses + again.history["val_loss"]), theirs)
    """
    done = succeeded(record(tmp_path, script=script, env={"KERAS_BACKEND": "jax"}))
    lowest, theirs = done.stdout.split()
    (run,) = load(tmp_path / "runs").runs.values()
    assert run.learning_rates["default"].values.tolist() == [0.125] * 6
    assert (run.best(restorable=True).value, theirs) == (float(lowest), "[]")
