"""Custom TensorFlow loops, with a Keras optimizer and a CheckpointManager."""

import os

import numpy as np
import pytest
import tensorflow as tf

from tb_lr_plugin import Recorder
from tests.cli.test_commands import tb_lr
from tests.logs import only_run
from tests.support import run_snippets

USER_CODE = """
import keras, numpy as np, tensorflow as tf

random = np.random.default_rng(0)
features = random.normal(size=(96, 8)).astype("float32")
targets = (features[:, :1] + random.normal(size=(96, 1))).astype("float32")

keras.utils.set_random_seed(seed)
layers = [keras.Input((8,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(1)]
object_1 = keras.Sequential(layers)
optimizer = keras.optimizers.Adam(keras.optimizers.schedules.InverseTimeDecay(0.02, 20, 1.0))

def loss(rows):
    return tf.reduce_mean((object_1(features[rows]) - targets[rows]) ** 2)

def evaluate():
    return float(loss(slice(32, None)))

@tf.function
def train_step():
    with tf.GradientTape() as tape:
        value = loss(slice(32))
    variables = object_1.trainable_variables
    optimizer.apply(tape.gradient(value, variables), variables)
"""
# TensorFlow cannot save the variables of Keras 3 asynchronously.
PLAIN_USER_CODE = """
import tensorflow as tf

object_1 = tf.Module()
object_1.w = tf.Variable(tf.fill([1000, 1000], float(seed)))
object_1.get_weights = list
optimizer = tf.keras.optimizers.SGD()

def evaluate():
    return abs(float(object_1.w[0, 0]) - 7)

def train_step():
    object_1.w.assign_add(tf.ones_like(object_1.w))
    optimizer.iterations.assign_add(1)
"""
EPOCHS, STEPS = 6, 3


def train(folder, keys, max_to_keep, asynchronous=False, save_first=False):
    user = {"seed": 0}
    exec(PLAIN_USER_CODE if asynchronous else USER_CODE, user)
    checkpoint = tf.train.Checkpoint(**{key: user[key] for key in keys})
    manager = tf.train.CheckpointManager(checkpoint, str(folder / "ckpt"), max_to_keep)
    options, losses = tf.train.CheckpointOptions(enable_async=asynchronous), []
    with Recorder(folder / "run") as recorder:
        recorder.watch(user["optimizer"], manager)
        for epoch in range(1, EPOCHS + 1):
            for _ in range(STEPS):
                user["train_step"]()
                recorder.step()
            losses.append(user["evaluate"]())
            if save_first:
                manager.save(options=options)
            recorder.log_metrics({"val_loss": losses[-1]}, epoch=epoch)
            if not save_first:
                manager.save(options=options)
    assert "save" not in vars(manager)
    assert np.argmin(losses) < EPOCHS - 1, "the model should overfit"
    return losses, user["object_1"].get_weights()


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    both = ("object_1", "optimizer")
    setups = {
        "founding": (["object_1"], 1),
        "asynchronous": (["object_1"], 1, True),
        "save_first": (both, 1, False, True),
        "all": (both, None),
    }
    before, cases, trained = "seed = 9" + USER_CODE, {}, {}
    for name, setup in setups.items():
        folder = tmp_path_factory.mktemp(name)
        trained[name] = folder, *train(folder, *setup)
        user_code = "seed = 9" + PLAIN_USER_CODE if name == "asynchronous" else before
        cases[name] = user_code, tb_lr("snippet", folder / "run"), "result = evaluate()"

    def snippet(kind):
        return tb_lr("snippet", trained["all"][0] / "run", "--epoch", 4, "--kind", kind)

    rest = f"""
    for _ in range({STEPS} * ({EPOCHS} - initial_epoch)):
        train_step()
    result = object_1.get_weights()
    """
    cases["resume"] = before, snippet("resume"), rest
    cases["average"] = before, snippet("average"), "result = object_1.get_weights()"
    for epoch in (3, 4, 5):
        code = tb_lr("snippet", trained["all"][0] / "run", "--epoch", epoch)
        cases[f"epoch {epoch}"] = before, code, "result = [evaluate(), object_1.get_weights()]"
    other = "object_1 = keras.Sequential([keras.Input((8,)), keras.layers.BatchNormalization()])"
    guarded = (
        f"try:\n    exec({cases['founding'][1]!r})\nexcept AssertionError:\n    result = 'refused'"
    )
    cases["mismatch"] = before + other, guarded, ""
    return trained, cases, run_snippets(cases)


@pytest.mark.parametrize("name", ["founding", "asynchronous", "save_first"])
def test_the_best_epoch_restores_although_rotation_has_deleted_it(name, trials):
    (folder, losses, _), results = trials[0][name], trials[2]
    assert results[name] == pytest.approx(min(losses), rel=1e-6)
    present = [c.epoch for c in only_run(folder / "run").checkpoints if c.status == "present"]
    assert present == [np.argmin(losses) + 1, EPOCHS]


