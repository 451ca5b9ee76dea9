"""What the adapters of all frameworks share, beyond the engine."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from tb_lr_plugin._analysis.series import Series
from tb_lr_plugin._checkpoints import formats
from tb_lr_plugin._frameworks.planning import NotPureError
from tb_lr_plugin._record.recording import Recording
from tb_lr_plugin._record.saves import SaveEvent


class Adapter(Recording):
    """The recording of a trainer, which knows how long it will train and so can have a plan."""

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
    """Of a complete save. `details` come from live objects; the file's own word counts for more."""
    found = formats.describe(path)
    return SaveEvent(found.path, found.format, {**details, **found.details}, whole=whole)
