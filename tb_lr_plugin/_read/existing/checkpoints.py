"""Gives a third-party run its inferred checkpoints, and says which files it left out and why."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation, Segment
from tb_lr_plugin._checkpoints import formats
from tb_lr_plugin._checkpoints.formats import huggingface, toolkits
from tb_lr_plugin._checkpoints.members import members_of, stats_of
from tb_lr_plugin._read.existing import numbers
from tb_lr_plugin._read.existing.conventions import Convention, matches
from tb_lr_plugin._read.existing.matching import Doubt, Matcher
from tb_lr_plugin._read.existing.places import Found
from tb_lr_plugin._read.existing.timeline import Moment, Timeline
from tb_lr_plugin._read.file_index import FileIndex
from tb_lr_plugin._storage import storage_for
from tb_lr_plugin._storage.paths import base_name, is_url

NO_CHECKPOINT = "No checkpoint was found. If there are some, give their folder as checkpoint_dir."

#: A folder that a thousand runs share may hold thousands of files. The notes count them all.
_MOST_UNMATCHED = 50
_REASONS: Mapping[Doubt, str] = {
    "unnumbered": "The name has no epoch or step.",
    "numbering": "It is ambiguous what the number counts, or whether from 0 or from 1.",
    "outside": "The log has no such epoch or step.",
    "repeated": "The log passes that point more than once, so the match is ambiguous.",
    "shared": (
        "Other runs use the same folder, so the match is ambiguous. "
        "Keep each run's files in a subfolder with the run's name."
    ),
}


def attach(
    line: Timeline, home: str, found: Found, file_index: FileIndex
) -> tuple[list[Segment], tuple[CheckpointInfo, ...], list[str]]:
    """Returns the attempts with their checkpoints, the files that match no step, and notes."""
    convention = line.convention
    paths = [
        p
        for p in found.paths
        if not p.endswith(".zip") or _format(p, convention) != formats.UNKNOWN
    ]
    matcher = Matcher(line, home, found, file_index)
    matcher.match([name for path in paths if (name := numbers.parse(path))])
    contents = dict(found.contents)

    def info(listed: str, why: str, moment: Moment | None = None) -> CheckpointInfo:
        path, kind = listed.removesuffix(".index"), _format(listed, convention)
        details: Mapping[str, Any] = huggingface.of_names(contents.get(path, ()))
        if line.attempts[-1].final and base_name(path) in ("best.pt", convention.last_file):
            details = toolkits.Details(stripped=True)
        step, epoch = (moment.step, moment.epoch) if moment else (0, None)
        metrics = line.metrics(moment) if moment else {}
        locate = partial(_locate, path, listed, why, file_index)
        return CheckpointInfo(path, step, epoch, metrics, kind, details, locate)

    saves: list[list[CheckpointInfo]] = [[] for _ in line.attempts]
    for name, moment in sorted(matcher.matched, key=lambda m: (m[1].step, not m[0].numbered)):
        saves[moment.attempt].append(info(name.path, _evidence(name, convention), moment))
    segments = [
        replace(
            built.segment,
            checkpoints=tuple(own),
            end=max([built.segment.end, *(saved.step for saved in own)]),
        )
        for built, own in zip(line.attempts, saves, strict=True)
    ]
    by_reason: dict[str, list[str]] = defaultdict(list)
    for doubt, doubted in matcher.doubts.items():
        for path in doubted:
            by_reason[_reason(doubt, path, matcher, convention)].append(path)
    left = [(path, why) for why, doubted in by_reason.items() for path in doubted]
    left.sort(key=lambda pair: "best" not in base_name(pair[0]))
    unmatched = tuple(info(path, why) for path, why in left[:_MOST_UNMATCHED])
    notes = [_note(doubted, why) for why, doubted in by_reason.items()]
    return segments, unmatched, [NO_CHECKPOINT] if not paths and line.monitor else notes


def _evidence(name: numbers.CheckpointName, convention: Convention) -> str:
    if name.numbered:
        return "Matched by the number in its name; the log does not record saves."
    if base_name(name.path) == convention.last_file:
        return f"{convention.name} saves its latest weights here."
    return f"{convention.name} chose it by {convention.best_by}, which was highest at this epoch."


def _reason(doubt: Doubt, path: str, matcher: Matcher, convention: Convention) -> str:
    chosen = f"{convention.name} chose it by {convention.best_by}"
    if doubt == "fitness":
        epochs = " or ".join(map(str, matcher.rivals[:5]))
        return f"{chosen}. That was highest at epoch {epochs}, and the log does not tell which."
    if doubt == "unnumbered" and convention.best_by and base_name(path).startswith("best"):
        return f"{chosen}, and does not log when."
    return _REASONS[doubt]


def _note(paths: Sequence[str], why: str) -> str:
    listed = ", ".join(base_name(path).removesuffix(".index") for path in paths[:3])
    more = f" and {len(paths) - 3} more" if len(paths) > 3 else ""
    return f"Not matched to an epoch: {listed}{more}. {why}"


def _format(path: str, convention: Convention) -> str:
    by_name = {**convention.formats, r"\.safetensors$": "safetensors"}
    name = base_name(path)
    return next((f for p, f in by_name.items() if matches(p, name)), None) or formats.guess(path)


def _locate(path: str, listed: str, why: str, file_index: FileIndex) -> CheckpointLocation:
    if is_url(path):
        try:
            size = file_index.state(listed).size if path == listed else None
        except OSError:  # A folder is no object.
            size = None
        return CheckpointLocation(path, "inferred", why, size)
    try:
        members = stats_of(path, members_of(path, disk := storage_for(path)), disk)
    except OSError:
        return CheckpointLocation(path, "inferred", why)
    size = sum(member.size for member in members.values())
    if not members and not os.path.isdir(path):
        return CheckpointLocation(path, "missing", "It was there when the log was last read.")
    return CheckpointLocation(path, "inferred", why, size)
