"""`find_learning_rate`: a range test, before training."""

from __future__ import annotations

import contextlib
import math
import numbers
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tb_lr_plugin._analysis import markup
from tb_lr_plugin._analysis.rate_finder import FEWEST_STEPS, sentence
from tb_lr_plugin._analysis.series import Floats
from tb_lr_plugin._analysis.sketch import sketch_range_test
from tb_lr_plugin._format.rate_finder import RangeTest
from tb_lr_plugin._frameworks import ranks, rate_finder
from tb_lr_plugin._frameworks.snapshot import Snapshot
from tb_lr_plugin._record.attempt_log import StartingPoint
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.recording import Recording
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._record.values import checked_count


@dataclass(frozen=True, eq=False, repr=False)
class RangeTestResult:
    """The result of a learning-rate range test: the rates tried, their losses and a suggestion.

    Its rates are those of the largest parameter group.
    """

    #: The rate to train with, or None where the losses tell nothing.
    suggestion: float | None
    #: Why there is no suggestion.
    reason: str | None
    #: The rate of each update.
    rates: Floats
    #: The loss of each update's batches, as far as it was finite.
    losses: Floats
    _test: RangeTest = field(kw_only=True)

    def __repr__(self) -> str:
        return sentence(self._test)

    def _repr_svg_(self) -> str:
        """Draws the loss against the learning rate as a chart for a notebook."""
        return sketch_range_test(self._test)

    def _repr_html_(self) -> str:
        """Shows the chart in a notebook, with the sentence on the suggested rate below it."""
        return self._repr_svg_() + markup.paragraph(repr(self))


def find_learning_rate(
    model: Any,
    data: Any = None,
    *,
    steps: int = 200,
    start: float = 1e-7,
    end: float = 100.0,
    log_dir: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
    optimizer: Any = None,
    loss: Callable[[Any], Any] | None = None,
    accumulation: int | None = None,
    scaler: Any = None,
    trainer: Any = None,
) -> RangeTestResult:
    """Trains briefly at a rising rate, suggests a rate, and puts everything back as it was.

    The result has `.suggestion`, `.rates` and `.losses`. Where the losses tell nothing, the
    suggestion is None and `.reason` says why. It prints as a sentence, and shows as a chart in a
    notebook.

    Args:
        model: A compiled Keras model, a torch Module, a LightningModule or a Hugging Face Trainer.
        data: Batches, which are repeated if they are too few. Keras also takes a tuple of arrays,
            and Lightning a data module. A one-shot iterator loses the batches that are taken.
        steps: The most updates to make. The test ends sooner once the loss has blown up.
        start: The first rate.
        end: The last rate.
        log_dir: A folder under TensorBoard's, for the tab to draw the test.
        batch_size: Keras: for a tuple of arrays. It is 32 unless given.
        optimizer: torch: the optimizer that will train the model.
        loss: torch: a function from a batch to its loss, as a scalar tensor.
        accumulation: torch: the number of batches in an update.
        scaler: torch: the GradScaler, if training uses one.
        trainer: Lightning: the Trainer whose device, precision, accumulation and clipping to use.

    Raises:
        ValueError: There are several processes or several optimizers.

    Example:
        model.optimizer.learning_rate = find_learning_rate(model, (x, y)).suggestion
    """
    checked_count("steps", steps, FEWEST_STEPS)
    for name, count in (("batch_size", batch_size), ("accumulation", accumulation)):
        if count is not None:
            checked_count(name, count, 1)
    if not all(isinstance(rate, numbers.Real) for rate in (start, end)):
        raise TypeError(f"start and end must be numbers, not {start!r} and {end!r}.")
    if not 0 < start < end < math.inf:
        raise ValueError(f"The rates must rise: 0 < start < end, not {start} and {end}.")
    settings = None if log_dir is None else Settings.checked(log_dir, None, "min", 0)

    framework = rate_finder.framework_of(model)
    given = {
        "batch_size": batch_size,
        "optimizer": optimizer,
        "loss": loss,
        "accumulation": accumulation,
        "scaler": scaler,
        "trainer": trainer,
    }
    options = {name: value for name, value in given.items() if value is not None}
    if unfit := sorted(options.keys() - (framework.run.__kwdefaults__ or {}).keys()):
        raise TypeError(f"The range test of {framework.TAKES} takes no {' or '.join(unfit)}.")

    ramp = rate_finder.Ramp(np.geomspace(start, end, steps).tolist())
    with contextlib.closing(ramp), Snapshot() as snapshot:
        framework.run(model, rate_finder.repeatable(data), ramp, snapshot, **options)
        test = ramp.result()
        if settings:
            recording = Recording(settings, Faults(), ranks.is_writer)
            session = recording.begin_at(StartingPoint(step=0))
            session.add(test)
            recording.close(None)
    rates, losses = np.array(test.rates), np.array(test.losses)
    return RangeTestResult(test.suggestion, test.reason, rates, losses, _test=test)
