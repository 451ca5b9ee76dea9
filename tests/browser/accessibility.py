"""Checks a page with axe-core, which is one of the frontend's development packages."""

from pathlib import Path

from playwright.sync_api import Frame

AXE = Path(__file__).parents[2] / "frontend" / "node_modules" / "axe-core" / "axe.min.js"


def serious_violations(frame: Frame) -> list[str]:
    """A line for each element with a serious or critical violation."""
    # TensorBoard's policy would refuse a script element, and does not apply to the debugger.
    frame.evaluate(AXE.read_text(encoding="utf-8"))
    violations = frame.evaluate("axe.run({ resultTypes: ['violations'] }).then(r => r.violations)")
    return [
        f"{violation['id']} at {node['target']}: {node['failureSummary']}"
        for violation in violations
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"]
    ]
