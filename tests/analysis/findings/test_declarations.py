"""What follows from the rules' declarations: the manual, `tb-lr explain`, and what is left out."""

import importlib
import pkgutil
from dataclasses import replace

from click.testing import CliRunner

from tb_lr_plugin._analysis import findings as package
from tb_lr_plugin._analysis.findings import RULES, Finding, in_order, review
from tb_lr_plugin._analysis.findings.rule import Rule
from tb_lr_plugin._cli.check import check
from tb_lr_plugin._cli.explain import explain
from tests.analysis.findings import manual
from tests.analysis.findings.plain import by_hand
from tests.logs import data_of


def test_the_manual_is_current():
    page = manual.PAGE.read_text(encoding="utf-8")
    assert page == manual.current_page(), "Run `python -m tests.analysis.findings.manual`."
    assert all(f"| `{code}`" in page for code in RULES)


def test_every_declared_rule_is_in_use_under_a_code_of_its_own():
    names = (module.name for module in pkgutil.iter_modules(package.__path__))
    modules = [importlib.import_module(f"{package.__name__}.{name}") for name in names]
    declared = {v for module in modules for v in vars(module).values() if isinstance(v, Rule)}
    assert declared == set(RULES.values())


def test_any_two_problems_leave_one_standing():
    assert {code for rule in RULES.values() for code in rule.explains} <= set(RULES)
    for one in RULES:
        for other in RULES:
            # A symptom is only ever a note where its own topic would explain it.
            pair = [
                Finding(code, 1, "", RULES[code].topic not in RULES[code].symptom_of)
                for code in (one, other)
            ]
            assert in_order(pair), (one, other)


def test_a_symptom_gives_way_to_a_problem_and_not_to_a_note():
    flat, zero = Finding("loss-flat", 1, ""), Finding("rate-zero", 2, "")
    assert in_order([flat, zero]) == [zero]
    note = replace(zero, problem=False)
    assert in_order([note, flat]) == [flat, note]


def test_a_rule_that_raises_spoils_nothing_else(tmp_path, monkeypatch):
    broken = replace(RULES["decay-compounds"], detect=lambda checked: 1 / 0)
    monkeypatch.setitem(RULES, broken.code, broken)
    by_hand(tmp_path, lambda step: 0.1 * (step < 10))
    result = review(data_of(tmp_path))
    assert [finding.code for finding in result.findings] == ["rate-zero"]
    assert [gap.codes for gap in result.unchecked if gap.traceback] == [("decay-compounds",)]

    printed = CliRunner().invoke(check, [str(tmp_path)]).output
    assert "because the check failed with ZeroDivisionError" in printed
    assert "Traceback" not in printed
    assert (
        "Traceback" in CliRunner().invoke(check, [str(tmp_path)], env={"TB_LR_DEBUG": "1"}).output
    )


def test_explain_lists_the_checks_and_tells_of_each():
    listed = CliRunner().invoke(explain).output.splitlines()[1:]
    assert [line.split()[0] for line in listed] == list(RULES)
    for code, rule in RULES.items():
        words = " ".join(CliRunner().invoke(explain, [code]).output.split())
        assert words.startswith(f"{code} {rule.summary} ")
        assert "{" not in words, "The documentation has thresholds, and is no f-string."
    result = CliRunner().invoke(explain, ["zero"])
    assert (result.exit_code, "No check has the code 'zero'" in result.output) == (2, True)
