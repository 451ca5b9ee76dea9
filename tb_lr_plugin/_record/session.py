"""One attempt, as the adapters see it. `Recording` decides when one begins and ends."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from tb_lr_plugin._analysis.series import Series
from tb_lr_plugin._checkpoints.deletions import Deletion
from tb_lr_plugin._format import records
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.rates import Resolver, SeriesBuffer
from tb_lr_plugin._record.saves import SaveEvent
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._record.tensors import TensorQueue

#: After so many steps without a flush, the buffers are emptied whatever the time.
_MAX_PENDING_STEPS = 32_768


class Session:
    """The interface through which a framework's adapter logs one start or resume of a training.

    This base class only counts steps, for ranks that write no log. `WritingSession` overrides the
    methods, so a caller need not know which of the two it has. Any thread may call them. None
    raises: a fault becomes one warning.
    """

    def __init__(self, settings: Settings, faults: Faults, step: int) -> None:
        self.settings, self.faults = settings, faults
        #: How many updates the run has made, and when it made the latest.
        self.step, self.reached = step, time.time()
        #: The step that the attempt began at.
        self.start = step
        self.setup = records.Setup()
        self.tensors = TensorQueue(faults)
        self._flushed_step = step
        self._buffers: list[SeriesBuffer] = []

    # The run's description

    def add(self, record: records.Record) -> None:
        """Logs a record at the current step, with the next flush."""

    def log_hparams(self, found: Mapping[str, records.Setting]) -> None:
        """Logs the hyperparameters that an adapter has found, and the user's own, which prevail."""
        if values := {**found, **self.settings.hparams}:
            self.add(records.Hparams(values))

    def describe(self, group: records.Group) -> None:
        """Logs a parameter group, unless the log has it just so already."""

    def set_up(self, setup: records.Setup) -> None:
        """Remembers and logs the training's devices and planned length."""
        self.setup = setup
        self.add(setup)

    def plan(self, groups: Mapping[str, Series], preview: bool = False) -> None:
        """Logs the planned rates, and warns of what they reveal.

        Call `set_up` and `describe` first. A preview leaves the warning to the next training.
        """

    def bind_monitor(self, settings: Settings) -> None:
        """Switches to settings that name the metric to rank checkpoints by, once it is known."""
        self.settings = settings

    # Steps

    def track(self, group: str, resolve: Resolver | None = None) -> SeriesBuffer:
        """Returns a new buffer for a parameter group's learning rates. A group may get several."""
        return self.track_metric(group, resolve)

    def track_metric(self, name: str, resolve: Resolver | None = None) -> SeriesBuffer:
        """Returns a buffer for a metric that a callback notes within the epoch."""
        self._buffers.append(buffer := SeriesBuffer(name, resolve))
        return buffer

    def advance(self, updates: int = 1) -> None:
        """Counts optimizer updates, and reads buffered tensors or flushes when that is due.

        Call it after noting the updates' rates, at `step + 1` and on.
        """
        self.step += updates
        self.reached = time.time()
        if self.tensors.waiting:
            self.tensors.read_if_due()
        if self.step - self._flushed_step > _MAX_PENDING_STEPS:
            self.flush()

    @property
    def has_stepped(self) -> bool:
        """Whether this attempt has counted an update."""
        return self.step != self.start

    @property
    def judged(self) -> bool:
        """Whether the current step's weights have been validated or saved, so the step is over."""
        return False

    # Metrics and checkpoints. A `sample` is what `Recording.sample` gave, or None.

    @property
    def compares_weights(self) -> bool:
        """Whether saves are checked against the validated weights, so that a sample is needed."""
        return False

    @property
    def has_seen_a_change(self) -> bool:
        """Whether weights were changed between a validation and a save, as they may be again."""
        return False

    def note_metrics(self, tokens: Mapping[str, Any], epoch: int | None) -> bool:
        """Buffers metrics that come often, with no wait, and returns True.

        It returns False for any others, which the caller must give to `log_metrics`.
        """
        return True

    def log_metrics(
        self,
        values: Mapping[str, float],
        epoch: int | None = None,
        counter: int | None = None,
        state: Mapping[str, Any] | None = None,
        sample: object = None,
    ) -> None:
        """Logs metrics of the current weights. `state` joins the details of their checkpoints."""

    def note_weights(self, sample: object) -> None:
        """Notes a sample of the weights that the current step's metrics were measured on."""

    def is_as_validated(self, sample: object) -> bool:
        """Whether a sample may be of the weights that were validated. If not, it warns."""
        return True

    def log_save(self, save: SaveEvent, counter: int | None, sample: object = None) -> None:
        """Logs a save. If it lacks the validated weights it gets no score, and is not kept."""

    def log_removal(self, path: str, reason: Deletion) -> None:
        """Logs that a checkpoint was deleted, and why."""

    def log_miss(self, cause: str, warned: bool = False) -> None:
        """Reports why the current weights cannot be kept, if they are among the best."""

    def settle(self) -> None:
        """Waits for asynchronous saves, and copies the best before their saver can delete them."""

    def write_off_vanished_saves(self) -> None:
        """Gives up, with no warning, the current weights' saves that were renamed or deleted.

        It is for an adapter that is about to log their score, and will then save them if need be.
        """

    def wants_save(self, name: str | None = None) -> bool:
        """Whether the current weights are among the best, and not yet kept under this name.

        Without a name: whether they are, and nobody has saved them at all.
        """
        return False

    def save_for_keeper(
        self, write: Callable[[str], SaveEvent], name: str | None, counter: int | None
    ) -> None:
        """Keeps the current weights, which `write` saves at the path that it is given."""

    # Flushing and ending

    def flush(self) -> None:
        """Empties the buffers of rates and metrics. Only a `WritingSession` logs them."""
        self._flushed_step = self.step
        for buffer in self._buffers:
            buffer.pending.clear()

    def tick(self) -> None:
        """Logs the asynchronous saves that have finished, and flushes the log."""

    def before_end(self) -> None:
        """Reads the buffered tensors and waits for asynchronous saves, on the training thread."""

    def stop(self, end: records.End | None) -> None:
        """Logs the rest and ignores later calls. `end` is None if the outcome is not known."""

    def finish(self) -> None:
        """Waits, after `stop`, until the copies and the log are stored for good."""
