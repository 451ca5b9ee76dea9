"""The record of what the findings reason from, beyond the rates and the metrics."""

from typing import Any, Literal

from tb_lr_plugin._format.fields import Count, Fields

#: The name of Keras's callback that asks a function for the rate of each epoch.
BY_EPOCH = "LearningRateScheduler"


class Plateau(Fields, frozen=True):
    """The state of a scheduler that cuts the rate when a metric stops improving."""

    mode: Literal["min", "max"]
    #: The best value that it has been given, which tells what it is given.
    best: float | None = None
    #: Before how many of the attempt's updates it had been stepped, once or more.
    occasions: Count = 0


class Scheduler(Fields, frozen=True):
    """The state of something that sets an optimizer's rate."""

    name: str
    #: How often it has been stepped. Only differences within an attempt are sure to count that.
    position: Count
    #: What it set the first group's rate to, if it has only just done so or is detached.
    rate: float | None = None
    #: Its arguments, in the first record that has it.
    settings: dict[str, Any] = {}
    plateau: Plateau | None = None
    #: It sets the rate of another optimizer, which has the same weights or a copy of them.
    detached: bool = False
    #: For a function that is known to be pure: the position at which its smooth decay is over.
    #: It is in the first record that has the scheduler.
    decay_ends: Count | None = None


class GroupState(Fields, frozen=True):
    """What a parameter group was given, and what became of its weights."""

    #: The rate that it was configured with, times any `lr_scale` of its own.
    configured: float | None = None
    #: It holds no tensor at all.
    empty: bool = False
    #: None of its weights had a gradient at any update that was looked at.
    no_gradients: bool = False
    #: For weights in half precision: their type, and the share of a sample of them that is still
    #: as it was at the first look.
    dtype: str | None = None
    unchanged: float | None = None
    #: The optimizer's count of updates when that was last measured.
    compared_after: Count | None = None


class WeightSample(Fields, frozen=True):
    """A few of an optimizer's weights, the same ones in every attempt."""

    #: After how many of the attempt's updates they had these values.
    updates: Count
    values: tuple[float, ...]


class Request(Fields, frozen=True):
    """What a trainer's arguments ask for, and what the trainer says that it did."""

    #: The trainer's own count of steps.
    step: Count = 0
    #: The length of the warm-up, and the kind of schedule as the arguments name it.
    warmup_steps: Count = 0
    schedule: str | None = None
    #: The rate, unless it is the trainer's default.
    rate: float | None = None
    #: A checkpoint to resume from, if it exists and has a trainer's state.
    resume_from: str | None = None
    #: At the end of a training that is to end with its best weights, in the trainer's steps: the
    #: best evaluation, and the weights that it did end with.
    best_step: Count | None = None
    final_step: Count | None = None


class Evidence(Fields, frozen=True):
    """A log record of the state of an optimizer and its schedulers, for diagnosing mistakes.

    It was seen after the update of the event's step.
    """

    #: Tells it from the attempt's other optimizers.
    optimizer: str = ""
    #: Its count of updates. Only differences within an attempt have a meaning.
    updates: Count = 0
    #: How many batches make an update, where the trainer says.
    accumulation: Count | None = None
    schedulers: tuple[Scheduler, ...] = ()
    #: By name, in the optimizer's order. Left out while they are as in its last record.
    groups: dict[str, GroupState] = {}
    #: The rate that its constructor was given, which loading a state does not change.
    built_with: float | None = None
    #: It had a state before the attempt's first update.
    restored: bool = False
    #: It has several groups, and no option but the rate could tell them apart.
    same_options: bool = False
    #: It bears the mark of a scheduler that was neither watched nor found.
    scheduler_unseen: bool = False
    #: It keeps a state that a resume should restore, such as Adam's moments.
    keeps_state: bool = False
    #: The samples that were read since its last record.
    weights: tuple[WeightSample, ...] = ()
    #: With this, the record is about the trainer, and its other fields say nothing.
    request: Request | None = None
