"""What earlier attempts in the same folder did, so that a new one can find its place."""

import contextlib
import io
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO

from tb_lr_plugin._format import events, records
from tb_lr_plugin._format.framing import intact_records
from tb_lr_plugin._record.retry import call_with_timeout
from tb_lr_plugin._storage import objects


@dataclass(frozen=True)
class Landmark:
    """A validation or a save."""

    step: int
    epoch: int | None
    counter: int | None


@dataclass(frozen=True)
class History:
    attempts: int = 0
    #: Oldest first.
    landmarks: tuple[Landmark, ...] = ()
    #: The id of the latest checkpoint at each path.
    checkpoints: Mapping[str, str] = field(default_factory=dict)
    #: What a preview revealed, if the latest attempt was one.
    warning: str | None = None

    @staticmethod
    def unknown() -> "History":
        """For a log that is out of reach. The clock gives a number that sorts after its own."""
        return History(int(time.time()))

    @staticmethod
    def read(folder: str) -> "History":
        """Takes what is legible; reporting damage is the reader's job."""
        attempts: dict[tuple[int, str], list[events.Entry]] = defaultdict(list)
        for name, entries in _objects(folder) if objects.store_of(folder) else _files(folder):
            key = 0, name
            for entry in entries:
                if isinstance(entry.record, records.Attempt):
                    key = entry.record.number, entry.record.id
                attempts[key].append(entry)
        landmarks = [mark for key in sorted(attempts) for mark in _landmarks(attempts[key])]
        checkpoints = {
            entry.record.place.absolute: entry.record.id
            for key in sorted(attempts)
            for entry in attempts[key]
            if isinstance(entry.record, records.Checkpoint) and entry.record.place.absolute
        }
        latest = max((number for number, _ in attempts), default=0)
        newest = [entry.record for entry in attempts[max(attempts)]] if attempts else []
        warning = next((r.warning for r in newest if isinstance(r, records.Preview)), None)
        return History(latest, tuple(landmarks), checkpoints, warning)

    def start(self, counter: int | None, epoch: int | None) -> int | None:
        """The step of a model with this count of updates and of finished epochs, if they tell."""
        latest_first = self.landmarks[::-1]
        same_epoch = [mark for mark in latest_first if epoch and mark.epoch == epoch]
        if not counter:
            return same_epoch[0].step if same_epoch else None
        # A new optimizer for fine-tuning counts from 0 while the run's steps go on.
        matches = (m.step for m in (*same_epoch, *latest_first) if m.counter == counter)
        return next(matches, counter)

    def step_before(self, epoch: int) -> int:
        """Where the last epoch before this one ended, or 0."""
        earlier = [mark for mark in self.landmarks[::-1] if mark.epoch and mark.epoch < epoch]
        return max(earlier, key=lambda mark: mark.epoch or 0).step if earlier else 0


def _files(folder: str) -> Iterator[tuple[str, list[events.Entry]]]:
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        path = os.path.join(folder, name)
        if name.endswith(records.FILE_SUFFIX) and os.path.isfile(path):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                yield name, list(_entries(file))


def _objects(folder: str) -> Iterator[tuple[str, list[events.Entry]]]:
    for name, stored in sorted(call_with_timeout(objects.listing, folder).items()):
        if stored and name.endswith(records.FILE_SUFFIX):
            yield (
                name,
                list(_entries(io.BytesIO(call_with_timeout(objects.read, f"{folder}/{name}")))),
            )


def _entries(file: IO[bytes]) -> Iterator[events.Entry]:
    for data in intact_records(file):
        with contextlib.suppress(ValueError):
            if (entry := events.decode(data)) and not entry.blobs:
                yield entry


def _landmarks(entries: list[events.Entry]) -> Iterator[Landmark]:
    shift = max((e.record.by for e in entries if isinstance(e.record, records.Shift)), default=0)
    for entry in entries:
        if isinstance(entry.record, records.Metrics):
            yield Landmark(entry.step + shift, entry.record.epoch, entry.record.counter)
        elif isinstance(entry.record, records.Checkpoint):
            yield Landmark(entry.step + shift, None, entry.record.counter)
