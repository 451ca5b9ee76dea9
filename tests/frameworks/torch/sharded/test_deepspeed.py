"""DeepSpeed ZeRO 1 to 3 in two real processes. `make test-sharded` installs it and runs these."""

import os

import numpy as np
import pytest

from tb_lr_plugin._checkpoints.formats.torch_folders import shards
from tests.frameworks.torch.oracle import assert_rates, run_of
from tests.frameworks.torch.sharded import job
from tests.support import ROOT, run_python, run_snippets

INSTALLED = os.environ.get("TB_LR_DEEPSPEED", "")
pytestmark = pytest.mark.skipif(not INSTALLED, reason="It is for `make test-sharded`.")

LOOPS = ["loop_1", "loop_2", "loop_3", "if_best_3"]
TRAINERS = ["trainer_2", "trainer_3"]


def environment(folder):
    caches = dict.fromkeys(("TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR"), str(folder))
    path = os.pathsep.join((str(ROOT), INSTALLED))
    return {"PYTHONPATH": path, "DS_ACCELERATOR": "cpu", "LOCAL_SIZE": "2", **caches}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deepspeed")
    code = """
        import sys
        from tests.frameworks.torch.sharded import deepspeed_jobs, job
        job.launch(sys.argv[1], deepspeed_jobs.JOBS)
    """
    run_python(code, folder, cwd=folder, env=environment(folder), timeout=900)
    return folder


@pytest.fixture(scope="module")
def restored(root):
    cases = {}
    for name in LOOPS:
        before = "from tests.frameworks.torch.sharded import job\nmodel = job.network(1)"
        snippet = run_of(root / name).best().checkpoint.snippet()
        cases[name] = before, snippet, "result = job.val_loss(model)"
    for name in TRAINERS:
        before = "from tests.frameworks.huggingface import hf\nmodel = hf.bert('stock', 1)"
        snippet = run_of(root / name).best().checkpoint.snippet()
        cases[name] = before, snippet, "result = hf.eval_loss(model)"
    return run_snippets(cases, env=environment(root))


@pytest.mark.parametrize("stage", [1, 2, 3])
@pytest.mark.parametrize("name", ["oracle", "oracle_early"])
def test_each_group_has_the_rate_that_moved_its_weights(root, name, stage):
    report = job.reports(root, f"{name}_{stage}")[0]
    falls, rates = np.array(report["falls"]), run_of(root / f"{name}_{stage}").learning_rates
    assert falls[:, 0].tolist() == [1, 2, 3, 4, 5]
    assert (list(rates), report["warnings"]) == (["default", "slow"], [])
    assert_rates(rates["default"], falls[:, 0])
    assert_rates(rates["slow"], falls[:, 2])


@pytest.mark.parametrize("name", LOOPS + TRAINERS)
def test_the_best_is_kept_and_restores_into_one_process(root, restored, name):
    first, second = job.reports(root, name)
    assert first["warnings"] == second["warnings"] == []
    run = run_of(root / name)
    assert (run.best().epoch, run.best().checkpoint.status) == (
        np.argmin(first["losses"]) + 1,
        "present",
    )
    assert restored[name] == pytest.approx(min(first["losses"]), rel=1e-5)
    assert run.learning_rates["default"].steps.tolist() == list(range(1, 13))


@pytest.mark.parametrize("name", LOOPS + TRAINERS)
def test_a_resume_on_both_ranks_is_exact(root, name):
    for report in job.reports(root, name):
        assert report["resumed"] == report["weights"]


def test_the_trainers_loss_is_at_every_update(root):
    assert run_of(root / "trainer_3").metrics["batch_loss"].steps.tolist() == list(range(1, 13))


def test_a_folder_with_one_ranks_part_is_not_whole(root):
    folder = root / "loop_2" / "ckpt" / "global_step3"
    assert shards.lacking(str(folder), job.RANKS) == []
    next(folder.glob("*zero_pp_rank_1_*_optim_states.pt")).unlink()
    assert shards.lacking(str(folder), job.RANKS) == ["*_optim_states.pt of 1 of the 2 ranks"]
