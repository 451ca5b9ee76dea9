"""`off-plan`: the applied rate leaves the plan."""

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.finding import Finding
from tb_lr_plugin._analysis.marks import format_rate


def check(checked: CheckedRun) -> Finding | None:
    if not checked.departures:
        return None
    name, segment, found = min(checked.departures, key=lambda item: item[2].first)
    rates = [format_rate(rate) for rate in (found.applied, found.planned)]
    if rates[0] == rates[1]:
        rates = [f"{rate:.5g}" for rate in (found.applied, found.planned)]
    where = "there" if found.step == found.first else f"at {checked.at(found.step)}"
    again = " If the change is meant, preview the new schedule." if segment.previewed else ""
    return Finding(
        "off-plan",
        found.first,
        f"{checked.rate_of(name)} leaves the plan at {checked.at(found.first)}: {where} it is "
        f"{rates[0]}, and the plan has {rates[1]}. Look for other code that sets the rate, or a "
        f"schedule that is stepped more or less often than planned.{again}",
    )
