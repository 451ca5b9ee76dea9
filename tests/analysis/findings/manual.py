"""Writes the table in docs/details/checks.md from the rules' declarations. Run it with -m."""

import re

from tb_lr_plugin._analysis.findings import RULES
from tests.support import ROOT

PAGE = ROOT / "docs/details/checks.md"
_TABLE = re.compile(r"(?<=manual`\. -->\n).*?(?=<!-- The table ends\. -->)", re.DOTALL)


def table():
    rows = ["| Code | Fires when | Needs |", "|---|---|---|"]
    for rule in RULES.values():
        needs = ", ".join(need.name for need in rule.needs)
        rows.append(f"| `{rule.code}`{'*' if rule.warns else ''} | {rule.summary} | {needs} |")
    return "\n".join(["", *rows, "", ""])


def current_page():
    text, count = _TABLE.subn(lambda _: table(), PAGE.read_text(encoding="utf-8"))
    assert count == 1, f"{PAGE} has lost the comments around its table"
    return text


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
