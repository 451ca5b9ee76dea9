"""Sharded saves in two real processes. A deadlock would end in the process group's timeout."""

import os

import numpy as np
import pytest

from tests.frameworks.torch.oracle import assert_rates, run_of
from tests.frameworks.torch.sharded import job
from tests.support import run_python, run_snippets

LIGHTNING = ["lightning", "lightnings_checkpoints"]
ORACLES, RESUMED, GATHERED = ["oracle"], ["rotating", "if_best", "async"], []
if "TB_LR_DEEPSPEED" in os.environ:  # `make test-sharded` has time for the rest.
    RESUMED += ["nested", "async_to_one_name", "accelerate", *LIGHTNING]
    for fsdp1 in ("fsdp1_flat", "fsdp1_original"):
        ORACLES += [f"oracle_{fsdp1}"]
        RESUMED += [f"rotating_{fsdp1}", f"if_best_{fsdp1}"]
        GATHERED += [f"gathered_{fsdp1}"]
KEPT = RESUMED + GATHERED
USERS_CODE = "from tests.frameworks.torch.sharded import job\n"
LIGHTNING_MODEL = "from tests.frameworks.torch.sharded import module\nmodel = module.Lit(1)"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fsdp")
    code = """
        import sys
        from tests.frameworks.torch.sharded import fsdp_jobs, job
        jobs, names = fsdp_jobs.JOBS, sys.argv[2:]
        if not jobs.keys() >= set(names):
            from tests.frameworks.torch.sharded import trainer_jobs
            jobs = jobs | trainer_jobs.JOBS
        job.launch(sys.argv[1], {name: jobs[name] for name in names})
    """
    run_python(code, folder, *KEPT, *ORACLES, "own_disks", "failing", cwd=folder, timeout=900)
    return folder


@pytest.fixture(scope="module")
def restored(root):
    """By job: the loss after its snippet, in one new process."""
    cases = {}
    for name in KEPT:
        model = LIGHTNING_MODEL if name in LIGHTNING else "model = job.network(1)"
        after = 'result = job.val_loss(getattr(model, "net", model))'
        snippet = run_of(root / name).best().checkpoint.snippet()
        cases[name] = USERS_CODE + model, snippet, after
    before = f"{USERS_CODE}model, evaluate = job.network(1), lambda: None"
    after = "result = job.weights(model)"
    saves = run_of(root / "async").checkpoints
    for saved in saves[:3]:
        cases[f"epoch {saved.epoch}"] = before, saved.snippet(), after
    cases["average"] = before, saves[1].snippet("average"), after
    return run_snippets(cases)


@pytest.mark.parametrize("name", KEPT)
def test_the_best_is_kept_and_restores_into_one_process(root, restored, name):
    first, second = job.reports(root, name)
    assert first["warnings"] == second["warnings"] == []
    best = run_of(root / name).best()
    assert best.epoch == np.argmin(first["losses"]) + 1 < job.EPOCHS
    assert best.checkpoint.status == "present"
    assert restored[name] == pytest.approx(min(first["losses"]), rel=1e-5)


@pytest.mark.parametrize("name", RESUMED)
def test_a_resume_on_both_ranks_is_exact(root, name):
    for report in job.reports(root, name):
        assert report["resumed"] == report["weights"]


def test_the_average_is_the_mean_of_the_neighbours(restored):
    mean = np.mean([restored[f"epoch {epoch}"] for epoch in (1, 2, 3)], axis=0)
    np.testing.assert_allclose(restored["average"], mean, atol=1e-7)


@pytest.mark.parametrize("name", ORACLES)
def test_the_rates_moved_the_weights_and_a_step_that_only_makes_state_is_no_update(root, name):
    falls = job.reports(root, name)[0]["falls"]
    assert falls == pytest.approx([0, 1, 2, 3, 4])
    assert_rates(run_of(root / name).learning_rates["default"], falls)


def test_shards_on_another_disk_are_unchecked_with_one_warning(root):
    first, second = job.reports(root, "own_disks")
    (warning,) = first["warnings"]
    assert "__1_0.distcp" in warning
    assert second["warnings"] == []
    assert [c.status for c in run_of(root / "own_disks").checkpoints] == ["unchecked"] * job.EPOCHS
    assert not list((root / "own_disks" / "lr_curve").rglob("*.distcp"))


def test_a_save_that_fails_on_one_rank_leaves_neither_waiting(root):
    first, second = job.reports(root, "failing")
    assert first["weights"] == second["weights"] == job.reports(root, "rotating")[0]["weights"]
    (warning,) = first["warnings"]
    assert "No space left on device" in warning
    assert not list((root / "failing" / "lr_curve").rglob("*.distcp"))
