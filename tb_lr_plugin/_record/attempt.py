"""What the parts of a session share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tb_lr_plugin._format.records import Record
from tb_lr_plugin._record.background import Background
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.settings import Settings


class Log(Protocol):
    """Writes a record, by default at the current step, and flushes it. It never raises."""

    def __call__(self, record: Record, step: int | None = None) -> None: ...


@dataclass(frozen=True)
class Attempt:
    """The attempt that is being recorded: its settings, its log and its threads."""

    id: str
    settings: Settings
    faults: Faults
    background: Background
    log: Log
    #: Returns once all that was logged is stored. Any thread may call it.
    sync_log: Callable[[], None]
