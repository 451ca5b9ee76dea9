"""The record of a range test."""

from tb_lr_plugin._format.fields import Fields


class RangeTest(Fields, frozen=True):
    """The result of a range test: the loss at each of a range of rates. Its attempt trains nothing.

    The three lists have one length, and every number is finite: a test ends before the first loss
    that is not.
    """

    #: They rise by a constant factor. With several parameter groups, those of the largest.
    rates: list[float] = []
    losses: list[float] = []
    #: The moving average of the losses, from which the suggestion is read.
    smoothed: list[float] = []
    suggestion: float | None = None
    #: Why there is no suggestion, as a sentence.
    reason: str | None = None
