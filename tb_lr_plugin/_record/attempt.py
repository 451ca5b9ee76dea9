"""What the parts of an attempt's log share."""

from dataclasses import dataclass
from typing import Protocol

from tb_lr_plugin._format.records import Record
from tb_lr_plugin._record.background import Background
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._storage import LogFile


class Log(Protocol):
    """Writes a record, by default at the current step, and flushes it. It never raises."""

    def __call__(self, record: Record, step: int | None = None) -> None: ...


@dataclass
class Attempt:
    """The attempt that is being recorded: its settings, its log and its threads."""

    id: str
    #: In seconds since 1970.
    began: float
    #: They are replaced when an awaited monitor is found.
    settings: Settings
    faults: Faults
    background: Background
    log: Log
    file: LogFile
