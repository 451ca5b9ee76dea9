"""The `tb-lr record` command, which starts a script with the hooks of `_launch` in its path."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import click

from tb_lr_plugin._cli import common
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._words import printable

#: Python imports the `sitecustomize` of this folder as it starts, and that installs the hooks.
_HOOKS = Path(__file__).parent.parent / "_launch" / "site"
#: With one of these options before the script, Python imports no `sitecustomize` of ours.
_ISOLATING = re.compile(r"-[bBdiOPqsuvx]*[EIS]")


def _checked_patterns(_: click.Context, __: click.Parameter, patterns: Sequence[str]) -> list[str]:
    """Returns the `--printed` patterns, after checking that each is a regex with a named group."""
    for pattern in patterns:
        try:
            names = set(re.compile(pattern).groupindex)
        except re.error as error:
            raise click.BadParameter(f"{pattern} is no regular expression: {error}.") from error
        if not names:
            raise click.BadParameter(
                f"{pattern} has no named group. Name each number, as in 'loss (?P<val_loss>\\S+)'."
            )
    return list(patterns)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--log-dir", metavar="DIR", help="By default a new, dated folder under runs/.")
@click.option("--monitor", metavar="M", help="By default the first validation score, by its name.")
@common.mode_option
@click.option(
    "--keep-best",
    metavar="K",
    type=click.IntRange(min=0),
    default=1,
    help="How many of the best checkpoints to keep; 1 by default.",
)
@click.option(
    "--printed",
    metavar="REGEX",
    multiple=True,
    callback=_checked_patterns,
    help="Read metrics from the printed lines that match. Each named group is a metric.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def record(
    log_dir: str | None,
    monitor: str | None,
    mode: str | None,
    keep_best: int,
    printed: list[str],
    command: Sequence[str],
) -> None:
    """Run a training script as it is, and record it.

    Keras, Lightning and Hugging Face's Trainer get their callback. In a plain torch script the
    optimizers and torch.save are followed, and scores come from SummaryWriter or --printed.

    \b
    Examples:
      tb-lr record -- python train.py --epochs 20
      tb-lr record --printed 'val loss (?P<val_loss>[\\d.]+)' -- torchrun train.py

    The exit status is the command's own.
    """
    try:
        settings = Settings.checked(log_dir, monitor, mode or "auto", keep_best)
    except (OSError, TypeError, ValueError) as error:
        raise click.UsageError(printable(str(error))) from error
    _check_that_hooks_reach(command)
    options = {
        "log_dir": log_dir and settings.log_dir,
        "monitor": monitor,
        "mode": mode or "auto",
        "keep_best": keep_best,
        "printed": printed,
        "scratch": tempfile.mkdtemp(prefix="tb-lr-record-"),
        "first_process": os.getpid(),
    }
    path = os.pathsep.join(filter(None, [str(_HOOKS), os.environ.get("PYTHONPATH")]))
    _become(command, {**os.environ, "PYTHONPATH": path, "TB_LR_RECORD": json.dumps(options)})


def _check_that_hooks_reach(command: Sequence[str]) -> None:
    """Raises a usage error if the command does not exist, or would not load our recording hooks.

    Python's -E, -I and -S keep them out. For a program other than Python or torchrun, it prints a
    note.
    """
    program = command[0]
    if shutil.which(program) is None:
        hint = f" Try: tb-lr record -- python {program}" if program.endswith(".py") else ""
        raise click.UsageError(f"{program} is no program that can be run.{hint}")
    if not Path(program).name.lower().startswith(("python", "torchrun")):
        common.remark(
            f"tb-lr record: each Python process that {program} starts will say what was captured. "
            "If none does, nothing was."
        )
        return
    for argument in command[1:]:
        if _ISOLATING.match(argument):
            raise click.UsageError(f"With {argument}, Python loads no hook of ours. Leave it out.")
        if not argument.startswith("-") or argument in ("-c", "-m"):
            return


def _become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replaces this process with the command, so that signals and the exit status are its own."""
    if sys.platform == "win32":
        # Windows cannot replace a process. The console sends its Ctrl-C to the command too.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command, env=environment))
    # Python ignores these two as it starts, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), environment)
