"""A job does the same with us as without us, in each framework and whatever its habits.

`TB_LR_GUEST_JOBS` sets how many jobs each framework runs, and `TB_LR_GUEST_SEED` mixes others.
"""

import dataclasses
import functools
import json
import os
import pprint
import shutil
import subprocess
import sys

import pytest

from tb_lr_plugin import load
from tests.guest.habits import FEWEST_JOBS, Habits, mix
from tests.guest.user import BATCHES, EPOCHS, LOG_DIR, SCORES
from tests.launch.scripts import TB_LR
from tests.support import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="it forks a process that holds a framework"),
]

JOBS = int(os.environ.get("TB_LR_GUEST_JOBS", FEWEST_JOBS))
SEED = os.environ.get("TB_LR_GUEST_SEED", "")
#: Reading in batches adds a few reads to an epoch. Waiting at every step would add `BATCHES`.
MOST_ADDED_READS = EPOCHS * BATCHES // 4
#: In a mount namespace of its own, the driver can give a job a small disk without being root.
UNSHARE = ["unshare", "--map-root-user", "--mount"]
RECORD = [*TB_LR, "record", "--printed", r"^score (?P<val_loss>\S+)"]


@functools.cache
def can_mount():
    trial = [*UNSHARE, "mount", "-t", "tmpfs", "none", ROOT / "tests"]
    return shutil.which("unshare") and subprocess.run(trial, capture_output=True).returncode == 0


def run_all(framework, folder, runs):
    """Runs each (habits, side, fault), and returns all that was seen of it, with its folder."""
    plan = [
        {"folder": str(folder / str(index)), "habits": vars(habits), "side": side, "fault": fault}
        for index, (habits, side, fault) in enumerate(runs)
    ]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "0"}
    for launched, launcher in ((False, []), (True, RECORD)):
        if part := [run for run in plan if (run["side"] == "launched") == launched]:
            (folder / "plan.json").write_text(json.dumps(part))
            driver = [sys.executable, "-m", "tests.guest.driver", framework, folder / "plan.json"]
            command = [*(UNSHARE if can_mount() else []), *launcher, *driver]
            subprocess.run(command, env=environment, check=True)
    results = []
    for place in (folder / str(index) for index in range(len(plan))):
        seen = {"output": (place / "stdout").read_text()}
        for name in ("seen.json", "left.json"):
            assert (place / name).exists(), (place / "stderr").read_text()
            seen |= json.loads((place / name).read_text())
        results.append((seen, place))
    return results


def differences(bare, ours):
    """Returns, by name, each observation that differs, as the pair of its two values."""
    pairs = {name: (bare.get(name), ours.get(name)) for name in bare.keys() | ours.keys()}
    if ours["blocking reads"] - bare["blocking reads"] <= MOST_ADDED_READS:
        del pairs["blocking reads"]
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


@pytest.mark.parametrize(
    ("framework", "side"),
    [
        *((name, "recorded") for name in ("torch", "keras", "jax", "lightning", "huggingface")),
        ("torch", "launched"),
    ],
)
def test_the_job_does_the_same(framework, side, tmp_path):
    jobs = mix(f"{SEED}{framework}{side}", JOBS)
    if not can_mount():
        jobs = [dataclasses.replace(habits, tight_disk=False) for habits in jobs]
    runs = [(habits, which, None) for habits in jobs for which in ("bare", side)]
    results = run_all(framework, tmp_path, runs)

    for habits, (bare, theirs), (ours, place) in zip(
        jobs, results[::2], results[1::2], strict=True
    ):
        said = (place / "stderr").read_text()
        stopped = habits.signal in ("raises", "exits", "ctrl-c")
        expected = range(BATCHES, 2 * BATCHES + 2) if stopped else [EPOCHS * BATCHES]
        assert bare["steps"] in expected, (theirs / "stderr").read_text()
        found = differences(bare, ours)
        assert not found, f"{habits}\n{pprint.pformat(found)}\n{said[-2000:]}"
        assert "tb_lr_plugin: could not" not in said or habits.tight_disk, f"{habits}\n{said}"

        assert "has not appeared" not in said

        # It would be easy to do no harm by doing nothing.
        (run,) = load(place / LOG_DIR).runs.values()
        assert len(next(iter(run.learning_rates.values()))) > 0.9 * bare["steps"]
        if not stopped:
            assert run.best().value == pytest.approx(min(SCORES))
            assert habits.tight_disk or run.best(restorable=True).value == run.best().value


PLANTED = {
    "deletes through a link": (Habits(links=True, pickles=True), "files"),
    "copies whatever the room": (Habits(saving="rotation", tight_disk=True), "exception"),
    "swallows exceptions": (Habits(signal="raises"), "exit status"),
    "puts a handler back": (Habits(links=True, pickles=True), "handlers"),
    "reads at every step": (Habits(links=True, pickles=True), "blocking reads"),
    "reads on a thread": (Habits(links=True, pickles=True), "threads on tensors"),
    "breaks pickling": (Habits(links=True, pickles=True), "pickles"),
    "holds the optimizer": (Habits(links=True, pickles=True), "freed"),
    "calls the schedule": (Habits(links=True, pickles=True), "weights"),
}


def test_a_fault_against_each_rule_is_seen(tmp_path):
    faults = [name for name, (habits, _) in PLANTED.items() if can_mount() or not habits.tight_disk]
    bare = [(habits, "bare", None) for habits in {PLANTED[name][0] for name in faults}]
    runs = [*bare, *((PLANTED[name][0], "recorded", name) for name in faults)]
    seen = dict(zip(runs, run_all("torch", tmp_path, runs), strict=True))
    for name in faults:
        habits, observation = PLANTED[name]
        found = differences(seen[habits, "bare", None][0], seen[habits, "recorded", name][0])
        assert observation in found, name
