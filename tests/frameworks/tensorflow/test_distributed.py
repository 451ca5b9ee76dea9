"""tf.distribute, on logical CPU devices and in two processes on loopback."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.logs import event_files, only_run
from tests.support import run_python

# The same on every worker. Batch normalization and the metrics make saving a collective.
TRAINING = """
import json, sys
import numpy as np
from tb_lr_plugin import Recorder
from tb_lr_plugin.keras import LRCurveCallback

folder = sys.argv[1]
def rate():
    return keras.optimizers.schedules.InverseTimeDecay(1.0, 1, 1.0)

class Drift(keras.layers.Layer):
    def build(self, shape):
        self.w = self.add_weight(name="w", shape=(), initializer="zeros")
    def call(self, x):
        return x * 0 + self.w

with strategy.scope():
    model = keras.Sequential([keras.Input((1,)), keras.layers.BatchNormalization(), Drift()])
    model.compile(keras.optimizers.SGD(rate()), loss=mean_output)
data = tf.data.Dataset.from_tensors((np.ones((4, 1), "float32"),) * 2).repeat()
seen = [0.0]
watch = keras.callbacks.LambdaCallback(
    on_train_batch_end=lambda *_, **__: seen.append(float(model.layers[1].w.numpy()))
)
model.fit(
    data, epochs=2, steps_per_epoch=3, validation_data=data, validation_steps=1, verbose=0,
    callbacks=[LRCurveCallback(folder + "/fit"), watch],
)

with strategy.scope():
    w, optimizer = tf.Variable(0.0), keras.optimizers.SGD(rate())
    optimizer.build([w])
share = 1 / strategy.num_replicas_in_sync
def update():
    optimizer.apply_gradients([(tf.constant(share), w)])
step = tf.function(lambda: strategy.run(update))
looped = [0.0]
with Recorder(folder + "/loop") as recorder:
    recorder.watch(optimizer)
    for _ in range(3):
        step()
        recorder.step()
        looped.append(float(w.numpy()))
print(Recorder().log_dir)
print(json.dumps({"fit": seen, "loop": looped}))
"""
LOSS = "def mean_output(target, output):\n    return output\n"
MIRRORED = """
import tensorflow as tf, keras
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
"""
MULTI_WORKER = """
import tensorflow as tf, tf_keras as keras
strategy = tf.distribute.MultiWorkerMirroredStrategy()
"""


def check(folder, printed):
    for name, weights in json.loads(printed.splitlines()[-1]).items():
        assert len(event_files(folder / name)) == 1
        run = only_run(folder / name)
        assert run.learning_rates["default"].values == pytest.approx(-np.diff(weights), rel=1e-5)
        assert run._data.segments[0].setup.replicas == 2
    run = only_run(folder / "fit")
    # A batch's loss is the weight that it began with.
    before = json.loads(printed.splitlines()[-1])["fit"][:-1]
    assert run.metrics["batch_loss"].values == pytest.approx(before, rel=1e-5)
    assert (run.best().epoch, run.best().checkpoint.status) == (2, "present")


def test_mirrored_strategy(tmp_path):
    check(tmp_path, run_python(MIRRORED + LOSS + TRAINING, tmp_path))


def test_two_workers_of_which_one_writes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}

    def worker(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        env = {"TF_CONFIG": config, "no_proxy": "127.0.0.1", "no_grpc_proxy": "127.0.0.1"}
        return run_python(MULTI_WORKER + LOSS + TRAINING, tmp_path, env=env)

    with ThreadPoolExecutor(2) as pool:
        chief, other = pool.map(worker, (0, 1))
    check(tmp_path, chief)
    assert chief.splitlines()[-2] == other.splitlines()[-2], "they agree on a default folder"
