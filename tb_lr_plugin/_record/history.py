"""What earlier attempts in the same folder did, so that a new one can find its place."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tb_lr_plugin._format import events, records
from tb_lr_plugin._format.framing import intact_records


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

    @staticmethod
    def read(folder: str) -> "History":
        """Takes what is legible; reporting damage is the reader's job."""
        attempts: dict[tuple[int, str], list[events.Entry]] = defaultdict(list)
        for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
            key = 0, name
            for entry in _entries(os.path.join(folder, name)):
                if isinstance(entry.record, records.Attempt):
                    key = entry.record.number, entry.record.id
                attempts[key].append(entry)
        landmarks = [mark for key in sorted(attempts) for mark in _landmarks(attempts[key])]
        return History(max((number for number, _ in attempts), default=0), tuple(landmarks))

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


def _entries(path: str) -> Iterator[events.Entry]:
    if not path.endswith(records.FILE_SUFFIX) or not os.path.isfile(path):
        return
    with contextlib.suppress(OSError), open(path, "rb") as file:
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
