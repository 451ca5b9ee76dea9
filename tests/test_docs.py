"""The code in the README and the manual runs, and their links lead somewhere."""

import re
import shlex

import pytest
from click.testing import CliRunner

from tb_lr_plugin._cli import main
from tests.logs import record
from tests.support import ROOT, run_python
from tests.test_main_job import DATA, MODEL

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# What a page takes its reader to have.
GIVEN = {
    "keras.md": DATA
    + MODEL
    + """
import tensorflow as tf
optimizer, data = keras.optimizers.SGD(0.01), [slice(0, 32), slice(32, 64)]

def train_step(rows):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x[rows]) - y[rows]) ** 2)
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

def evaluate():
    return model.evaluate(*val, verbose=0)
""",
    "jax.md": """
import os, jax.numpy as jnp, optax, orbax.checkpoint as ocp
optimizer, params, data = optax.sgd(0.1), {"w": jnp.ones(2)}, [0, 1]
opt_state, manager = optimizer.init(params), ocp.CheckpointManager(os.path.abspath("checkpoints"))

def train_step(params, opt_state, batch):
    updates, opt_state = optimizer.update(params, opt_state)
    return optax.apply_updates(params, updates), opt_state

def evaluate(params):
    return params["w"].sum()
""",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_and_the_code_of(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    losses = [5.0, 4.0, 3.0, 2.0, 2.5, 2.75]
    record("runs/cosine", losses, save=lambda epoch: tmp_path / f"{epoch}.keras")
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("tb-lr "):
            result = CliRunner().invoke(main, shlex.split(line, comments=True)[1:])
            assert result.exit_code == 0, f"{line}\n{result.output}"

    # test_main_job.py runs the README's.
    if page.name != "README.md" and (code := blocks(page, "python")):
        checked = """
import warnings
with warnings.catch_warnings(record=True) as caught:
    exec({!r})
faults = [str(w.message) for w in caught if str(w.message).startswith("tb_lr_plugin:")]
assert not faults, faults
"""
        run_python(checked.format("\n".join([GIVEN.get(page.name, ""), *code])), cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\(([^)\s]+)\)", page.read_text())
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-").lower() for t in titles]
