"""A custom TensorFlow loop whose manager keeps one checkpoint. The best epoch survives anyway."""

import argparse
from collections.abc import Callable
from pathlib import Path

import digits
import keras
import tensorflow as tf

from tb_lr_plugin import Recorder

PATIENCE = 6


def adam() -> keras.Optimizer:
    return keras.optimizers.Adam(keras.optimizers.schedules.ExponentialDecay(3e-3, 100, 0.7))


def train(run: Path, on_epoch: Callable[[float], object] = print) -> None:
    model = digits.network()
    optimizer = adam()
    checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer)
    manager = tf.train.CheckpointManager(checkpoint, run / "checkpoints", max_to_keep=1)
    batches = tf.data.Dataset.from_tensor_slices((digits.x, digits.y)).batch(digits.BATCH_SIZE)
    loss = keras.losses.SparseCategoricalCrossentropy()

    @tf.function
    def train_step(images: tf.Tensor, labels: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            value = loss(labels, model(images, training=True))
        optimizer.apply(tape.gradient(value, model.trainable_variables), model.trainable_variables)

    losses: list[float] = []
    with Recorder(run, verbose=False) as recorder:
        recorder.watch(optimizer, manager)
        for epoch in range(1, digits.EPOCHS + 1):
            for batch in batches:
                train_step(*batch)
                recorder.step()
            images, labels = digits.validation_data
            losses.append(float(loss(labels, model(images))))
            recorder.log_metrics({"val_loss": losses[-1]}, epoch=epoch)
            manager.save()
            on_epoch(losses[-1])
            if min(losses) not in losses[-PATIENCE:]:
                break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", type=Path, default=Path("runs/tensorflow_loop"))
    train(parser.parse_args().log_dir)
