"""`tb-lr report`."""

from pathlib import Path

import click

from tb_lr_plugin._cli import common
from tb_lr_plugin._server.report import page


@click.command()
@common.reads_logs
@common.run_option
@common.metric_option
@common.mode_option
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The HTML file to write.",
)
def report(
    found: common.Runs, run: str | None, metric: str | None, mode: str | None, output: Path
) -> None:
    """Write the tab as one HTML file that needs no server.

    \b
    Examples:
      tb-lr report runs -o report.html
      tb-lr report runs --run cosine --metric val_accuracy -o cosine.html
    """
    logdir, directory = common.log_source()
    text = page(
        common.select(found, run),
        metric,
        mode,
        problems=directory.problems,
        log_dir=logdir,
        range_tests={} if run else directory.range_tests(),
    )
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise click.FileError(str(output), error.strerror) from error
    click.echo(f"Wrote {output} ({len(text) / 1e6:.1f} MB).", err=True)
