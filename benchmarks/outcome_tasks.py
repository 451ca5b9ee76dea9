"""Tiny real trainings for the benchmark of a run's outcome, many of them killed by their rate.

Each task's data is cut in three. The losses of the first two parts are logged. The third gives the
score that decides whether a training is dead, and is never logged.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from sklearn import datasets
from sklearn.metrics import balanced_accuracy_score, r2_score
from torch import nn
from torch.nn import functional

from benchmarks.range_tasks import clusters, digits, friedman, moons, standard, tumours

EPOCHS, BATCHES, BATCH_SIZE, HELD_OUT = 12, 12, 48, 400
STEPS = EPOCHS * BATCHES
OPTIMIZERS = {
    "SGD": (lambda weights, rate: torch.optim.SGD(weights, rate, 0.9), 3e-3),
    "Adam": (torch.optim.Adam, 1e-3),
    "RMSprop": (torch.optim.RMSprop, 3e-4),
}
#: Each optimizer's first rate is multiplied by these.
GRID = 1, 5, 25, 100, 400, 2000
#: Changes half way through that raise the loss on purpose.
RECIPES = "new term", "annealed term", "pruning", "harder inputs", "second warm-up"


@dataclass(frozen=True)
class Task:
    """Data, a model and a loss."""

    data: Callable[[], tuple[np.ndarray, np.ndarray]]
    model: Callable[[], nn.Module]
    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Training:
    """What one training logged, and the score that it did not log."""

    rates: list[float]
    batch_losses: list[float]
    val_losses: list[float]
    #: At the end, on the third part of the data: 0 is chance and 1 is perfect.
    skill: float


def dense(*widths, activation=nn.ReLU, norm=None):
    def model():
        layers = []
        for narrow, wide in itertools.pairwise(widths[:-1]):
            layers += [nn.Linear(narrow, wide), *([norm(wide)] if norm else []), activation()]
        return nn.Sequential(*layers, nn.Linear(*widths[-2:]))

    return model


def convolutional():
    return nn.Sequential(
        *(nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 8, 3, 2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(72, 32), nn.ReLU(), nn.Linear(32, 10)),
    )


class Attention(nn.Module):
    """Reads a digit as four tokens."""

    def __init__(self):
        super().__init__()
        self.places = nn.Parameter(torch.randn(4, 16) / 3)
        self.layer = nn.TransformerEncoderLayer(16, 1, 32, 0.0, batch_first=True)
        self.head = nn.Linear(16, 10)

    def forward(self, x):
        return self.head(self.layer(x.view(-1, 4, 16) + self.places).mean(1))


def images():
    return digits()[0], digits()[0]


def offset():
    x, y = datasets.make_friedman2(2000, noise=20, random_state=0)
    return standard(x), (y[:, None] / 200).astype("float32")


def waves():
    x = np.random.default_rng(0).uniform(-1.5, 1.5, (2000, 3)).astype("float32")
    return x, np.sin(2 * x[:, :1]) + x[:, 1:2] * x[:, 2:] + 1


def skewed():
    x, y = datasets.make_classification(
        3000, 12, n_informative=6, n_classes=3, weights=[0.6, 0.3], class_sep=2, random_state=1
    )
    return standard(x), y


def two_classes(loss):
    return lambda output, y: loss(output[:, 1] - output[:, 0], y.float())


def hinge(margin, y):
    return functional.relu(1 - margin * (2 * y - 1)).mean()


def smoothed(output, y):
    return functional.cross_entropy(output, y, label_smoothing=0.1)


_BINARY = two_classes(functional.binary_cross_entropy_with_logits)
#: The thresholds in `_analysis/outcome` were chosen on these.
TUNING = {
    "digits": Task(digits, dense(64, 32, 32, 10), functional.cross_entropy),
    "tumours": Task(tumours, dense(30, 16, 16, 2), _BINARY),
    "friedman": Task(friedman, dense(10, 32, 32, 1), functional.mse_loss),
    "offset": Task(offset, dense(4, 32, 32, 1), functional.smooth_l1_loss),
    "autoencoder": Task(images, dense(64, 32, 16, 64), functional.mse_loss),
    "tanh": Task(clusters, dense(32, 48, 48, 6, activation=nn.Tanh), functional.cross_entropy),
}
REPORTING = {
    "convolutional": Task(digits, convolutional, functional.cross_entropy),
    "attention": Task(digits, Attention, smoothed),
    "moons": Task(moons, dense(2, 32, 32, 2), two_classes(hinge)),
    "waves": Task(waves, dense(3, 48, 48, 1, activation=nn.GELU), functional.l1_loss),
    "skewed": Task(skewed, dense(12, 24, 24, 3), functional.cross_entropy),
    "normalised": Task(friedman, dense(10, 32, 32, 1, norm=nn.LayerNorm), functional.mse_loss),
}


def share_of_peak(step: int, schedule: str) -> float:
    if schedule == "constant":
        return 1.0
    length = STEPS // 2 if schedule == "second warm-up" else STEPS
    done, warmup = step % length, length // 6
    decayed = (1 + math.cos(math.pi * (done - warmup) / (length - warmup))) / 2
    return (done + 1) / warmup if done < warmup else decayed


def train(task: Task, data, kind: str, peak: float, schedule: str, recipe: str = "") -> Training:
    torch.manual_seed(round(peak * 1e4) + len(schedule))
    (x, y), validation, test = data
    model = task.model()
    optimizer = OPTIMIZERS[kind][0](model.parameters(), peak)
    rates, batch_losses, val_losses, masks = [], [], [], []

    def loss_of(x, y, step, training=False):
        late = min(max(2 * step / STEPS - 1, 0) * 2, 1)
        if recipe == "harder inputs" and training and late:
            x = x + 0.6 * x.std() * torch.randn_like(x)
        loss = task.loss(model(x), y)
        weight = {"new term": math.ceil(late), "annealed term": late}.get(recipe, 0)
        if weight:
            penalty = sum(w.abs().sum() for w in model.parameters())
            size = sum(w.numel() for w in model.parameters())
            loss = loss + weight * 2 * batch_losses[0] * penalty / size
        return loss

    for step in range(STEPS):
        if recipe == "pruning" and step == STEPS // 2:
            masks = [(w, w.abs() > w.abs().quantile(0.8)) for w in model.parameters() if w.ndim > 1]
        for weights, mask in masks:
            weights.data *= mask
        rates.append(peak * share_of_peak(step, recipe if "warm" in recipe else schedule))
        optimizer.param_groups[0]["lr"] = rates[-1]
        rows = torch.randint(len(x), (BATCH_SIZE,))
        optimizer.zero_grad()
        loss = loss_of(x[rows], y[rows], step, training=True)
        loss.backward()
        optimizer.step()
        batch_losses.append(loss.item())
        if (step + 1) % BATCHES == 0:
            with torch.no_grad():
                val_losses.append(loss_of(*validation, step).item())
    with torch.no_grad():
        return Training(rates, batch_losses, val_losses, _skill(model(test[0]), test[1]))


def sweeps(task: Task) -> Iterator[tuple[str, dict[str, Training]]]:
    """Each sweep's name and its trainings. Every recipe is a sweep of one run, at a good rate."""
    x, y = map(torch.as_tensor, task.data())
    order, size = torch.as_tensor(np.random.default_rng(0).permutation(len(x))), len(x) // 5
    size = min(size, HELD_OUT)
    data = [(x[rows], y[rows]) for rows in order.split([len(x) - 2 * size, size, size])]
    for kind, (_, first) in OPTIMIZERS.items():
        for schedule in ("cosine", "constant"):
            runs = {f"{first * n:g}": train(task, data, kind, first * n, schedule) for n in GRID}
            yield f"{kind}, {schedule}", runs
        good = float(max(runs, key=lambda rate: runs[rate].skill))
        for recipe in RECIPES:
            yield f"{kind}, {recipe}", {recipe: train(task, data, kind, good, "constant", recipe)}


def _skill(output: torch.Tensor, y: torch.Tensor) -> float:
    if not output.isfinite().all():
        return 0.0
    if y.is_floating_point():
        return max(r2_score(y, output.double(), multioutput="variance_weighted"), 0.0)
    return max(balanced_accuracy_score(y, output.argmax(1), adjusted=True), 0.0)
