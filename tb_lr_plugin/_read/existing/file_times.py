"""Compares the time at which a checkpoint was written with the times in a third-party log."""

import re

from tb_lr_plugin._read.existing.numbers import CheckpointName
from tb_lr_plugin._read.existing.places import CheckpointFiles
from tb_lr_plugin._read.existing.timeline import SavePoint, Timeline

#: File times are coarse, clocks differ, and the last save follows the last event. Chosen by eye.
_GRACE_SECONDS = 60
#: This allows for coarse file times, and for an event file's last flush.
_SLACK_SECONDS = 2
#: A table does not say when its training began. This long before its last row is assumed.
_TABLE_SECONDS = 24 * 3600
#: A log's times are below this where it has no clock, and they only give the order of its rows.
_NO_CLOCK = 1.0
#: A file belongs to a validation if its time is within this share of an epoch of it. That is half
#: of the way to the middle between two validations.
_NEAR_VALIDATION = 0.25
#: Some file systems keep whole seconds, so their times cannot tell epochs this short apart.
_SHORT_EPOCH_SECONDS = 1
#: The last save may come this share of an attempt's duration after its log ends. Chosen by eye.
_LATE_SAVE = 0.1


class FileTimes:
    """The evidence of the clock on whether, and when, the run in `home` saved a checkpoint."""

    def __init__(self, line: Timeline, home: str, found: CheckpointFiles) -> None:
        self._attempts, self._home, self._found = line.attempts, home, found
        self._first = min(built.span[0] for built in line.attempts)
        self._last = max(built.span[1] for built in line.attempts)

    def predates_run(self, path: str) -> bool:
        """Returns whether a file is known to have been written before the run began."""
        if self._first < _NO_CLOCK:
            return self._found.written(path) < self._found.log_written - _TABLE_SECONDS
        return self._found.written(path) < self._first - _GRACE_SECONDS

    def may_be_of_run(self, path: str) -> bool:
        """Returns whether a file may be of the run's time, or was copied along with its log."""
        written, log_written = self._found.written(path), self._found.log_written
        if abs(written - log_written) <= _GRACE_SECONDS:
            return True
        ended = log_written if self._last < _NO_CLOCK else self._last
        return not (self.predates_run(path) or written > ended + _GRACE_SECONDS)

    def is_during_run(self, path: str) -> bool:
        """Returns whether the log's own clock shows that a file was written while it went on."""
        return self._first <= self._found.written(path) <= self._last + _GRACE_SECONDS

    def is_during_attempt(self, path: str, attempt: int) -> bool:
        """Returns whether a file was written during this attempt, and during no other run."""
        time = self._found.written(path)
        first, last = self._attempts[attempt].span
        # It reaches at most halfway to the next attempt, whose files the later ones are.
        grace = min(
            _LATE_SAVE * (last - first),
            _GRACE_SECONDS,
            *((built.span[0] - last) / 2 for built in self._attempts[attempt + 1 :]),
        )
        return first <= time <= last + max(grace, 0) and not any(
            _time_in_name(log) <= time <= self._found.written(log) + _SLACK_SECONDS
            for home, logs in self._found.neighbours.items()
            if home != self._home
            for log in logs
        )

    def is_at_validation(self, name: CheckpointName, moment: SavePoint) -> bool:
        """Returns whether a file's time is near that of the validation at this point."""
        times = self._attempts[moment.attempt].validated
        if moment.validation is None or len(times) < 2:
            return False
        epoch = (times[-1] - times[0]) / (len(times) - 1)
        apart = abs(self._found.written(name.path) - times[moment.validation])
        return bool(epoch > _SHORT_EPOCH_SECONDS and apart < _NEAR_VALIDATION * epoch)


def _time_in_name(event_file: str) -> float:
    """Returns the time at which an event file was begun, as its name states it, or else 0."""
    stamp = re.search(r"tfevents\.(\d{9,10})\b", event_file)
    return float(stamp[1]) if stamp else 0.0
