"""Assembles a third-party run: it finds the attempts, the units, one axis and the checkpoints."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tb_lr_plugin._analysis.attempts import lineage
from tb_lr_plugin._analysis.model import RunData, Segment
from tb_lr_plugin._read.existing import axes, checkpoints, restarts, segments, units
from tb_lr_plugin._read.existing.places import CheckpointFiles
from tb_lr_plugin._read.existing.tags import SortedTags, TagSeries
from tb_lr_plugin._read.existing.timeline import Timeline
from tb_lr_plugin._read.file_index import FileIndex
from tb_lr_plugin._words import listed

_LABELS = {"step": "step", "epoch": "epoch", "other": "logged step"}


def assemble(
    name: str, home: str, tags: SortedTags, found: CheckpointFiles, file_index: FileIndex
) -> RunData:
    """Builds a run from a third-party log's series and the checkpoint files `found` near it.

    It splits the series at restarts, puts them on one axis of steps, and matches the files to
    steps. `tags` must have a learning rate or a metric.
    """
    attempts, leader = restarts.split(tags)
    counted = units.infer(tags, attempts, leader)
    alignment = axes.align(tags, counted, attempts)
    monitor, rate = tags.monitor, next(iter(tags.rates), None)
    separate = None
    if monitor and rate and (monitor in alignment.apart) != (rate in alignment.apart):
        separate = _LABELS[counted.of[monitor]], _LABELS[counted.of[rate]]
    aligned = not (separate or monitor in alignment.apart or rate in alignment.apart)
    built = segments.build(tags, leader, alignment.attempts, aligned)

    main = monitor or counted.reference
    line = Timeline(
        built,
        tags.convention,
        monitor.name if monitor else None,
        by_epoch=counted.of[main] == "epoch",
        shift=counted.shift[main],
        has_steps=counted.of[counted.reference] == "step" and main not in alignment.apart,
    )
    whole, unmatched, doubts = checkpoints.attach(line, home, found, file_index)
    return RunData(
        name,
        tuple(_with_out_of_order(lineage(whole), built)),
        monitor=line.monitor,
        notes=(*_notes(tags, counted, alignment, separate), *doubts),
        as_logged=True,
        separate_axes=separate,
        unmatched=unmatched,
        rival_metrics=tuple(series.name for series in tags.rivals),
        epoch_doubt=_epoch_doubt(tags, counted),
    )


def _with_out_of_order(
    line: Sequence[Segment], built: Sequence[segments.BuiltAttempt]
) -> Iterator[Segment]:
    """Yields the segments, with a side branch after each attempt that logged scores out of order.

    The branch comes after its attempt, so that a score measured again does not count as the earlier
    one.
    """
    for segment, following in zip(line, [*line[1:], None], strict=True):
        yield segment
        out_of_order = built[segment.attempt].out_of_order
        if out_of_order and (following is None or following.attempt != segment.attempt):
            steps = [
                int(step) for readings in out_of_order.values() for step in readings.steps[[0, -1]]
            ]
            yield replace(
                segment,
                start=min(steps) - 1,
                end=max(steps),
                rates={},
                metrics=out_of_order,
                checkpoints=(),
                abandoned=True,
            )


def _notes(
    tags: SortedTags,
    counted: units.Units,
    alignment: axes.Alignment,
    separate: tuple[str, str] | None,
) -> Iterator[str]:
    """Yields the sentences that tell the user what was missing from the log, or was inferred."""
    if not tags.rates:
        yield "No learning rate was found in the log. If a tag holds it, name it as the rate tag."
    if tags.monitor is None:
        choose = " Choose a metric to judge it by." if tags.metrics else ""
        yield f"No validation metric was logged, so there is no best epoch.{choose}"
    elif not tags.validated:
        yield (
            f"No validation metric was logged, so its default metric is {tags.monitor.name}, "
            "the reward of its training episodes."
        )
    elif tags.rivals:
        yield f"Its default metric is {tags.monitor.name}. It could also be {_names(tags.rivals)}."
    if tags.had_placeholders:
        yield "Zeros or values of -1 that were logged in place of a validation are left out."
    if tags.convention.note:
        yield tags.convention.note
    if counted.of[counted.reference] == "epoch":
        yield "The log counts only epochs, so its steps are epochs."
    if doubt := _epoch_doubt(tags, counted):
        yield doubt
    if separate:
        yield (
            f"The metric is logged by {separate[0]} and the rate by {separate[1]}, and nothing in "
            "the log aligns the two, so they have separate axes."
        )
    elif alignment.apart:
        yield f"Nothing in the log aligns {_names(alignment.apart)} with the run's steps."
    if placed := [t for t in (tags.monitor, *tags.rates) if t and t in alignment.by_clock]:
        order = "the order of the rows" if counted.reference.unit else "wall time"
        yield (
            f"Placed by {order}, at the latest step of {counted.reference.name} that was logged "
            f"before: {_names(placed)}."
        )


def _epoch_doubt(tags: SortedTags, counted: units.Units) -> str | None:
    """Returns a warning if a table's validation at epoch 0, shown as epoch 1, may precede training.

    A writer that is known to count from 1 has no such row, so its 0 is an early version's count.
    """
    monitor = tags.monitor
    if not monitor or monitor.unit != "epoch" or tags.convention.first_epoch == 1:
        return None
    if monitor.points.steps[0] != 0 or counted.shift[monitor] != 1:
        return None
    return (
        "The table's epoch 0 is taken for the first epoch of training, and is shown as epoch "
        "1. If that row was measured before training, each epoch is shown one too high."
    )


def _names(series: Sequence[TagSeries]) -> str:
    """Returns the names of the first few series, as a list in a sentence."""
    return listed((each.name for each in series), most=3)