def test_the_snippet_names_the_real_keys_and_refuses_another_model(trials):
    _, cases, results = trials
    assert cases["founding"][1].startswith("# Needs: object_1\n")
    assert "tf.train.Checkpoint(object_1=object_1)" in cases["founding"][1]
    assert results["mismatch"] == "refused"


def test_a_checkpoint_without_the_optimizer_claims_no_resume(trials):
    logs = trials[0]["asynchronous"][0] / "run"
    assert "lacks the optimizer's state" in tb_lr("snippet", logs, "--kind", "resume", status=1)


def test_an_epoch_that_was_rotated_away_says_so_and_names_the_nearest(trials):
    message = tb_lr("snippet", trials[0]["founding"][0] / "run", "--epoch", 5, status=1)
    assert "deleted by the CheckpointManager (max_to_keep=1)" in message
    assert "The nearest that can be restored is epoch 6" in message


def test_the_best_is_kept_by_a_hard_link(trials):
    best = only_run(trials[0]["all"][0] / "run").best().checkpoint
    assert os.stat(best.path + ".data-00000-of-00001").st_nlink == 2


def test_any_epoch_restores_and_resumes_and_averages(trials):
    (_, losses, final), results = trials[0]["all"], trials[2]
    epochs = [results[f"epoch {epoch}"] for epoch in (3, 4, 5)]
    assert [loss for loss, _ in epochs] == pytest.approx(losses[2:5], rel=1e-6)
    for index, weights in enumerate(final):
        np.testing.assert_array_equal(np.float32(results["resume"][index]), weights)
        mean = np.mean([restored[index] for _, restored in epochs], axis=0)
        np.testing.assert_allclose(results["average"][index], mean, atol=1e-6)


class Ledger:
    """Update k's loss is weight k, which starts at 0: under SGD it ends as minus the rate."""

    def __init__(self, rate, compiled=False, **options):
        self.weights = tf.Variable(tf.zeros(32))
        self.optimizer = tf.keras.optimizers.SGD(rate, **options)
        self.optimizer.build([self.weights])
        self.count = 0
        self._apply = tf.function(self._update) if compiled else self._update

    def _update(self, index):
        self.optimizer.apply([tf.one_hot(index, 32)], [self.weights])

    def update(self):
        self._apply(tf.constant(self.count))
        self.count += 1

    def applied(self):
        return (-self.weights.numpy()[: self.count]).tolist()


def decay():
    return tf.keras.optimizers.schedules.InverseTimeDecay(1.0, 1, 1.0)


@pytest.mark.parametrize("compiled", [False, True])
def test_two_optimizers_in_one_loop(compiled, tmp_path):
    critic, generator = (
        Ledger(decay(), compiled, name="critic"),
        Ledger(1.0, compiled, name="generator"),
    )
    with Recorder(tmp_path) as recorder:
        recorder.watch(critic.optimizer, generator.optimizer)
        for step in range(1, 7):
            critic.update()
            if step % 3 == 0:
                generator.optimizer.learning_rate = step / 8
                generator.update()
            recorder.step()
    rates = only_run(tmp_path).learning_rates
    assert rates["critic"].values.tolist() == critic.applied()
    assert rates["generator"].values.tolist() == generator.applied()
    assert rates["generator"].steps.tolist() == [3, 6]


def test_a_restore_after_watch_and_a_rollback_each_begin_at_their_step(tmp_path):
    def loop(ledger, recorder, updates):
        for _ in range(updates):
            ledger.update()
            recorder.step()

    first = Ledger(decay())
    with Recorder(tmp_path / "run") as recorder:
        recorder.watch(first.optimizer)
        loop(first, recorder, 4)
        prefix = tf.train.Checkpoint(optimizer=first.optimizer).save(tmp_path / "ckpt")
        recorder.log_checkpoint(prefix)
        loop(first, recorder, 2)

    second = Ledger(decay(), compiled=True)
    with Recorder(tmp_path / "run") as recorder:
        recorder.watch(second.optimizer)
        for updates in (5, 3):
            tf.train.Checkpoint(optimizer=second.optimizer).restore(prefix)
            loop(second, recorder, updates)

    run = only_run(tmp_path / "run")
    assert run.learning_rates["default"].steps.tolist() == list(range(1, 8))
    assert (
        run.learning_rates["default"].values.tolist() == first.applied()[:4] + second.applied()[5:]
    )
    assert [(s.start, s.end) for s in run._data.segments if s.abandoned] == [(4, 6), (4, 9)]
    with pytest.raises(LookupError, match="holds no model"):
        run.checkpoints[0].snippet()
