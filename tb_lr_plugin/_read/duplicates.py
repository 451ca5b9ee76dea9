"""The third stage: merges the logs that are of one training, so that it shows once.

`same_training` is the one place that decides whether two logs are. The rest only chooses the pairs
that it is asked about, and which log of a pair is shown.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tb_lr_plugin._analysis import names
from tb_lr_plugin._read.logs import (
    LOG_KINDS,
    LOGGERS_FOLDER,
    ParsedLog,
    folder_and_above,
    overlap,
    project_of,
)
from tb_lr_plugin._read.scores import ScoreIndex, Scores, agree, agree_exactly, supersedes
from tb_lr_plugin._storage.paths import child

#: Two logs of one training may sample its rate at other steps, so their peaks differ a little.
#: The factor was chosen by eye.
_PEAK_SLACK = 1.25


@dataclass(eq=False)
class LogGroup:
    """The logs that record one and the same training, of which `log` is the one shown."""

    log: ParsedLog
    #: A second log, with the rate or the validation that the first lacks.
    complement: ParsedLog | None = None
    #: The other logs, which add only their settings and, to a recorded run, their other metrics.
    twins: list[ParsedLog] = field(default_factory=list)
    #: Event files of another training, which lie in the very folder of a recorded run.
    earlier: ParsedLog | None = None
    #: The training that it turned out to be a duplicate of.
    merged_into: LogGroup | None = None

    @property
    def scores(self) -> Scores:
        """The shown log's metric values, with those of any second log that completes it."""
        own = self.log.scores
        return own.joined(self.complement.scores) if self.complement else own

    @property
    def shown(self) -> LogGroup:
        """The group that this one was finally merged into, or itself if it was not merged."""
        return self.merged_into.shown if self.merged_into else self

    def absorb(self, other: LogGroup) -> None:
        """Takes in the logs of another training, which has turned out to be the same one."""
        other.merged_into = self
        open_to_one = not (self.log.recorded or self.complement or other.complement)
        if open_to_one and self.scores.completes(other.scores):
            self.complement = other.log
        self.twins += filter(None, [other.log, other.complement, *other.twins])


def merge(logs: Iterable[ParsedLog]) -> list[LogGroup]:
    """Groups the logs by the training that they are of, and returns the groups."""
    trainings = [LogGroup(log) for log in logs]
    tables: dict[str, list[LogGroup]] = defaultdict(list)
    for training in trainings:
        if training.log.kind == "table":
            tables[training.log.folder].append(training)
    for neighbours in tables.values():
        _merge_tables(neighbours)
    _merge_kinds([training for training in trainings if not training.merged_into])
    return [training for training in trainings if not training.merged_into]


def same_training(guest: LogGroup, host: LogGroup, unrivalled: bool) -> bool:
    """Decides whether two logs are of one training, by their times, metric values and folders.

    The `guest` is the log that would be merged into the `host`. `unrivalled` says that no other log
    in the guest's folder has as good a claim to the host.
    """
    one, other = guest.log, host.log
    if one.kind == other.kind and one.writer == other.writer:
        return False  # One writer does not log a training twice, but it may log two that are alike.
    beside, nested = one.folder == other.folder, _nested(one.folder, other.folder)
    if one.spans and other.spans:
        meanwhile = overlap(one.spans, other.spans)
        if meanwhile and (beside or (nested and LOGGERS_FOLDER.search(one.folder))):
            return True
        if not (meanwhile or beside):
            return False
    if not nested:
        return agree_exactly(guest.scores, host.scores)
    together = project_of(one.folder) == project_of(other.folder)
    if (verdict := agree(guest.scores, host.scores, one_is_enough=together)) is not None:
        return verdict
    if one.spans or not (together and unrivalled):
        return False
    if one.kind == other.kind:
        return guest.scores.completes(host.scores)
    # A rate that the host never reached is of a part of training that the host did not see.
    return not guest.scores.peak_rate > _PEAK_SLACK * host.scores.peak_rate


