"""Gives a third-party run its inferred checkpoints, and says which files it left out and why."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation, Segment
from tb_lr_plugin._checkpoints import contents, fingerprints, formats
from tb_lr_plugin._checkpoints.formats import huggingface
from tb_lr_plugin._checkpoints.formats.torch import roles
from tb_lr_plugin._checkpoints.members import members_of, stats_of
from tb_lr_plugin._checkpoints.snippets.position import FIRST_EPOCH
from tb_lr_plugin._read.existing import numbers
from tb_lr_plugin._read.existing.conventions import Convention, matches
from tb_lr_plugin._read.existing.matching import Doubt, Match, Matcher
from tb_lr_plugin._read.existing.places import CheckpointFiles
from tb_lr_plugin._read.existing.timeline import SavePoint, Timeline
from tb_lr_plugin._read.file_index import FileIndex
from tb_lr_plugin._storage import storage_for
from tb_lr_plugin._storage.paths import base_name, parent
from tb_lr_plugin._words import counted

NO_CHECKPOINT = "No checkpoint was found."

#: A folder that a thousand runs share may hold thousands of files. The notes count them all.
_MOST_SHARED = 50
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
    line: Timeline, home: str, found: CheckpointFiles, file_index: FileIndex
) -> tuple[list[Segment], tuple[CheckpointInfo, ...], list[str]]:
    """Matches the checkpoint files `found` to the steps of a third-party log that saved them.

    Returns the run's segments with their checkpoints, the files that match no step, and notes for
    the user on why.
    """
    convention = line.convention
    paths = sorted((p for p in found.paths if _may_hold_model(p, home, convention)), key=_natural)
    if not paths:
        notes = [NO_CHECKPOINT] if line.monitor else []
        return [built.segment for built in line.attempts], (), notes
    matcher = Matcher(line, home, found, file_index)
    matcher.match([numbers.parse(path) for path in paths])
    folders = dict(found.contents)

    def info(listed: str, why: str, moment: SavePoint | None = None) -> CheckpointInfo:
        """Describes one file as a checkpoint. `why` says how it was matched, or why it was not."""
        path, kind = listed.removesuffix(".index"), _format(listed, convention)
        details: dict[str, object] = dict(huggingface.of_names(folders.get(path, ())))
        if line.attempts[-1].final and base_name(path) in ("best.pt", convention.last_file):
            details["stripped"] = True
        if line.by_epoch and line.shift:
            details[FIRST_EPOCH] = 0
        step, epoch = (moment.step, moment.epoch) if moment else (0, None)
        metrics = line.metrics(moment) if moment else {}
        possible = matcher.possible.get(listed, [])
        if len(epochs := sorted({m.epoch for m in possible if m.epoch is not None})) == 2:
            why = f"{why} It may be of epoch {epochs[0]} or {epochs[1]}."
        locate = partial(_locate, path, listed, kind, why, file_index)
        steps = tuple(sorted({moment.step for moment in possible}))
        return CheckpointInfo(
            path, step, epoch, metrics, kind, details, locate, possible_steps=steps
        )

    saves: list[list[CheckpointInfo]] = [[] for _ in line.attempts]
    for match in sorted(matcher.matched, key=_model_first):
        saves[match.moment.attempt].append(info(match.name.path, match.evidence, match.moment))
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
            by_reason[_reason(doubt, path, convention)].append(path)
    left = [
        (path, why)
        for why, doubted in by_reason.items()
        for path in doubted
        if path not in matcher.untied
    ]
    left.sort(key=lambda pair: "best" not in base_name(pair[0]))
    unmatched = tuple(
        info(path, why) for path, why in left[: _MOST_SHARED if found.shared else None]
    )
    notes = [_note(doubted, why) for why, doubted in by_reason.items()]
    if strays := sorted(matcher.untied.difference(matcher.doubts.get("shared", ()))):
        notes.append(_note_on_strays(strays))
    return segments, unmatched, notes


def _may_hold_model(path: str, home: str, convention: Convention) -> bool:
    """Returns whether a file counts as a checkpoint. If its name says no, its content decides.

    Only such files are opened here, since a refresh must not open every checkpoint of every run.
    """
    kind = _format(path, convention)
    if path.endswith(".zip") and kind == formats.UNKNOWN:
        return formats.describe(path).format != formats.UNKNOWN
    # The name of the run, which may be "adam", says nothing about what a file holds.
    name = base_name(path).removeprefix(base_name(home).partition(".")[0])
    if roles.role_by_name(name) == "model" or "keras" in kind:
        return True
    described = formats.describe(path)
    return formats.holds_weights(described.format, described.details, base_name(path))


def _natural(path: str) -> list[str | int]:
    """Returns a key that sorts "epoch_2" before "epoch_10"."""
    pieces = re.split(r"([0-9]{1,15})", path)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _model_first(match: Match) -> tuple[int, bool, bool]:
    """Returns a key that sorts checkpoints by step, then numbered and unaveraged ones first."""
    name = match.name
    return match.moment.step, not name.numbered, roles.names_an_average(base_name(name.path))


def _reason(doubt: Doubt, path: str, convention: Convention) -> str:
    """Returns the sentence that tells the user why a file was not matched."""
    chosen = convention.how_best_is_chosen
    if doubt == "fitness":
        return f"{chosen}, and the log does not tell at which epoch that was highest."
    if doubt == "unnumbered" and convention.best_by and "best" in base_name(path):
        return f"{chosen}, and does not log when."
    return _REASONS[doubt]


def _note(paths: Sequence[str], why: str) -> str:
    """Returns the run's note on the files that were not matched for one reason."""
    names = [base_name(path).removesuffix(".index") for path in paths]
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return f"Not matched to an epoch: {', '.join(names[:3])}{more}. {why}"


def _note_on_strays(paths: Sequence[str]) -> str:
    """Returns a note for the user on checkpoints outside the run's folder that seem not its own."""
    count = counted(len(paths), "file")
    return (
        f"{count} in {parent(paths[0])} could not be tied to this run, by name, number or time. "
        "If its checkpoints are there, name that folder as the checkpoint directory."
    )


def _format(path: str, convention: Convention) -> str:
    """Returns the format that a file's name implies, in the logs of this writer."""
    name = base_name(path)
    fits = (kind for pattern, kind in convention.formats.items() if matches(pattern, name))
    return next(fits, None) or formats.guess(path)


def _locate(
    path: str, listed: str, kind: str, why: str, file_index: FileIndex
) -> CheckpointLocation:
    """Returns where a checkpoint is now, with its size and whether it holds a model.

    `listed` is the file that stands for it, `kind` its format, and `why` how it was matched.
    """
    if not (storage := storage_for(path)).instant:
        try:
            size = file_index.state(listed).size if path == listed else None
        except OSError:  # A folder is no object.
            size = None
        where = CheckpointLocation(path, "inferred", why, size)
        return contents.marked(where, contents.by_details(kind, {}, size, ""))
    try:
        members = stats_of(path, members_of(path, storage), storage)
    except OSError:
        return CheckpointLocation(path, "inferred", why)
    if not members and not os.path.isdir(path):
        return CheckpointLocation(path, "missing", "It was there when the log was last read.")
    size = sum(member.size for member in members.values())
    no_model = contents.by_content(path, kind, size, fingerprints.stamp(members))
    return contents.marked(CheckpointLocation(path, "inferred", why, size), no_model)
