"""Reads a suggested rate from the losses of a range test."""

from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._format.range_test import RangeTest


def sentence(test: RangeTest) -> str:
    """What the test found, for the terminal, a notebook and the tab."""
    if test.suggestion is None:
        return f"The range test suggests no rate. {test.reason or ''}".strip()
    return f"The range test suggests a rate of {format_rate(test.suggestion)}."
