"""Which group's rate is the run's rate."""

import numpy as np

from tb_lr_plugin._analysis.model import RunData, Segment
from tb_lr_plugin._analysis.series import Curve, Series
from tb_lr_plugin._format.evidence import Evidence, GroupState
from tb_lr_plugin._format.records import Group


def attempt(*groups, frozen=()):
    """Each group is its name, its number of weights, its steps and its one rate."""
    rates = {
        name: Curve.of(Series(np.array(steps), np.full(len(steps), rate)))
        for name, _, steps, rate in groups
    }
    steps = [step for group in groups for step in group[2]]
    states = {name: GroupState(no_gradients=name in frozen) for name in rates}
    return Segment(
        0,
        min(steps) - 1,
        max(steps),
        rates=rates,
        groups={name: Group(name, weights=weights) for name, weights, _, _ in groups},
        evidence=((min(steps), Evidence(groups=states)),),
    )


def spans(*attempts):
    return [(phase.group.name, phase.first, phase.last) for phase in RunData("", attempts).phases]


def test_the_largest_group_that_trains():
    steps = range(1, 11)
    groups = [("frozen", 90, steps, 1e-5), ("zero", 80, steps, 0.0), ("head", 5, steps, 0.1)]
    run = RunData("", (attempt(*groups, ("body", 50, steps, 0.01), frozen=["frozen"]),))
    assert (run.overall, run.trained_groups) == ("body", ("body", "head"))
    assert run.rate.series().values.tolist() == [0.01] * 10


def test_a_smaller_group_stands_in_before_and_after_a_larger_one():
    part = attempt(("head", 5, range(1, 31), 0.1), ("body", 50, range(11, 21), 0.01))
    assert spans(part) == [("head", 1, 10), ("body", 11, 20), ("head", 21, 30)]
    assert (
        RunData("", (part,)).rate.series().values.tolist() == [0.1] * 10 + [0.01] * 10 + [0.1] * 10
    )


def test_optimizers_that_take_turns_make_one_phase():
    part = attempt(("critic", 5, range(1, 54), 0.1), ("generator", 50, range(5, 54, 5), 0.01))
    assert spans(part) == [("generator", 5, 50)]


def test_a_resume_begins_a_phase_only_if_it_trains_other_weights():
    first, second = (attempt(("all", 5, range(s, s + 10), 0.1)) for s in (1, 11))
    unfrozen = attempt(("all", 50, range(21, 31), 0.01))
    assert spans(first, second, unfrozen) == [("all", 1, 20), ("all", 21, 30)]


def test_a_run_in_which_nothing_trains_still_has_its_rate():
    part = attempt(("a", 5, range(1, 5), 0.0), ("b", 50, range(1, 5), 0.0))
    assert spans(part) == [("b", 1, 4)]
