"""Compares what a trainer's arguments ask for with what the trainer did."""

from collections.abc import Iterator

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.needs import OWN_LOG
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.model import Segment
from tb_lr_plugin._format.evidence import Request

#: A warm-up did not happen if the very first rate is this share of the highest.
FULL_RATE = 0.99
#: A warm-up of fewer steps begins at half of its rate or more, and is hard to miss.
MIN_WARMUP = 3
# The schedules of the Hugging Face Trainer that take no warm-up, with what to use instead.
_WITHOUT_WARMUP = {
    "constant": "Use 'constant_with_warmup'.",
    "reduce_lr_on_plateau": "Remove the warm-up, or choose another schedule.",
}


@rule(
    "argument-ignored",
    topic="trainer",
    needs=(OWN_LOG,),
    warns=("first updates",),
    doc="""
    The Hugging Face Trainer did not do what one of its arguments asks for.

    Four arguments are compared with the run. `resume_from_checkpoint` names a checkpoint, and the
    training began at step 0. `load_best_model_at_end` is set, and the training ended with other
    weights than those of its best evaluation. A warm-up is asked for, and the first update has
    the full rate. `learning_rate` is set, and no group has that base rate.

    The last two are notes where an optimizer or a scheduler of your own may have replaced the
    Trainer's on purpose. Other trainers record no arguments, so the rule is silent for them.
    """,
)
def argument_ignored(checked: CheckedRun) -> Detection | None:
    """Detects Hugging Face Trainer arguments that had no effect, such as a warm-up or a resume."""
    found = [*_of_the_start(checked), *_of_the_last_attempt(checked.last)]
    if not found:
        return None
    found.sort(key=lambda one: not one.problem)
    return Detection(found[0].step, " ".join(one.message for one in found), found[0].problem)


def _requests(segment: Segment) -> list[Request]:
    """Returns the records of what the trainer's arguments asked for in this segment."""
    return [record.request for _, record in segment.evidence if record.request]


def _of_the_start(checked: CheckedRun) -> Iterator[Detection]:
    """Yields a finding if the Trainer's warm-up or `learning_rate` argument had no effect.

    It looks at the latest training that began at its step 0.
    """
    fresh = (p for p in reversed(checked.run.active) if any(not r.step for r in _requests(p)[:1]))
    attempt = next(fresh, None)
    if attempt is None or not checked.run.rate:
        return
    request, first_step = _requests(attempt)[0], attempt.start + 1
    # With a note, the optimizer has a say in the rate.
    if any(group.note for group in attempt.groups.values()):
        return
    curves = [curve.outline.values for curve in attempt.rates.values() if len(curve) >= MIN_WARMUP]
    at_once = [rates[0] >= FULL_RATE * rates.max() > 0 for rates in curves if rates.any()]
    if request.warmup_steps >= MIN_WARMUP and at_once and all(at_once):
        fix = _WITHOUT_WARMUP.get(request.schedule or "")
        cause = (
            f"lr_scheduler_type={request.schedule!r} ignores a warm-up. {fix}"
            if fix
            else "A scheduler of your own replaces the one that the arguments describe."
        )
        yield Detection(
            first_step,
            f"A warm-up of {request.warmup_steps:,} steps was asked for, but the first update had "
            f"the full rate. {cause}",
            problem=fix is not None,
        )
    settings = (group.settings.get("base_lr") for group in attempt.groups.values())
    bases = [base for base in settings if isinstance(base, float)]
    if request.rate and bases and not np.isclose(bases, request.rate, atol=0).any():
        yield Detection(
            first_step,
            f"learning_rate is {format_rate(request.rate)}, but the optimizer's base rate is "
            f"{format_rate(max(bases))}. An optimizer of your own keeps its own rate.",
            problem=False,
        )


def _of_the_last_attempt(attempt: Segment) -> Iterator[Detection]:
    """Yields a finding if `resume_from_checkpoint` or `load_best_model_at_end` had no effect."""
    if not (requests := _requests(attempt)):
        return
    began, ended = requests[0], requests[-1]
    if began.resume_from and not began.step:
        yield Detection(
            attempt.start + 1,
            f"The arguments ask to resume from {began.resume_from}, but the training began at step "
            "0, and may overwrite the earlier checkpoints. The Trainer resumes only with "
            "trainer.train(resume_from_checkpoint=...).",
        )
    if ended.best_step is not None and ended.final_step not in (None, ended.best_step):
        yield Detection(
            attempt.end,
            f"load_best_model_at_end is set, but the Trainer ended with the weights of its step "
            f"{ended.final_step:,}, and its best evaluation was at step {ended.best_step:,}. It "
            "can load only what it has saved, so make save_steps the same as eval_steps.",
        )
