"""The `tb-lr` command."""

import errno
import io
import os
import sys

import click

from tb_lr_plugin._cli.best import best
from tb_lr_plugin._cli.check import check
from tb_lr_plugin._cli.compare import compare
from tb_lr_plugin._cli.copy import copy
from tb_lr_plugin._cli.explain import explain
from tb_lr_plugin._cli.export import export
from tb_lr_plugin._cli.record import record
from tb_lr_plugin._cli.report import report
from tb_lr_plugin._cli.runs import runs
from tb_lr_plugin._cli.snippet import snippet


class _Commands(click.Group):
    """A click group that exits with no traceback when its output pipe is closed, on Windows too."""

    def invoke(self, ctx: click.Context) -> object:
        """Runs the subcommand, and exits quietly with status 1 on Windows's broken-pipe error."""
        try:
            return super().invoke(ctx)
        except OSError as error:
            # Click handles EPIPE. Windows answers a write to a closed pipe with EINVAL instead.
            if os.name != "nt" or error.errno != errno.EINVAL or error.filename:
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the last flush.
            ctx.exit(1)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="tb_lr_plugin")
def main() -> None:
    """Learning rates, best epochs and checkpoints from TensorBoard logs.

    \b
    Examples:
      tb-lr record -- python train.py
      tb-lr runs runs
      tb-lr best runs --metric val_accuracy
      tb-lr compare runs
      tb-lr snippet runs --kind resume > resume.py
      tb-lr copy runs model.keras
      tb-lr check runs

    The exit status is 0, 1 when nothing is found or a check fails, and 2 for wrong usage.
    """
    # Windows gives a redirected stream a code page, which lacks most of the letters in the world.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


for command in (runs, best, compare, snippet, copy, check, explain, export, report, record):
    main.add_command(command)
