"""Lightning's snippets, each run in a new process that cannot import us."""

import argparse

import numpy as np
import pytest
from lightning.pytorch.callbacks import EMAWeightAveraging, ModelCheckpoint

from tb_lr_plugin.lightning import LRCurveCallback
from tests.checkpoints.new_rate import resume_with_new_rate
from tests.frameworks.lightning import lit
from tests.frameworks.torch import loop
from tests.frameworks.torch.oracle import blind_snippet, run_of
from tests.support import run_snippets

# By name: whether the scheduler is a plateau, and whether the user saves every epoch.
SETUPS = {
    "ours": (False, False),
    "theirs": (False, True),
    "plateau, ours": (True, False),
    "plateau, theirs": (True, True),
}
NEW_RATE = """
import torch
new_rate = 0.5
new_scheduler = lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
"""


def train(folder, plateau, saves, callbacks):
    model = lit.Regression(plateau=plateau)
    if plateau:
        model.hparams["options"] = argparse.Namespace()  # weights_only=True refuses this.
    savers = [ModelCheckpoint(save_top_k=-1)] if saves else []
    trainer = lit.trainer(folder, callbacks=[*callbacks, *savers], enable_checkpointing=saves)
    trainer.fit(model, lit.TRAIN, lit.VALIDATION)
    return model


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """By name: the folder, and the model as trained without us."""
    made = {}
    for name, (plateau, saves) in SETUPS.items():
        folder = tmp_path_factory.mktemp("run")
        alone = train(folder, plateau, False, [])
        watched = train(folder, plateau, saves, [LRCurveCallback(folder)])
        assert watched.validated == alone.validated
        made[name] = folder, alone
    folder = tmp_path_factory.mktemp("run")
    averaging = EMAWeightAveraging(decay=0.5)
    made["ema"] = folder, train(folder, False, False, [averaging, LRCurveCallback(folder)])
    return made


def with_fit(snippet):
    """Does what the snippet's last comment says."""
    return snippet.replace(
        "# trainer.fit(model, ...,", "trainer.fit(model, lit.TRAIN, validation_data,"
    )


@pytest.fixture(scope="module")
def results(runs, tmp_path_factory):
    cases = {}
    makers = {name: run_of(folder).best().checkpoint.snippet for name, (folder, _) in runs.items()}
    makers["blind"] = lambda kind: blind_snippet(runs["theirs"][0], kind)
    for name, make in makers.items():
        before = f"""
            from tests.frameworks.lightning import lit
            from tests.frameworks.torch import loop
            model = lit.Regression(seed=1, plateau={name.startswith("plateau")})
            trainer, validation_data = lit.trainer(".", enable_checkpointing=False), lit.VALIDATION
        """
        cases[f"restore {name}"] = before, make("restore"), "result = loop.val_loss(model.net)"
        if name != "ema":
            after = "result = model.rates, loop.weights(model)"
            cases[f"resume {name}"] = before, with_fit(make("resume")), after
        if name in ("theirs", "blind"):
            after = "result = loop.weights(model), scores, loop.val_loss(model.net.eval())"
            cases[f"average {name}"] = before, make("average"), after
    changed = with_fit(resume_with_new_rate(run_of(runs["ours"][0]).best().checkpoint))
    cases["new rate"] = cases["resume ours"][0], NEW_RATE + changed, "result = model.rates"
    return run_snippets(cases, cwd=tmp_path_factory.mktemp("elsewhere"))


def truth_of(runs, name):
    model = runs["theirs" if name == "blind" else name][1]
    best = int(np.argmin(model.losses)) + 1
    assert 1 < best < loop.EPOCHS
    return model, best


@pytest.mark.parametrize("name", [*SETUPS, "ema", "blind"])
def test_restore_reproduces_the_best_loss(runs, results, name):
    assert results[f"restore {name}"] == min(truth_of(runs, name)[0].losses)


@pytest.mark.parametrize("name", [*SETUPS, "blind"])
def test_a_resume_equals_a_run_that_was_never_interrupted(runs, results, name):
    model, best = truth_of(runs, name)
    assert results[f"resume {name}"] == [model.rates[3 * best :], loop.weights(model)]


@pytest.mark.parametrize("name", ["theirs", "blind"])
def test_the_average_is_of_the_neighbours_and_is_evaluated(runs, results, name):
    model, best = truth_of(runs, name)
    weights, scores, loss = results[f"average {name}"]
    loop.assert_mean(weights, model.validated[best - 2 : best + 1])
    assert scores[0]["val_loss"] == pytest.approx(loss)


def test_a_resume_can_take_a_new_rate_and_schedule(results):
    assert results["new rate"][:3] == [0.5, 0.25, 0.125]
