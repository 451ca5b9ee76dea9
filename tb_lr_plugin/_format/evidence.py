"""The record of what the findings reason from, beyond the rates and the metrics."""

from tb_lr_plugin._format.fields import Fields


class Evidence(Fields, frozen=True):
    """What was seen of an optimizer and its scheduler, up to the event's step."""
