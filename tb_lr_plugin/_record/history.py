"""What earlier attempts in the same folder did, so that a new one can find its place."""

from __future__ import annotations

import contextlib
import io
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tb_lr_plugin._analysis.attempts import lineage
from tb_lr_plugin._analysis.model import Segment
from tb_lr_plugin._checkpoints.history import Records, histories
from tb_lr_plugin._format import chunks, events, records
from tb_lr_plugin._format.framing import intact_records
from tb_lr_plugin._record import processes
from tb_lr_plugin._record.moments import LoggedSave, Moment
from tb_lr_plugin._record.settings import Settings


@dataclass(frozen=True)
class Landmark:
    """A validation or a save of an earlier attempt, by which a resume can find its step."""

    step: int
    epoch: int | None
    counter: int | None


class EarlierAttempt:
    """An attempt that is already in the log, with all of its records but the rates."""

    def __init__(self, header: records.Attempt, entries: Sequence[events.Entry]) -> None:
        self.header = header
        shifts = (e.record.by for e in entries if isinstance(e.record, records.Shift))
        shift = max(shifts, default=0)
        self.records: Records = [(entry.step + shift, entry.record) for entry in entries]
        steps = [step for step, _ in self.records]
        self.start, self.end = min(steps), max(steps)
        ends = (record for _, record in self.records if isinstance(record, records.End))
        self.outcome = next((end.outcome for end in ends), None)
        #: Another process is still recording it, and looks after its copies.
        self.is_running = (
            self.outcome is None
            and header.process != processes.this_one()
            and bool(processes.is_running(header.process))
        )
        self.landmarks = [
            Landmark(step, getattr(record, "epoch", None), getattr(record, "counter", None))
            for step, record in self.records
            if isinstance(record, records.Metrics | records.Save)
            or (isinstance(record, records.Chunk) and record.metrics)
        ]
        #: The states of its weights that were saved. `History` fills the list.
        self.moments: list[Moment] = []


class History:
    """A run's earlier attempts, which are its starts and resumes, as read from its log."""

    def __init__(self, attempts: Sequence[EarlierAttempt] = (), count: int = 0) -> None:
        #: Oldest first.
        self.attempts = attempts
        #: The highest number of an attempt.
        self.count = max([count, *(attempt.header.number for attempt in attempts)])
        self.checkpoints = histories([attempt.records for attempt in attempts])
        self._latest_first = [mark for a in attempts[::-1] for mark in a.landmarks[::-1]]
        for attempt in attempts:
            attempt.moments = self._saved_moments(attempt)

    @staticmethod
    def unknown() -> History:
        """Returns the history of a log that cannot be read. The clock numbers the next attempt."""
        return History(count=int(time.time()))

    @staticmethod
    def read(settings: Settings) -> History:
        """Reads what is legible of the folder's log. To report damage is the reader's job."""
        headers: dict[str, records.Attempt] = {}
        by_id: dict[str, list[events.Entry]] = defaultdict(list)
        for name, data in _files(settings):
            header = records.Attempt(name, 0)
            for entry in _entries(data):
                header = entry.record if isinstance(entry.record, records.Attempt) else header
                headers[header.id] = header
                by_id[header.id].append(entry)
        ordered = sorted(headers.values(), key=lambda header: (header.number, header.id))
        return History([EarlierAttempt(header, by_id[header.id]) for header in ordered])

    @property
    def has_finished(self) -> bool:
        """Whether the latest attempt that trained came to its end."""
        trained = (a for a in reversed(self.attempts) if a.end > a.start)
        return next((a.outcome in ("finished", "early-stop") for a in trained), False)

    @property
    def warning(self) -> str | None:
        """The warning about the schedule that a dry run left, if the latest attempt was one."""
        newest = self.attempts[-1].records if self.attempts else ()
        return next((r.warning for _, r in newest if isinstance(r, records.Preview)), None)

    def start(self, counter: int | None, epoch: int | None) -> int | None:
        """Returns the run's step for a model with so many updates and finished epochs, or None."""
        same_epoch = [mark for mark in self._latest_first if epoch and mark.epoch == epoch]
        if not counter:
            return same_epoch[0].step if same_epoch else None
        # A new optimizer for fine-tuning counts from 0 while the run's steps go on.
        matches = (m.step for m in (*same_epoch, *self._latest_first) if m.counter == counter)
        return next(matches, counter)

    def step_before(self, epoch: int) -> int:
        """Returns the step at which the last logged epoch before this one ended, or 0."""
        earlier = [mark for mark in self._latest_first if mark.epoch and mark.epoch < epoch]
        return max(earlier, key=lambda mark: mark.epoch or 0).step if earlier else 0

    def mark_line(self, start: int | None) -> None:
        """Sets `on_line` of each earlier moment: whether it leads to the step `start`.

        With None, the end of the latest attempt stands for `start`.
        """
        trained = [a for a in self.attempts if a.end > a.start or a.landmarks]
        segments = [Segment(index, a.start, a.end) for index, a in enumerate(trained)]
        if start is not None:
            segments.append(Segment(len(segments), start, start + 1))
        reach = {part.attempt: part.end for part in lineage(segments) if not part.abandoned}
        for index, attempt in enumerate(trained):
            for moment in attempt.moments:
                moment.on_line = moment.step <= reach.get(index, -1)

    def _saved_moments(self, attempt: EarlierAttempt) -> list[Moment]:
        """Returns the states of the weights that an attempt saved, with their scores and saves."""
        moments: dict[int, Moment] = {}
        for step, record in attempt.records:
            if not isinstance(record, records.Metrics | records.Save):
                continue
            new = Moment(attempt.header.number, record.moment, step, over=step < attempt.end)
            moment = moments.setdefault(record.moment, new)
            if isinstance(record, records.Metrics):
                moment.epoch = moment.epoch if record.epoch is None else record.epoch
                if (value := record.values.get(attempt.header.monitor or "")) is not None:
                    moment.value = float(value)
            elif (known := self.checkpoints[record.id]).saved.fingerprint and not known.stale:
                path = record.place.absolute or record.place.relative or ""
                moment.saves.append(LoggedSave(record.id, path, known.saved.fingerprint))
        return [moment for moment in moments.values() if moment.saves]


def _files(settings: Settings) -> Iterable[tuple[str, bytes]]:
    """Yields the name and the bytes of each of our event files in the run's folder."""
    storage = settings.storage
    for name in storage.bounded(storage.names, settings.folder):
        path = f"{settings.folder}/{name}"
        if name.endswith(records.FILE_SUFFIX):
            # An outage is another matter: with a part of the log, the attempt would be misplaced.
            with contextlib.suppress(FileNotFoundError, IsADirectoryError, PermissionError):
                yield name, storage.bounded(storage.read, path)


def _entries(data: bytes) -> Iterator[events.Entry]:
    """Yields the legible records of an event file, without their blobs.

    Of several chunks in a row with the same columns it gives only the last, at its last step.
    """
    parser = chunks.Parser()
    latest: tuple[records.Chunk, int] | None = None
    for record in filter(events.may_be_ours, intact_records(io.BytesIO(data))):
        try:
            chunk = parser.parse(record)
            entry = None if chunk else events.decode(record)
        except ValueError:
            continue
        if latest and (not chunk or chunk[0].header is not latest[0]):
            yield events.Entry(*latest, 0.0)
        latest = (chunk[0].header, chunk[2]) if chunk and not chunk[0].header.plan else None
        if entry:
            yield events.Entry(entry.record, entry.step, entry.wall_time)
    if latest:
        yield events.Entry(*latest, 0.0)
