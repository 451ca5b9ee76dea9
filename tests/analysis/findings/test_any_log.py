"""A log may hold any rates and any settings, and one run must not fail the whole tab."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tb_lr_plugin._analysis.attempts import lineage
from tb_lr_plugin._analysis.findings import findings, review
from tb_lr_plugin._analysis.model import Readings, RunData, Segment
from tb_lr_plugin._analysis.series import Curve, Series
from tb_lr_plugin._analysis.story import story
from tb_lr_plugin._format.evidence import Evidence, GroupState, Plateau, Scheduler
from tb_lr_plugin._format.records import Group, Setup

rates = st.lists(st.sampled_from([0.0, 0.1, 0.2, 0.3]) | st.floats(), max_size=12)
names = st.sampled_from(["CosineDecay", "CosineAnnealingLR", "LinearLR", "MultiStepLR", "LambdaLR"])
keys = st.sampled_from(
    "decay_steps warmup_steps T_max total_iters start_factor end_factor milestones alpha "
    "frequency schedulers name".split()
)
values = st.recursive(
    st.none() | st.integers() | st.floats() | names,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=3,
)
counts = st.integers(0, 30)
numbers = st.sampled_from([None, 0.0, 0.1, 0.3])
schedulers = st.builds(
    Scheduler,
    names,
    counts,
    numbers,
    plateau=st.none() | st.builds(Plateau, st.sampled_from(["min", "max"]), numbers, counts),
    detached=st.booleans(),
)
states = st.builds(GroupState, numbers, st.booleans(), unchanged=st.sampled_from([None, 1.0]))
evidence = st.builds(
    Evidence,
    updates=counts,
    schedulers=st.lists(schedulers, max_size=2).map(tuple),
    groups=st.dictionaries(st.sampled_from("abc"), states),
    built_with=numbers,
)


@st.composite
def attempts(draw):
    def curves(start):
        drawn = draw(st.dictionaries(st.sampled_from("ab"), rates.filter(len)))
        return {
            name: Curve.of(Series(start + 1 + np.arange(len(points)), np.array(points)))
            for name, points in drawn.items()
        }

    start = draw(st.integers(0, 12))
    applied, configured = curves(start), draw(st.dictionaries(keys, values, max_size=3))
    losses = np.array(draw(rates.filter(len)))
    return Segment(
        attempt=0,
        start=start,
        end=start + max(map(len, applied.values()), default=0),
        rates=applied,
        plan=curves(start),
        metrics={"val_loss": Readings(start + 1 + np.arange(len(losses)), losses, losses * np.nan)},
        evidence=tuple(enumerate(draw(st.lists(evidence, max_size=3)), start)),
        groups={"a": Group("a", None, draw(names), configured, idle=draw(st.booleans()))},
        setup=Setup(last_step=draw(st.none() | st.integers(0, 24))),
        outcome=draw(st.sampled_from([None, "finished", "early-stop"])),
    )


@settings(max_examples=150)
@given(st.lists(attempts(), min_size=1, max_size=3))
def test_any_run_gets_a_sentence_and_each_code_at_most_once(drawn):
    run = RunData("any", lineage(drawn), "val_loss")
    codes = [finding.code for finding in findings(run)]
    assert len(codes) == len(set(codes))
    assert [gap.traceback for gap in review(run).unchecked if gap.traceback] == []
    assert (story(run) or ".").endswith(".")
