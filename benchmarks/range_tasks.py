"""Small training tasks for the range test's benchmark, on bundled or generated data."""

import ast
import functools
import itertools
import os
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sklearn import datasets
from torch import nn
from torch.nn import functional

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"
VALIDATIONS = 4


def standard(values):
    return ((values - values.mean(0)) / (values.std(0) + 1e-6)).astype("float32")


def digits():
    x, y = datasets.load_digits(return_X_y=True)
    return (x / 16).astype("float32"), y


def digits_twice():
    return digits()[0], digits()[0]


def tumours():
    x, y = datasets.load_breast_cancer(return_X_y=True)
    return standard(x), y


def friedman():
    x, y = datasets.make_friedman1(4000, noise=1.0, random_state=0)
    return standard(x), standard(y)[:, None]


def unscaled():
    x, y = datasets.make_regression(4000, 30, n_informative=20, noise=30, random_state=0)
    return x.astype("float32"), y.astype("float32")[:, None]


def clusters():
    x, y = datasets.make_classification(
        6000, 32, n_informative=12, n_classes=6, class_sep=1.5, random_state=0
    )
    return standard(x), y


def moons():
    x, y = datasets.make_moons(4000, noise=0.25, random_state=0)
    return standard(x), y


def waves():
    """The noise is small, so a good model's negative log-likelihood is below zero."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (4000, 2))
    y = 0.3 * np.sin(2 * x[:, :1]) + 0.03 * (1 + np.abs(x[:, 1:])) * rng.normal(size=(4000, 1))
    return x.astype("float32"), y.astype("float32")


def commonest():
    """Eight symbols, and the one that most of them are."""
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=4000)
    return np.where(rng.random((4000, 8)) < 0.35, y[:, None], rng.integers(10, size=(4000, 8))), y


def blanks():
    """Digits of which a third of the pixels are missing."""
    x, y = digits()
    return x * (np.random.default_rng(0).random(x.shape) > 1 / 3), y


def shells():
    x, y = datasets.make_gaussian_quantiles(n_samples=5000, n_features=6, random_state=0)
    return standard(x), y


def topics():
    x, y = datasets.make_multilabel_classification(4000, 50, n_classes=8, random_state=0)
    return standard(x), y.astype("float32")


def impedance():
    x, y = datasets.make_friedman3(4000, noise=0.1, random_state=0)
    return standard(x), standard(y)[:, None]


def roll():
    """A point on a rolled sheet, and how far along the sheet it lies."""
    x, y = datasets.make_swiss_roll(4000, noise=1.0, random_state=0)
    return standard(x), y.astype("float32")[:, None]


def letters():
    """Eight letters of Python's `argparse.py`, each as one of ten classes, and the next."""
    text = b" ".join(Path(sysconfig.get_path("stdlib"), "argparse.py").read_bytes().split())
    codes = np.frombuffer(text[:20_000], "uint8").astype("int64") % 10
    windows = np.lib.stride_tricks.sliding_window_view(codes, 9)
    return windows[:, :8], windows[:, 8]


@functools.cache
def docstrings():
    """Lines from the docstrings of four packages of the standard library, and their package."""
    from transformers import AutoTokenizer

    lines, labels = [], []
    for label, package in enumerate(("asyncio", "email", "logging", "unittest")):
        files = sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py"))
        nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
        texts = (ast.get_docstring(n) or "" for n in nodes if isinstance(n, ast.FunctionDef))
        own = [line for text in texts for line in text.splitlines() if len(line.split()) > 8]
        lines += own[:250]
        labels += [label] * len(own[:250])
    tokenize = AutoTokenizer.from_pretrained(PRETRAINED)
    ids = tokenize(lines, max_length=12, truncation=True, padding="max_length")["input_ids"]
    return np.array(ids), np.array(labels)


def mlp(*widths, between=lambda width: [nn.ReLU()]):
    layers = []
    for inputs, outputs in itertools.pairwise(widths[:-1]):
        layers += [nn.Linear(inputs, outputs), *between(outputs)]
    return nn.Sequential(*layers, nn.Linear(*widths[-2:]))


def convolutions():
    return nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)),
        nn.Conv2d(1, 8, 3),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64, 10),
    )


