"""Trains a real sweep: two schedules, six peak rates and three seeds. The highest rate is fatal.

The model is a small network in NumPy that tells six overlapping classes apart.
"""

from __future__ import annotations

import itertools
import math
from pathlib import Path

import numpy as np

from tb_lr_plugin import Recorder
from tests.browser.logs import save

SCHEDULES, RATES, SEEDS = ("cosine", "constant"), (0.01, 0.03, 0.1, 0.3, 1.0, 30.0), (0, 1, 2)
FATAL = RATES[-1]
EPOCHS, STEPS_PER_EPOCH, BATCH, WARMUP = 12, 25, 16, 40
FEATURES, HIDDEN, CLASSES = 10, 32, 6


def name_of(schedule: str, rate: float, seed: int) -> str:
    return f"{schedule}_lr{rate:g}_seed{seed}"


def rate_at(step: int, schedule: str, peak: float) -> float:
    if step <= WARMUP:
        return peak * (step / WARMUP) ** 2
    done = (step - WARMUP) / (EPOCHS * STEPS_PER_EPOCH - WARMUP)
    return peak if schedule == "constant" else peak * (0.51 + 0.49 * math.cos(math.pi * done))


def examples(count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    centres = np.random.default_rng(0).normal(size=(CLASSES, FEATURES))
    labels = random.integers(CLASSES, size=count)
    return centres[labels] + 0.9 * random.normal(size=(count, FEATURES)), labels


class Network:
    def __init__(self, random: np.random.Generator) -> None:
        self.first = random.normal(size=(FEATURES, HIDDEN)) * 0.1
        self.second = random.normal(size=(HIDDEN, CLASSES)) * 0.1

    def run(self, inputs: np.ndarray, labels: np.ndarray, rate: float = 0.0) -> tuple[float, float]:
        """Returns the loss and the accuracy, and takes a step of SGD with this rate."""
        hidden = np.maximum(inputs @ self.first, 0)
        logits = hidden @ self.second
        logits -= logits.max(1, keepdims=True)
        logs = logits - np.log(np.exp(logits).sum(1, keepdims=True))
        errors = (np.exp(logs) - np.eye(CLASSES)[labels]) / len(labels)
        self.first -= rate * inputs.T @ (errors @ self.second.T * (hidden > 0))
        self.second -= rate * hidden.T @ errors
        loss = -logs[np.arange(len(labels)), labels].mean()
        return float(loss), float((logs.argmax(1) == labels).mean())


def train(folder: Path, schedule: str, peak: float, seed: int) -> None:
    random = np.random.default_rng(seed)
    network, held_out = Network(random), examples(2000, np.random.default_rng(99))
    with Recorder(folder, keep_best=0, hparams={"schedule": schedule, "seed": seed}) as recorder:
        for step in range(1, EPOCHS * STEPS_PER_EPOCH + 1):
            rate = rate_at(step, schedule, peak)
            loss, _ = network.run(*examples(BATCH, random), rate)
            recorder.step(lr=rate)
            recorder.log_metrics({"batch_loss": loss})
            if step % STEPS_PER_EPOCH == 0:
                epoch, (loss, accuracy) = step // STEPS_PER_EPOCH, network.run(*held_out)
                recorder.log_metrics({"val_loss": loss, "val_accuracy": accuracy}, epoch=epoch)
                recorder.log_checkpoint(save(folder, epoch))


def write_sweep(root: Path) -> None:
    with np.errstate(all="ignore"):
        for setting in itertools.product(SCHEDULES, RATES, SEEDS):
            train(root / name_of(*setting), *setting)
