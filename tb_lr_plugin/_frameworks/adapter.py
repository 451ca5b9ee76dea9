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
    """The recording of a user's training, in any framework. It ends with the closing lines."""

    def concluded(self) -> None:
        if self.settings.verbose and sys.stderr:
            from tb_lr_plugin._frameworks.closing import closing_lines  # It brings in the reader.

            settings = self.settings
            read = partial(settings.storage.bounded, lambda _: closing_lines(settings))
            if text := self.uninterrupted(partial(read, settings.log_dir)):
                print(text, file=sys.stderr, flush=True)

    def plan(self, planned: Callable[[], Mapping[str, Series]]) -> None:
        """Records each group's planned rates, or a note on why they were not asked for."""
        if not self.writes():
            return
        with self.faults.guard("work out the plan"):
            try:
                if groups := planned():
                    self.session.plan(groups)
            except NotPureError as error:
                self.session.set_up(replace(self.session.setup, no_plan=str(error)))


def save_at(path: str, details: Mapping[str, Any], whole: bool = True) -> SaveEvent:
    """Describes a complete save. `details` come from live objects, and give way to the file's."""
    found = formats.describe(path)
    return SaveEvent(found.path, found.format, {**details, **found.details}, whole=whole)
