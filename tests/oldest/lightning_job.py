"""Lightning's main job, with only what Lightning has at its floor. `make test-oldest` runs it."""

import numpy as np
import pytest
from lightning.pytorch.callbacks import ModelCheckpoint

from tb_lr_plugin import load
from tb_lr_plugin.lightning import LRCurveCallback
from tests.frameworks.lightning import lit
from tests.frameworks.torch import loop
from tests.support import run_snippets

BEFORE = """
from tests.frameworks.lightning import lit
from tests.frameworks.torch import loop
model, trainer = lit.Regression(seed=1), lit.trainer(".", enable_checkpointing=False)
"""


def test_the_rates_and_a_best_that_restores_and_resumes(tmp_path):
    cases, expected = {}, {}
    for name, savers in {"ours": [], "rotated": [ModelCheckpoint()]}.items():
        folder, model = tmp_path / name, lit.Regression()
        callbacks = [LRCurveCallback(folder / "run"), *savers]
        trainer = lit.trainer(folder, callbacks=callbacks, enable_checkpointing=bool(savers))
        trainer.fit(model, lit.TRAIN, lit.VALIDATION)

        run = load(folder / "run").runs["."]
        (rates,) = run.learning_rates.values()
        assert rates.values == pytest.approx(model.rates)
        assert run.best().epoch == np.argmin(model.losses) + 1 < loop.EPOCHS
        snippet = run.best().checkpoint.snippet
        resume = snippet("resume").replace(
            "# trainer.fit(model, ...,", "trainer.fit(model, lit.TRAIN, lit.VALIDATION,"
        )
        cases[f"restore {name}"] = BEFORE, snippet(), "result = loop.val_loss(model.net)"
        cases[f"resume {name}"] = BEFORE, resume, "result = loop.weights(model)"
        expected |= {f"restore {name}": min(model.losses), f"resume {name}": loop.weights(model)}
    assert run_snippets(cases, cwd=tmp_path) == expected
