"""Trainings that only the frameworks' own loggers and savers saw. Their history is the oracle."""

import numpy as np
import pytest

from tb_lr_plugin import load
from tests.read.logs import Log

# Training pulls one weight from 0 to 2, and validation is best on the way, at 1.
X = np.ones((8, 1), np.float32)
STEPS, EPOCHS = 4, 6


def check(root, history, rates=None):
    """Returns the best, having compared it with the validation loss of each epoch."""
    (run,) = load(root).runs.values()
    best, epoch = run.best(), int(np.argmin(history)) + 1
    assert 1 < epoch < len(history)
    assert run.metrics[best.metric].values.tolist() == pytest.approx(history)
    assert (best.epoch, best.step, best.checkpoint.status) == (epoch, epoch * STEPS, "inferred")
    (logged,) = run.learning_rates.values()
    if rates:
        assert logged.steps.tolist() == list(range(1, len(rates) + 1))
        assert logged.values.tolist() == pytest.approx(rates)
    return best


def check_table(root, best, history):
    """The writer's table showed no run of its own. Without the event files it gives the same."""
    for path in list(root.rglob("*tfevents*")):
        path.unlink()
    (run,) = load(root).runs.values()
    found = run.best()
    assert run.metrics[found.metric].values.tolist() == pytest.approx(history)
    assert (found.epoch, found.checkpoint.path) == (best.epoch, best.checkpoint.path)
    return found


def restored(best, **scope):
    exec(best.checkpoint.snippet("restore"), scope)
    return scope["model"]


def test_keras_with_a_resume(tmp_path):
    import keras

    def fit(model, first, last):
        callbacks = [
            keras.callbacks.TensorBoard(tmp_path / "logs" / "fit" / "one", update_freq="batch"),
            keras.callbacks.ModelCheckpoint(tmp_path / "checkpoints" / "{epoch:02}.keras"),
            keras.callbacks.CSVLogger(tmp_path / "logs" / "training.log", append=True),
        ]
        options = {"validation_data": (X, X), "callbacks": callbacks, "verbose": 0}
        history = model.fit(X, 2 * X, 2, initial_epoch=first, epochs=last, **options)
        return history.history["val_loss"]

    (tmp_path / "logs").mkdir()
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((1,)), layer])
    model.compile(keras.optimizers.SGD(0.025), "mse")
    history = fit(model, 0, 4) + fit(model, 4, EPOCHS)
    best = check(tmp_path / "logs", history)
    assert restored(best).evaluate(X, X, verbose=0) == pytest.approx(best.value)
    check_table(tmp_path / "logs", best, history)


def linear():
    import torch

    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    return model


def validation_loss(model):
    (weight,) = model.parameters()
    return (weight.item() - 1) ** 2


def test_a_loop_with_summarywriter_and_add_scalars(tmp_path):
    import torch
    from torch.utils.tensorboard import SummaryWriter

    model, history, rates = linear(), [], []
    optimizer = torch.optim.SGD(model.parameters(), 0.03)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.98)
    (tmp_path / "models").mkdir()
    with SummaryWriter(tmp_path / "runs" / "one") as writer:
        for epoch in range(EPOCHS):
            for _ in range(STEPS):
                optimizer.zero_grad()
                ((model.weight - 2) ** 2).sum().backward()
                optimizer.step()
                writer.add_scalar("Learning Rate", scheduler.get_last_lr()[0], len(rates))
                rates.append(scheduler.get_last_lr()[0])
                scheduler.step()
            history.append(validation_loss(model))
            writer.add_scalars("Loss", {"train": 0.0, "val": history[-1]}, epoch)
            writer.add_scalar("norm", model.weight.item(), epoch, new_style=True)
            writer.add_histogram("weights", model.weight, epoch)
            torch.save(model.state_dict(), tmp_path / "models" / f"net_{epoch}.pt")
    best = check(tmp_path / "runs", history, rates)
    assert validation_loss(restored(best, model=linear())) == pytest.approx(best.value)


