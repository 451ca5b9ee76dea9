"""What the objects that record one attempt have in common.

An attempt is one stretch of a run's training: from its start, or from a resume, to its end.
"""

from dataclasses import dataclass
from typing import Protocol

from tb_lr_plugin._format.records import Record
from tb_lr_plugin._record.background import Background
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._storage import LogFile


class LogRecord(Protocol):
    """A function that writes a record, by default at the current step, and flushes the log.

    A fault of the storage becomes a warning.
    """

    def __call__(self, record: Record, step: int | None = None) -> None: ...


@dataclass
class AttemptContext:
    """The settings, log and threads that serve to record one start or resume of a training."""

    id: str
    #: When the attempt began, in seconds since 1970.
    began: float
    #: The settings are replaced when an awaited monitor is found.
    settings: Settings
    faults: Faults
    background: Background
    log: LogRecord
    file: LogFile
