"""`tb-lr explain`."""

import difflib
import shutil
import textwrap
from collections.abc import Iterator

import click

from tb_lr_plugin._analysis.findings import RULES
from tb_lr_plugin._analysis.findings.rule import Rule
from tb_lr_plugin._cli import common
from tb_lr_plugin._words import listed

#: Prose wraps at this column even in a wider terminal, as the commands' help does.
_MAX_WIDTH = 100


def known_code(code: str) -> str:
    """Returns `code` if a diagnostic check has it, or raises a usage error with a close match."""
    if code not in RULES:
        near = difflib.get_close_matches(code, list(RULES), n=1)
        hint = f"Did you mean {near[0]}?" if near else "`tb-lr explain` lists them."
        raise click.BadParameter(f"No check has the code {code!r}. {hint}")
    return code


@click.command()
@click.argument("code", type=known_code, required=False)
def explain(code: str | None) -> None:
    """Tell when a check fires and why, or list the checks.

    \b
    Examples:
      tb-lr explain
      tb-lr explain rate-zero
    """
    if code is None:
        common.print_table(["code", "fires when"], [[r.code, r.summary] for r in RULES.values()])
        return
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH)
    click.secho(code, bold=True)
    for paragraph in _paragraphs(RULES[code]):
        click.echo(f"\n{textwrap.fill(paragraph, width, break_on_hyphens=False)}")


def _paragraphs(rule: Rule) -> Iterator[str]:
    """Yields the paragraphs that `tb-lr explain` prints for one diagnostic check.

    They are its documentation, the data it needs, the findings it hides, whether it warns during
    training, and how to ignore it.
    """
    yield from (" ".join(paragraph.split()) for paragraph in rule.doc.split("\n\n"))
    if rule.needs:
        yield f"It needs {listed(need.name for need in rule.needs)}."
    if rule.explains:
        yield f"Beside it, these findings are left out: {', '.join(rule.explains)}."
    if rule.warns:
        yield "When its problem is certain early on, there is one warning during training."
    yield f"To accept it: tb-lr check LOGDIR --ignore {rule.code}"
