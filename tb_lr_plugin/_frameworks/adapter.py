"""What the adapters of all frameworks share, beyond the engine."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from tb_lr_plugin._analysis.series import Series
from tb_lr_plugin._checkpoints import formats
from tb_lr_plugin._frameworks.planning import NotPureError
from tb_lr_plugin._record.recording import Recording
from tb_lr_plugin._record.saves import SaveEvent


class Adapter(Recording):
    """The base class that records one training in any framework, and prints a summary after it."""

    def concluded(self) -> None:
        """Prints the finished run's summary to stderr, if `verbose` is set."""
        if self.settings.verbose and sys.stderr:
            from tb_lr_plugin._frameworks.closing import closing_lines  # It brings in the reader.

            settings = self.settings
            read = partial(settings.storage.bounded, lambda _: closing_lines(settings))
            if text := self.uninterrupted(partial(read, settings.log_dir)):
                print(text, file=sys.stderr, flush=True)

    def plan(self, planned: Callable[[], Mapping[str, Series]]) -> None:
        """Logs the future learning rates that `planned` computes for each parameter group.

        If the schedule is not safe to evaluate ahead of time, the reason is logged instead.
        """
        if not self.writes():
            return
        with self.faults.guard("work out the plan"):
            try:
                if groups := planned():
                    self.session.plan(groups)
            except NotPureError as error:
                self.session.set_up(replace(self.session.setup, no_plan=str(error)))


def save_at(path: str, details: Mapping[str, Any], whole: bool = True) -> SaveEvent:
    """Inspects the checkpoint at `path`, and returns a save event with its format and details.

    `details` come from live objects, and those read from the file override them. `whole` is False
    if the path may be only one of a checkpoint's several files.
    """
    found = formats.describe(path)
    return SaveEvent(found.path, found.format, {**details, **found.details}, whole=whole)