def _merge_tables(tables: list[LogGroup]) -> None:
    """Merges one folder's text logs of the same training into the one that has the most data."""
    if len(tables) < 2:
        return
    tables.sort(key=lambda table: table.scores.fullness, reverse=True)
    index = ScoreIndex([table.scores for table in tables])
    namesakes: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for place, guest in enumerate(tables):
        alike = namesakes[_name_without_split(guest.log)]
        for fuller in (*alike[-2:], *index.likeliest(guest.scores)):
            if fuller < place and same_training(guest, tables[fuller].shown, unrivalled=False):
                tables[fuller].shown.absorb(guest)
                break
        alike.append(place)
    for places in (*namesakes.values(), range(len(tables))):
        left = [tables[place] for place in places if not tables[place].merged_into]
        if len(left) == 2 and same_training(left[1], left[0], unrivalled=True):
            left[0].absorb(left[1])


def _merge_kinds(trainings: list[LogGroup]) -> None:
    """Merges logs of different kinds, such as a table into the event files of its training.

    The kind that says more is shown, unless the other log has all of its scores and more.
    """
    rank = {training: LOG_KINDS.index(training.log.kind) for training in trainings}
    last = max(rank.values(), default=0)
    hosts = _Hosts([training for training in trainings if rank[training] < last])
    rivals = Counter((training.log.kind, training.log.folder) for training in trainings)
    for guest in sorted(trainings, key=rank.__getitem__):
        log = guest.log
        unrivalled = rivals[log.kind, log.folder] == 1
        candidates = [host for host in hosts.of(guest) if rank[host] < rank[guest]]
        same = [host.shown for host in candidates if same_training(guest, host, unrivalled)]
        same = sorted(dict.fromkeys(same), key=rank.__getitem__)
        lesser = [h for h in same if h.log.is_empty or supersedes(guest.scores, h.scores)]
        if lesser and not same[0].log.recorded:
            for host in lesser:
                guest.absorb(host)
        elif same:
            same[0].absorb(guest)
        elif log.kind == "events" and candidates and candidates[0].log.folder == log.folder:
            guest.merged_into, candidates[0].earlier = candidates[0], log


class _Hosts:
    """An index, by folder and by scores, of the logs that others may be duplicates of."""

    def __init__(self, hosts: Sequence[LogGroup]) -> None:
        self._hosts = hosts
        self._index: ScoreIndex | None = None
        self._by_folder: dict[str, list[LogGroup]] = defaultdict(list)
        self._by_project: dict[str, list[LogGroup]] = defaultdict(list)
        for host in hosts:
            self._by_folder[host.log.folder].append(host)
            self._by_project[project_of(host.log.folder)].append(host)

    def of(self, guest: LogGroup) -> list[LogGroup]:
        """Returns the few logs that `guest` may be a duplicate of, the nearest first."""
        return list(dict.fromkeys(self._candidates(guest))) if self._hosts else []

    def _candidates(self, guest: LogGroup) -> Iterator[LogGroup]:
        """Yields the logs that `guest` may duplicate: in folders near it, then with like scores.

        A log from our own recorder gets none.
        """
        log = guest.log
        if log.recorded:
            return
        for folder in folder_and_above(log.folder):
            yield from self._by_folder.get(folder, ())
        if not log.spans:
            yield from self._by_project.get(log.folder, ())
        self._index = self._index or ScoreIndex([host.scores for host in self._hosts])
        yield from (self._hosts[place] for place in self._index.likeliest(guest.scores))


def _nested(first: str, second: str) -> bool:
    """Returns whether the folders are the same, or one holds the other."""
    outer, inner = sorted((child(first, ""), child(second, "")), key=len)
    return inner.startswith(outer)


def _name_without_split(log: ParsedLog) -> tuple[str, ...]:
    """Returns the words of a log's name, without those such as "train" and "val".

    They are equal for "small_train.csv", "small_val.csv" and "small.jsonl".
    """
    return tuple(word for word in names.words(log.stem) if not names.parse(word).split)
