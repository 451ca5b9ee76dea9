"""FSDP1 in two real processes. `make test-sharded` runs these."""

import os

import numpy as np
import pytest

from tests.frameworks.torch.oracle import assert_rates, run_of
from tests.frameworks.torch.sharded import job
from tests.support import run_python, run_snippets

pytestmark = pytest.mark.skipif(
    "TB_LR_DEEPSPEED" not in os.environ, reason="It is for `make test-sharded`."
)

KINDS = ["flat", "original"]
SHARDED = [f"{save}_{kind}" for save in ("rotating", "if_best") for kind in KINDS]
KEPT = SHARDED + [f"gathered_{kind}" for kind in KINDS]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fsdp1")
    code = """
        import sys
        from tests.frameworks.torch.sharded import fsdp1_jobs, job
        job.launch(sys.argv[1], fsdp1_jobs.JOBS)
    """
    run_python(code, folder, cwd=folder, timeout=900)
    return folder


@pytest.fixture(scope="module")
def restored(root):
    """By job: the loss after its snippet, in one new process."""
    before = "from tests.frameworks.torch.sharded import job\nmodel = job.network(1)"
    snippets = {name: run_of(root / name).best().checkpoint.snippet() for name in KEPT}
    after = "result = job.val_loss(model)"
    return run_snippets({name: (before, code, after) for name, code in snippets.items()})


@pytest.mark.parametrize("kind", KINDS)
def test_the_rates_are_what_moved_the_weights(root, kind):
    falls = job.reports(root, f"oracle_{kind}")[0]["falls"]
    assert falls == pytest.approx([1, 2, 3, 4, 5])
    assert_rates(run_of(root / f"oracle_{kind}").learning_rates["default"], falls)


@pytest.mark.parametrize("name", KEPT)
def test_the_best_is_kept_and_restores_into_one_process(root, restored, name):
    first, second = job.reports(root, name)
    assert first["warnings"] == second["warnings"] == []
    best = run_of(root / name).best()
    assert best.epoch == np.argmin(first["losses"]) + 1 < job.EPOCHS
    assert restored[name] == pytest.approx(min(first["losses"]), rel=1e-5)


@pytest.mark.parametrize("name", SHARDED)
def test_a_resume_on_both_ranks_is_exact(root, name):
    for report in job.reports(root, name):
        assert report["resumed"] == report["weights"]
