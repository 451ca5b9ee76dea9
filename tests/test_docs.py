"""The code in the README and the manual runs, and their links lead somewhere."""

import json
import re
import shlex

import pytest
from click.testing import CliRunner

from tb_lr_plugin._cli import main
from tests.logs import record
from tests.support import ROOT, run_python
from tests.test_main_job import DATA, MODEL

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
# The code of these two has tests of its own, which follow them as a new user would.
README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"

# What a page takes its reader to have.
GIVEN = {
    "docs/choosing-a-rate.md": DATA + MODEL,
    "docs/keras.md": DATA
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
    "docs/jax.md": """
import os, jax.numpy as jnp, optax, orbax.checkpoint as ocp
optimizer, params, data = optax.sgd(0.1), {"w": jnp.ones(2)}, [0, 1]
opt_state, manager = optimizer.init(params), ocp.CheckpointManager(os.path.abspath("checkpoints"))

def train_step(params, opt_state, batch):
    updates, opt_state = optimizer.update(params, opt_state)
    return optax.apply_updates(params, updates), opt_state

def evaluate(params):
    return params["w"].sum()
""",
    "docs/trainers.md": """
import lightning, torch

class Model(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x) - labels).square().mean()}

class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model(4, 1)

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

model, module = Model(4, 1), Module()
train = val = [{"x": x, "labels": x.sum(0, keepdim=True)} for x in torch.randn(16, 4)]
train_loader = val_loader = torch.utils.data.DataLoader(train, batch_size=8)
""",
}


# Runs each page's code in its own folder and namespace. The pages share one process, because
# importing the frameworks takes most of the time.
RUN_PAGES = """
import json, os, sys, warnings
from pathlib import Path

for name, folder, code in json.loads(Path(sys.argv[1]).read_text()):
    os.chdir(folder)
    with warnings.catch_warnings(record=True) as caught:
        exec(compile(code, name, "exec"), {"__name__": "__main__"})
    faults = [str(w.message) for w in caught if str(w.message).startswith("tb_lr_plugin:")]
    assert not faults, (name, faults)
"""


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


def commands(page):
    return [line for line in "".join(blocks(page, "sh")).splitlines() if line.startswith("tb-lr ")]


def run_commands(page, folder):
    """Runs the page's `tb-lr` commands in `folder`, on a sweep whose best run is `cosine`."""
    folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        losses = [5.0, 4.0, 3.0, 2.0, 2.5, 2.75]
        record("runs/cosine", losses, save=lambda epoch: folder / f"{epoch}.keras")
        record("runs/too_slow", [loss + 1 for loss in losses], rate=lambda epoch: 0.01)
        for line in commands(page):
            result = CliRunner().invoke(main, shlex.split(line, comments=True)[1:])
            assert result.exit_code == 0, f"{line}\n{result.output}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page) and page != TUTORIAL], ids=name_of
)
def test_the_commands_of(page, tmp_path):
    run_commands(page, tmp_path)


@pytest.mark.slow
def test_the_code_of_every_page(tmp_path):
    jobs = []
    for number, page in enumerate(PAGES):
        name, folder = name_of(page), tmp_path / str(number)
        if page not in (README, TUTORIAL) and (code := blocks(page, "python")):
            run_commands(page, folder)  # The code may read what the commands wrote.
            jobs.append((name, str(folder), "\n".join([GIVEN.get(name, ""), *code])))
    assert set(GIVEN) <= {name for name, _, _ in jobs}
    (tmp_path / "jobs.json").write_text(json.dumps(jobs))
    run_python(RUN_PAGES, tmp_path / "jobs.json", cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_of(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\(([^)\s]+)\)", text_of(page))
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.+)", text_of(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-").lower() for t in titles]
