"""`tb-lr export`."""

import os
import sys
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

import click

from tb_lr_plugin._analysis.export import Format
from tb_lr_plugin._checkpoints.restorable import export_table
from tb_lr_plugin._cli import common


@click.command()
@common.reads_logs
@common.run_option
@click.option(
    "--format",
    "form",
    type=click.Choice(get_args(Format)),
    help="By default json for a FILE that ends in .json, else csv.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="The file to write, in place of the standard output.",
)
def export(runs: common.Runs, run: str | None, form: Format | None, output: Path | None) -> None:
    """Write every raw point and checkpoint as one tidy table.

    \b
    Examples:
      tb-lr export runs -o runs.csv
      tb-lr export runs --run cosine --format json | jq '.[] | select(.kind == "checkpoint")'
    """
    form = form or ("json" if output and output.suffix.lower() == ".json" else "csv")
    chunks = export_table(common.select(runs, run), form)
    if output is None or str(output) == "-":
        # Flushed here, a closed pipe is click's to handle, and it ends quietly.
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
        return
    try:
        _write(output, chunks)
    except OSError as error:
        raise click.ClickException(f"Could not write {output}: {error}") from error


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    """Writes the chunks to a file, which a failure leaves as it was."""
    if path.exists() and not path.is_file():  # A device or a pipe cannot be replaced.
        with path.open("wb") as file:
            file.writelines(chunks)
        return
    path = path.resolve()
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            file.writelines(chunks)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