class Sequences(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.embed, self.body, self.head = nn.Embedding(10, 16), body, nn.Linear(16, 10)

    def forward(self, x):
        states = self.body(self.embed(x))
        return self.head(states[0][:, -1] if isinstance(states, tuple) else states.mean(1))


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(nn.LayerNorm(width), *mlp(width, 2 * width, width))

    def forward(self, x):
        return x + self.body(x)


class Pretrained(nn.Module):
    def __init__(self):
        from transformers import AutoModel

        super().__init__()
        self.body = AutoModel.from_pretrained(PRETRAINED, add_pooling_layer=False).train()
        self.body.embeddings.requires_grad_(False)
        self.head = nn.Linear(384, 4)

    def forward(self, ids):
        return self.head(self.body(ids, attention_mask=ids != 0).last_hidden_state.mean(1))


def likelihood(output, y):
    mean, log_scale = output[:, :1], output[:, 1:]
    return (log_scale + 0.5 * ((y - mean) * torch.exp(-log_scale)) ** 2).mean()


@dataclass(frozen=True)
class Task:
    """A torch model with its data. It trains at a constant rate, for `steps` updates."""

    name: str
    data: Callable
    model: Callable
    loss: Callable | str = functional.cross_entropy
    optimizers: tuple[str, ...] = ("momentum", "adam")
    steps: int = 400
    batch: int = 32
    #: The grid's first and last rate, as powers of ten.
    grid: tuple[float, float] = (-4, 1)
    #: How many seeds a rate's loss is the mean of, and how many range tests are made.
    seeds: int = 2
    trials: int = 3

    @functools.cached_property
    def split(self):
        x, y = self.data()
        order = np.random.default_rng(0).permutation(len(x))
        held, kept = np.split(order, [len(x) // 5])
        return (x[kept], y[kept]), (x[held], y[held])

    def batches(self, seed):
        x, y = self.split[0]
        rng = np.random.default_rng(seed)
        passes = [rng.permutation(len(x)) for _ in range(self.steps * self.batch // len(x) + 1)]
        rows = np.concatenate(passes)[: self.steps * self.batch].reshape(self.steps, -1)
        return [(x[row], y[row]) for row in rows]

    def start(self, optimizer, seed, rate=1e-3):
        """A new model, its optimizer, and the loss of a batch."""
        torch.manual_seed(seed)
        model = self.model()
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        if optimizer == "adam":
            made = torch.optim.Adam(weights, rate, fused=True)
        else:
            made = torch.optim.SGD(weights, rate, momentum=0.9 * (optimizer == "momentum"))

        def loss(batch):
            return self.loss(model(torch.as_tensor(batch[0])), torch.as_tensor(batch[1]))

        return model, made, loss

    def train(self, optimizer, seed, rate):
        """The lowest of the run's validation losses."""
        model, made, loss = self.start(optimizer, seed, rate)
        lowest = np.inf
        for step, batch in enumerate(self.batches(seed), 1):
            made.zero_grad()
            value = loss(batch)
            if not value.isfinite():
                break
            value.backward()
            made.step()
            if step % (self.steps // VALIDATIONS) == 0:
                with torch.no_grad():
                    model.eval()
                    lowest = np.fmin(lowest, float(loss(self.split[1])))
                    model.train()
        return float(lowest)


class KerasTask(Task):
    """The same, with a Keras model. `model` gets `keras.layers`, and gives a list of them."""

    @functools.cache  # noqa: B019  Compiling takes longer than training, so a model is reused.
    def compiled(self, optimizer, seed):
        os.environ.setdefault("KERAS_BACKEND", "jax")
        import keras

        keras.utils.set_random_seed(seed)
        x = self.split[0][0]
        model = keras.Sequential([keras.Input(x.shape[1:]), *self.model(keras.layers)])
        if optimizer == "adam":
            made = keras.optimizers.Adam()
        else:
            made = keras.optimizers.SGD(momentum=0.9 * (optimizer == "momentum"))
        logits = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(made, self.loss if isinstance(self.loss, str) else logits)
        made.build(model.trainable_variables)
        return model, [(v, v.numpy()) for v in model.variables + made.variables]

    def start(self, optimizer, seed, rate=1e-3):
        model, values = self.compiled(optimizer, seed)
        for variable, value in values:
            variable.assign(value)
        model.optimizer.learning_rate = rate
        return model

    def train(self, optimizer, seed, rate):
        model, lowest = self.start(optimizer, seed, rate), np.inf
        parts = (
            np.split(np.concatenate(column), VALIDATIONS)
            for column in zip(*self.batches(seed), strict=True)
        )
        for x, y in zip(*parts, strict=True):
            model.fit(x, y, batch_size=self.batch, shuffle=False, verbose=0)
            lowest = np.fmin(lowest, model.test_on_batch(*self.split[1]))
        return float(lowest)


def normalized(width):
    return [nn.BatchNorm1d(width), nn.ReLU()]


def normalized_convolutions():
    layers = list(convolutions())
    return nn.Sequential(
        *layers[:2], nn.BatchNorm2d(8), *layers[2:4], nn.BatchNorm2d(16), *layers[4:]
    )


PLAIN, ALL = ("sgd", "adam"), ("sgd", "momentum", "adam")

#: The rule was chosen on these.
CHOSEN_ON = (
    Task("digits, MLP", digits, lambda: mlp(64, 64, 10), optimizers=PLAIN),
    Task("Friedman, MLP", friedman, lambda: mlp(10, 64, 64, 1), functional.mse_loss, ALL),
    Task(
        "clusters, batch norm",
        clusters,
        lambda: mlp(32, 64, 64, 6, between=normalized),
        optimizers=ALL,
    ),
    Task("tumours, linear", tumours, lambda: mlp(30, 2), optimizers=PLAIN),
    Task(
        "symbols, RNN",
        commonest,
        lambda: Sequences(nn.RNN(16, 16, batch_first=True)),
        optimizers=ALL,
    ),
    Task("digits, CNN", digits, convolutions),
    Task(
        "digits, autoencoder",
        digits_twice,
        lambda: mlp(64, 48, 12, 48, 64),
        functional.mse_loss,
        grid=(-3.5, 1.5),
    ),
    Task(
        "symbols, transformer",
        commonest,
        lambda: Sequences(nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)),
        optimizers=PLAIN,
        steps=200,
    ),
    Task("waves, negative loss", waves, lambda: mlp(2, 32, 32, 2), likelihood, PLAIN),
    Task("unscaled targets", unscaled, lambda: mlp(30, 32, 1), functional.mse_loss, grid=(-6, 0)),
    KerasTask(
        "Keras: digits, dropout",
        digits,
        lambda layers: [layers.Dense(64, "relu"), layers.Dropout(0.2), layers.Dense(10)],
    ),
    KerasTask(
        "Keras: moons, tanh",
        moons,
        lambda layers: [layers.Dense(32, "tanh"), layers.Dense(32, "tanh"), layers.Dense(2)],
        optimizers=PLAIN,
    ),
    KerasTask(
        "Keras: Friedman, layer norm",
        friedman,
        lambda layers: [layers.Dense(64, "gelu"), layers.LayerNormalization(), layers.Dense(1)],
        "mse",
    ),
)

HELD_OUT = (
    Task("blanks, CNN, batch norm", blanks, normalized_convolutions),
    Task(
        "shells, residual",
        shells,
        lambda: nn.Sequential(nn.Linear(6, 32), Residual(32), Residual(32), nn.Linear(32, 3)),
        optimizers=PLAIN,
    ),
    Task(
        "topics, several labels",
        topics,
        lambda: mlp(50, 64, 8),
        functional.binary_cross_entropy_with_logits,
    ),
    Task("roll, absolute error", roll, lambda: mlp(3, 32, 32, 1), functional.l1_loss),
    Task(
        "letters, GRU",
        letters,
        lambda: Sequences(nn.GRU(16, 16, batch_first=True)),
        optimizers=PLAIN,
        batch=64,
    ),
    KerasTask(
        "Keras: blanks, CNN",
        blanks,
        lambda layers: [
            layers.Reshape((8, 8, 1)),
            layers.Conv2D(8, 3, activation="relu"),
            layers.Flatten(),
            layers.Dense(10),
        ],
        optimizers=PLAIN,
    ),
    KerasTask(
        "Keras: shells, batch norm",
        shells,
        lambda layers: [layers.Dense(64, "swish"), layers.BatchNormalization(), layers.Dense(3)],
    ),
    KerasTask(
        "Keras: impedance, MLP",
        impedance,
        lambda layers: [layers.Dense(32, "relu"), layers.Dense(32, "relu"), layers.Dense(1)],
        "mse",
    ),
    Task(
        "MiniLM, fine-tuned",
        docstrings,
        Pretrained,
        optimizers=("adam",),
        steps=60,
        batch=8,
        grid=(-5, -3),
        seeds=1,
        trials=1,
    ),
)
