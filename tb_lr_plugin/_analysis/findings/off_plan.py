"""`off-plan`: the applied rate leaves the plan."""

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.departures import (
    DRIFT,
    MAX_SLACK,
    PEAK_TOLERANCE,
    SLACK_SHARE,
    TOLERANCE,
)
from tb_lr_plugin._analysis.findings.needs import OWN_LOG
from tb_lr_plugin._analysis.findings.rule import Detection, Need, rule
from tb_lr_plugin._analysis.marks import format_rate

_PLAN = Need(
    "a plan",
    "the run has no plan",
    lambda checked: any(part.plan for part in checked.run.active),
    after=OWN_LOG,
)


@rule(
    "off-plan",
    topic="rate",
    needs=(_PLAN,),
    doc=f"""
    The applied rate leaves the run's plan.

    Two rates agree within {TOLERANCE:.1%}, plus {PEAK_TOLERANCE:g} of the plan's peak. A rate may
    also run early or late, since a loop may count from 1 and loss scaling skips updates: by
    {SLACK_SHARE:.0%} of the plan's length (1 to {MAX_SLACK} steps, and {MAX_SLACK} under known loss
    scaling), plus {DRIFT:.1%} of the steps so far.
    """,
)
def off_plan(checked: CheckedRun) -> Detection | None:
    """Detects the first step at which the applied learning rate differs from the planned one."""
    if not checked.departures:
        return None
    name, segment, found = min(checked.departures, key=lambda item: item[2].first)
    rates = [format_rate(rate) for rate in (found.applied, found.planned)]
    if rates[0] == rates[1]:
        rates = [f"{rate:.5g}" for rate in (found.applied, found.planned)]
    where = "there" if found.step == found.first else f"at {checked.at(found.step)}"
    again = " If the change is meant, preview the new schedule." if segment.previewed else ""
    return Detection(
        found.first,
        f"{checked.rate_of(name)} leaves the plan at {checked.at(found.first)}: {where} it is "
        f"{rates[0]}, and the plan has {rates[1]}. Look for other code that sets the rate, or a "
        f"schedule that is stepped more or less often than planned.{again}",
    )
