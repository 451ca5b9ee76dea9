"""Declarations for the modules that do not declare their own rules yet."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.finding import Finding
from tb_lr_plugin._analysis.findings.needs import OWN_LOG
from tb_lr_plugin._analysis.findings.rule import Detection, Need, Rule, rule


def declared_for(module: Any) -> list[Rule]:
    def declare(code: str, check: Callable[[CheckedRun], Finding | None], **fields: Any) -> Rule:
        def detect(checked: CheckedRun) -> Detection | None:
            found = check(checked)
            if found is None or found.code != code:
                return None
            return Detection(found.step, found.message, found.problem)

        return rule(code, doc=module.__doc__, **fields)(detect)

    def with_checkpoint(checked: CheckedRun) -> Finding | None:
        from tb_lr_plugin._analysis.findings import divergence

        found: Finding | None = module.check(checked)
        if found and found.problem and checked.files:
            sentence = divergence.last_good_checkpoint(checked.run, found, checked.files.find)
            return replace(found, message=f"{found.message} {sentence}")
        return found

    name = module.__name__.rpartition(".")[2]
    hides = ("still-improving",)
    if name == "outcome":
        going = "the run is still going, or was killed"
        ended = Need("an end", going, lambda checked: checked.last.outcome, after=OWN_LOG)
        return [
            declare("run-failed", module.check, topic="run", needs=(ended,)),
            declare("run-interrupted", module.check, topic="run"),
        ]
    if name in ("non_finite", "divergence"):
        code = "non-finite" if name == "non_finite" else "loss-diverged"
        return [declare(code, with_checkpoint, topic="loss", explains=hides, reads_files=True)]
    if name == "improving":
        topics = ("rate", "resume", "trainer", "weights", "loss", "run", "checkpoints")
        return [declare("still-improving", module.check, topic="run", symptom_of=topics)]

    def lost(checked: CheckedRun) -> Finding | None:
        return checked.files and module.check(checked.run, checked.files)  # type: ignore[no-any-return]

    return [declare("best-not-restorable", lost, topic="checkpoints", reads_files=True)]
