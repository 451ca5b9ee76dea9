"""For tests of the lines by which a resume changes the rate."""

from unittest import mock

from tb_lr_plugin._checkpoints import snippets


def with_new_rate(code):
    """The snippet, with the lines that it suggests taken out of their comment."""
    assert "\n#   " in code
    return code.replace("\n#   ", "\n")


def resume_with_new_rate(checkpoint):
    """The same for a run that has no finding about its rate."""
    with mock.patch.object(snippets, "_rate_finding", return_value="rate-zero"):
        return with_new_rate(checkpoint.snippet("resume"))
