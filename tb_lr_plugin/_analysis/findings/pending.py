"""Declarations for the modules that do not declare their own rules yet."""

from collections.abc import Callable
from typing import Any

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.finding import Finding
from tb_lr_plugin._analysis.findings.rule import Detection, Rule, rule


def declared_for(module: Any) -> list[Rule]:
    def declare(code: str, check: Callable[[CheckedRun], Finding | None], **fields: Any) -> Rule:
        def detect(checked: CheckedRun) -> Detection | None:
            found = check(checked)
            if found is None or found.code != code:
                return None
            return Detection(found.step, found.message, found.problem)

        return rule(code, doc=module.__doc__, **fields)(detect)

    def lost(checked: CheckedRun) -> Finding | None:
        return module.check(checked.run, checked.files) if checked.files else None

    return [declare("best-not-restorable", lost, topic="checkpoints", reads_files=True)]
