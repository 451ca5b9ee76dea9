"""Tells whether anything ties a file outside a run's folder to that run."""

from collections.abc import Sequence

from tb_lr_plugin._read.existing.places import CheckpointFiles
from tb_lr_plugin._read.existing.timeline import Timeline

#: File times are coarse, clocks differ, and the last save follows the last event.
GRACE_SECONDS = 60
#: A table does not say when its training began. This long before its last row is assumed.
TABLE_SECONDS = 24 * 3600
#: A log's times are below this where it has no clock, and they only give the order of its rows.
_NO_CLOCK = 1.0


def predates(paths: Sequence[str], line: Timeline, found: CheckpointFiles) -> bool:
    """Returns whether all of these files were written before the run began."""
    return all(found.written(path) < _began(line, found) for path in paths)


def is_of_its_time(path: str, line: Timeline, found: CheckpointFiles) -> bool:
    """Returns whether a file was written while the run went on, or was copied with its log."""
    written = found.written(path)
    ended = max(built.span[1] for built in line.attempts)
    if ended < _NO_CLOCK:
        ended = found.log_written
    is_copied_along = abs(written - found.log_written) <= GRACE_SECONDS
    return is_copied_along or not (written < _began(line, found) or written > ended + GRACE_SECONDS)


def _began(line: Timeline, found: CheckpointFiles) -> float:
    """Returns the earliest time at which the run may have saved.

    NaN if nothing is known of that.
    """
    first = min(built.span[0] for built in line.attempts)
    return first - GRACE_SECONDS if first >= _NO_CLOCK else found.log_written - TABLE_SECONDS
