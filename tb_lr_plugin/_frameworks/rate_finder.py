"""The core of a range test: which rate comes next, and when to stop.

Each framework has a `rate_finder.run(model, data, ramp, snapshot, ...)`. It tells the snapshot what
to keep, and makes updates at `ramp.rate` until the ramp is done.
"""

import importlib
import itertools
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any

from tb_lr_plugin._analysis import rate_finder as rule
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._format.rate_finder import RangeTest
from tb_lr_plugin._frameworks.classes import packages_and_classes

# (package of a base class, its name, the framework). Those that extend a torch Module come first.
_FRAMEWORKS = (
    ("keras", "Model", "keras"),
    ("lightning", "LightningModule", "lightning"),
    ("pytorch_lightning", "LightningModule", "lightning"),
    ("transformers", "Trainer", "huggingface"),
    ("torch", "Module", "torch"),
)
#: Loss scaling halves its scale at each skip, so this many in a row mean that no scale will do.
MOST_SKIPS = 64
#: The line of progress is redrawn at most this often. Chosen by eye.
_REDRAW_SECONDS = 0.5

_NO_BATCH = "The range test got no batch from its data."
SEVERAL_PROCESSES = (
    "A range test runs in one process, on one device. Run it there first, with the batch size "
    "of the whole job or with accumulation up to it."
)
SEVERAL_OPTIMIZERS = (
    "A range test needs one optimizer and one loss that it lowers, and this model has {}. "
    "Parameter groups may have different rates."
)


def framework_of(model: object) -> ModuleType:
    """Returns the module that runs the range test of a model, or raises TypeError."""
    bases = packages_and_classes(model)
    for package, name, framework in _FRAMEWORKS:
        if (package, name) in bases:
            return importlib.import_module(f"tb_lr_plugin._frameworks.{framework}.rate_finder")
    raise TypeError(
        "A range test takes a model of Keras 3, a torch Module, a LightningModule or a Hugging "
        f"Face Trainer, not a {type(model).__module__}.{type(model).__name__}."
    )


class Ramp:
    """The state of a learning-rate range test: its rising rates, and the losses so far.

    It shows its progress on stderr.
    """

    def __init__(self, rates: Sequence[float]) -> None:
        self.rates = rates
        self.done = False
        #: Whether the optimizer averages its gradients over time. A framework's `run` sets it.
        self.momentum = False
        self._losses: list[float] = []
        self._skips = 0
        self._shown, self._shown_at = "", -math.inf

    @property
    def rate(self) -> float:
        """The rate that the coming update is to apply."""
        return self.rates[min(len(self._losses), len(self.rates) - 1)]

    @property
    def most_updates(self) -> int:
        """The most updates that a trainer may need for the test, skipped ones included."""
        return 2 * len(self.rates) + MOST_SKIPS

    def add(self, loss: float, skipped: bool = False) -> None:
        """Records an update's loss, and sets `done` at the last rate or once the loss diverges.

        If loss scaling `skipped` the update, the rate is tried again.
        """
        self._skips = self._skips + 1 if skipped else 0
        if skipped and math.isfinite(loss):
            self.done = self._skips >= MOST_SKIPS
            return
        self._losses.append(loss)
        self.done = len(self._losses) == len(self.rates) or rule.has_diverged(
            self.rates, self._losses
        )
        if self.done or time.monotonic() - self._shown_at > _REDRAW_SECONDS:
            count = len(self._losses)
            rate = format_rate(self.rates[count - 1])
            self._show(
                f"Range test: step {count} of {len(self.rates)}, rate {rate}, loss {loss:.4g}"
            )

    def close(self) -> None:
        """Ends the line of progress on stderr."""
        if self._shown:
            print(file=sys.stderr)

    def result(self) -> RangeTest:
        """Returns the test's losses with the rate that they suggest. Raises if there are none."""
        if self._skips >= MOST_SKIPS and not self._losses:
            raise RuntimeError(
                f"The optimizer made no update in {MOST_SKIPS} batches: the gradients overflow at "
                "every loss scale, or the training step does not use this optimizer."
            )
        if not self._losses:
            raise ValueError(_NO_BATCH)
        return rule.read(self.rates, self._losses, self.momentum)

    def _show(self, text: str) -> None:
        """Writes `text` over the line of progress."""
        print(f"\r{text:{len(self._shown)}}", end="", file=sys.stderr, flush=True)
        self._shown, self._shown_at = text, time.monotonic()


def repeatable(data: Any) -> Any:
    """Returns the data in a form that can be gone through more than once.

    A one-shot iterator cannot start again, so its batches are held in memory, with a warning.
    """
    if not isinstance(data, Iterator):
        return data
    warnings.warn(
        "tb_lr_plugin: The range test's data is a one-shot iterator, so the batches that it takes "
        "are gone from it. Make a new one for training.",
        stacklevel=3,
    )
    return itertools.cycle(data)


def endless(one_pass: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    """Yields the batches of one pass after another. Raises ValueError if a pass has none."""
    while True:
        empty = True
        for batch in one_pass():
            empty = False
            yield batch
        if empty:
            raise ValueError(_NO_BATCH)


def ratios(rates: Sequence[float], sizes: Sequence[int]) -> list[float]:
    """Returns each group's rate divided by that of the largest group whose rate is above 0."""
    rated = [(size, rate) for size, rate in zip(sizes, rates, strict=True) if rate > 0]
    if not rated:
        return [1.0] * len(rates)
    reference = max(rated, key=lambda pair: pair[0])[1]
    return [rate / reference for rate in rates]
