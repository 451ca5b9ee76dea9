"""The record of a range test."""

from tb_lr_plugin._format.fields import Fields


class RangeTest(Fields, frozen=True):
    """The attempt trains nothing: it holds the loss at each of a range of rates."""
