"""The README's example, on whatever versions are installed. `make test-oldest` runs it too."""

import json
import re
import sys
from pathlib import Path

import pytest

from tb_lr_plugin import load
from tests.main_job import copy_from_tab
from tests.support import ROOT, WITHOUT_US, run_python

DATA = """
import keras, numpy as np
random = np.random.default_rng(0)
features = random.normal(size=(192, 8)).astype("float32")
targets = (features[:, :1] + random.normal(size=(192, 1))).astype("float32")
x, y, val = features[:64], targets[:64], (features[64:], targets[64:])
"""
MODEL = """
keras.utils.set_random_seed(0)
layers = [keras.Input((8,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)]
model = keras.Sequential(layers)
schedule = keras.optimizers.schedules.InverseTimeDecay(0.05, 10, 1)
model.compile(keras.optimizers.Adam(schedule), "mse")
"""


CALLBACK, LOOP = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def follow_the_readme(python, folder):
    """Trains with one callback, copies the snippet from the tab, and restores the best with it."""
    report = "\nprint(model.history.history['val_loss'])"
    here = {"cwd": folder, "env": {"PYTHONPATH": ""}, "executable": python}
    losses = json.loads(run_python(DATA + MODEL + CALLBACK + report, **here).splitlines()[-1])

    (run,) = load(folder / "runs").runs.values()
    expected = [0.05 / (1 + count / 10) for count in range(2 * len(losses))]
    assert run.learning_rates["default"].values == pytest.approx(expected, rel=1e-6)

    snippet, shown = copy_from_tab(Path(python).with_name("tensorboard"), folder)
    check = "print(model.evaluate(*val, verbose=0))"
    restored = float(run_python(WITHOUT_US + DATA + snippet + check, **here).splitlines()[-1])
    assert min(losses) < losses[-1]
    assert [restored, shown] == pytest.approx([min(losses)] * 2, rel=1e-4)


@pytest.mark.skipif(
    (ROOT / ".venv").resolve() == Path(sys.prefix).resolve(),
    reason="with these versions, test_end_to_end.py follows the README from an installed wheel",
)
def test_one_callback_the_tab_and_a_snippet_that_restores(tmp_path):
    follow_the_readme(sys.executable, tmp_path)


def test_the_torch_loop(tmp_path):
    given = """
import torch
model = torch.nn.Linear(1, 1, bias=False)
model.weight.data.zero_()
optimizer = torch.optim.SGD(model.parameters(), 1.0)

def train_one_epoch():
    model.weight.grad = -torch.ones(1, 1)
    optimizer.step()

def evaluate():
    return abs(model.weight.item() - 7)
"""
    run_python(given + LOOP, cwd=tmp_path)
    snippet = load(tmp_path / "runs").best().checkpoint.snippet()
    restored = run_python(WITHOUT_US + given + snippet + "print(model.weight.item())")
    assert float(restored) == 7