def test_lightning(tmp_path):
    import lightning
    import torch
    from lightning.pytorch import callbacks, loggers

    history, rates = [], []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = linear()

        def training_step(self, batch):
            rates.append(self.optimizers().param_groups[0]["lr"])
            return ((self.layer(batch) - 2) ** 2).mean()

        def validation_step(self, batch):
            history.append(validation_loss(self))
            self.log("val_loss", history[-1], on_step=True, on_epoch=True)

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.03)
            scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.98)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    lightning.Trainer(
        default_root_dir=tmp_path,
        logger=[
            loggers.TensorBoardLogger(tmp_path, version=0),
            loggers.CSVLogger(tmp_path, version=0),
        ],
        accelerator="cpu",
        max_epochs=EPOCHS,
        log_every_n_steps=1,
        num_sanity_val_steps=0,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[
            callbacks.LearningRateMonitor(log_momentum=True, log_weight_decay=True),
            callbacks.ModelCheckpoint(monitor="val_loss_epoch", save_last=True),
        ],
    ).fit(Module(), torch.utils.data.DataLoader(X, 2), torch.utils.data.DataLoader(X, 8))
    best = check(tmp_path, history, rates)
    assert validation_loss(restored(best, model=Module())) == pytest.approx(best.value)
    assert check_table(tmp_path, best, history).step == best.step


def test_hugging_face_with_an_evaluation_of_the_best_model_at_the_end(tmp_path):
    import torch
    import transformers

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = linear()

        def forward(self, x, labels):
            return {"loss": ((self.layer(x) - labels) ** 2).mean()}

    arguments = transformers.TrainingArguments(
        tmp_path,
        per_device_train_batch_size=2,
        num_train_epochs=EPOCHS,
        optim="sgd",
        learning_rate=0.04,
        max_grad_norm=0,
        logging_steps=1,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=2,
        load_best_model_at_end=True,
        report_to="tensorboard",
        use_cpu=True,
        disable_tqdm=True,
    )
    training, validation = ([{"x": x, "labels": scale * x} for x in X] for scale in (2, 1))
    trainer = transformers.Trainer(Model(), arguments, None, training, validation)
    trainer.train()
    logged = trainer.state.log_history
    history = [row["eval_loss"] for row in logged if "eval_loss" in row]
    check(tmp_path, history, [row["learning_rate"] for row in logged if "learning_rate" in row])

    history.append(trainer.evaluate()["eval_loss"])
    best = check(tmp_path, history)
    assert best.checkpoint.path == trainer.state.best_model_checkpoint
    assert load(tmp_path).runs[best.run].checkpoints[-1].metrics["eval/loss"] == history[-2]
    assert validation_loss(restored(best, model=Model())) == pytest.approx(best.value)

    # With a second training in the same output folder, each checkpoint says whose it is.
    other = Log(tmp_path / "runs" / "other")
    for epoch in range(1, EPOCHS + 1):
        other.add(epoch * STEPS, {"eval/loss": 9.0, "eval/runtime": 1.0, "train/epoch": epoch})
    runs = load(tmp_path).runs
    assert runs[best.run].best().checkpoint.path == best.checkpoint.path
    assert runs["runs/other"].checkpoints == []
    assert check_table(tmp_path, best, history[:-1]).step == best.step


def test_a_name_based_tensorflow_checkpoint_as_an_estimator_saves(tmp_path):
    import tensorflow as tf

    log = Log(tmp_path).add(1, {"global_step/sec": 1.0})
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        weight = tf.compat.v1.get_variable("weight", ())
        saver = tf.compat.v1.train.Saver()
        for step in (100, 200, 300):
            session.run(weight.assign(step / 200))
            saver.save(session, str(tmp_path / "model.ckpt"), step)
            log.add(step, {"loss": (step / 200 - 1) ** 2}, "eval")
    scope = {}
    exec(load(tmp_path).best().checkpoint.snippet("restore"), scope)
    assert scope["weights"] == {"weight": 1.0}


def test_a_safetensors_file(tmp_path):
    import safetensors.torch

    model, log = linear(), Log(tmp_path)
    for epoch in (1, 2, 3):
        model.weight.data += 0.5
        log.add(epoch, {"val_loss": validation_loss(model)})
        safetensors.torch.save_model(model, str(tmp_path / f"epoch_{epoch}.safetensors"))
    assert validation_loss(restored(load(tmp_path).best(), model=linear())) == 0
