"""`log_checkpoint` on what `torch.save` wrote, with each snippet run in a new process."""

import argparse
import os
import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch

from tb_lr_plugin import Recorder
from tb_lr_plugin._checkpoints import formats
from tests.frameworks.torch import loop
from tests.frameworks.torch.oracle import blind_snippet, run_of
from tests.support import run_snippets


def everything(m, o, s):
    return {"model": m.state_dict(), "optimizer": o.state_dict(), "scheduler": s.state_dict()}


def saving(content, **options):
    return lambda path, *parts: torch.save(content(*parts), path, **options)


def wrapped(m, o, s):
    return torch.nn.DataParallel(torch.compile(m)).state_dict()


def tutorial(m, o, s):
    return {
        "last_epoch": 3,
        "losses": {"train": torch.tensor(1.0)},
        "model_state_dict": m.state_dict(),
        "optimizer_state_dict": o.state_dict(),
    }


def nested(m, o, s):
    return {"nets": [m.state_dict()], "opt": o.state_dict(), "s": s.state_dict(), "x": np.ones(2)}


def script(path, m, o, s):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.save(torch.jit.script(m), path)


# By the file's name: how it is saved.
LAYOUTS = {
    "bare.pt": saving(lambda m, o, s: m.state_dict()),
    'it\'s "all".pth': saving(everything),
    "tutorial.tar": saving(tutorial),
    "nested.ckpt": saving(nested),
    "legacy.pt": saving(everything, _use_new_zipfile_serialization=False),
    "wrapped.pt": saving(wrapped),
    "module.pt": saving(lambda m, o, s: m),
    "mixed.pt": saving(lambda m, o, s: {**everything(m, o, s), "model": m}),
    "model.safetensors": lambda path, m, o, s: safetensors.torch.save_file(m.state_dict(), path),
}
if hasattr(torch.jit, "save"):  # torch 2.16 has none.
    LAYOUTS["script.pt"] = script
WHOLE = ["module.pt", "mixed.pt", "script.pt"]
RESUMABLE = ['it\'s "all".pth', "tutorial.tar", "nested.ckpt", "legacy.pt", "mixed.pt"]
#: These also get the snippet of a file that nobody looked into. That tries `weights_only`, under
#: which torch 2.16 refuses the old format.
BLIND = ["bare.pt", "legacy.pt" if torch.__version__ < "2.16" else 'it\'s "all".pth']

IMPORT = "from tests.frameworks.torch import loop\n"
OBJECTS = IMPORT + "model, optimizer, scheduler = loop.build(seed=1)\n"
CARRY_ON = """
rates = []
for epoch in range(initial_epoch + 1, loop.EPOCHS + 1):
    rates += loop.train_epoch(model, optimizer, scheduler)
result = rates, loop.weights(model)
"""


def train(log_dir=None, save=None, keep_best=1):
    """Each epoch is saved over the one before, so only the keeper has the best."""
    parts, seen = loop.build(), SimpleNamespace(rates=[], losses=[], weights=[])
    recorder = log_dir and Recorder(log_dir, keep_best=keep_best)
    if recorder:
        recorder.watch(*parts[1:])
    for epoch in range(1, loop.EPOCHS + 1):
        seen.rates += loop.train_epoch(*parts)
        seen.losses.append(loop.val_loss(parts[0].eval()))
        seen.weights.append(loop.weights(parts[0]))
        if recorder:
            recorder.log_metrics({"val_loss": seen.losses[-1]}, epoch=epoch)
            LAYOUTS[save](log_dir / save, *parts)
            recorder.log_checkpoint(log_dir / save)
    if recorder:
        recorder.close()
    seen.best = int(np.argmin(seen.losses)) + 1
    return seen


@pytest.fixture(scope="module")
def truth():
    seen = train()
    assert 1 < seen.best < loop.EPOCHS
    return seen


@pytest.fixture(scope="module")
def folders(tmp_path_factory, truth):
    made = {name: tmp_path_factory.mktemp("run") for name in LAYOUTS}
    for name, folder in made.items():
        assert train(folder, name, keep_best=3) == truth
    return made


def survivors(truth):
    """The best three and the last, counted from 0."""
    return sorted({*np.argsort(truth.losses)[:3].tolist(), loop.EPOCHS - 1})


def best_snippet(folder, kind):
    return run_of(folder).best().checkpoint.snippet(kind)


@pytest.fixture(scope="module")
def results(folders):
    cases = {}
    makers = [(name, name, best_snippet) for name in LAYOUTS]
    makers += [(f"blind {name}", name, blind_snippet) for name in BLIND]
    for label, name, make in makers:
        before = IMPORT if name in WHOLE else OBJECTS
        restore, average = (make(folders[name], kind) for kind in ("restore", "average"))
        cases[f"restore {label}"] = before, restore, "result = loop.val_loss(model)"
        before += "evaluate = lambda: loop.val_loss(model)"
        cases[f"average {label}"] = before, average, "result = loop.weights(model)"
        if name in RESUMABLE:
            cases[f"resume {label}"] = OBJECTS, make(folders[name], "resume"), CARRY_ON
    return run_snippets(cases)


@pytest.mark.parametrize("name", [*LAYOUTS, *(f"blind {name}" for name in BLIND)])
def test_the_overwritten_best_is_restored_and_averaged(results, truth, name):
    assert results[f"restore {name}"] == pytest.approx(min(truth.losses), rel=1e-6)
    index, left = truth.best - 1, survivors(truth)
    around = left[max(left.index(index) - 1, 0) : left.index(index) + 2]
    loop.assert_mean(results[f"average {name}"], [truth.weights[i] for i in around])


@pytest.mark.parametrize("name", [*RESUMABLE, f"blind {BLIND[-1]}"])
def test_a_resume_equals_a_run_that_was_never_interrupted(results, truth, name):
    assert results[f"resume {name}"] == [truth.rates[3 * truth.best :], truth.weights[-1]]


def test_a_file_without_the_optimizer_offers_no_resume(folders):
    with pytest.raises(LookupError, match="lacks the optimizer's state"):
        best_snippet(folders["bare.pt"], "resume")


def test_a_rewritten_file_is_not_offered_under_an_earlier_score(folders, truth):
    kept = survivors(truth)
    expected = ["present" if index in kept else "overwritten" for index in range(loop.EPOCHS)]
    assert [saved.status for saved in run_of(folders["bare.pt"]).checkpoints] == expected


def test_several_models_keep_their_names(tmp_path):
    generator, critic = loop.network(1), loop.network(2)
    states = {"generator_state_dict": generator.state_dict(), "critic": critic.state_dict()}
    torch.save(states, tmp_path / "gan.pt")
    with Recorder(tmp_path) as recorder:
        recorder.log_checkpoint(tmp_path / "gan.pt")

    snippet = run_of(tmp_path).checkpoints[0].snippet()
    scope = {"generator": loop.network(), "critic": loop.network()}
    exec(snippet, scope)
    assert snippet.startswith("# Needs: generator, critic\n")
    assert loop.weights(scope["generator"]) == loop.weights(generator)
    assert loop.weights(scope["critic"]) == loop.weights(critic)


@pytest.mark.parametrize(
    ("extra", "protocol"),
    [
        (1.5, 2),
        (1.5, 4),
        ({1, 2}, 2),
        (b"bytes", 2),
        ([torch.bfloat16, torch.device("cpu"), torch.Size([1]), 1j], 2),
        (torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16)), 2),
        (torch.eye(2).to_sparse(), 2),
        (np.float32(1), 2),
        (argparse.Namespace(lr=1), 2),
        (torch.nn.ReLU(), 2),
    ],
)
def test_weights_only_is_used_exactly_where_torch_allows_it(tmp_path, extra, protocol):
    path = str(tmp_path / "x.pt")
    torch.save(
        {"model": loop.network().state_dict(), "extra": extra}, path, pickle_protocol=protocol
    )
    try:
        allowed = bool(torch.load(path, weights_only=True))
    except pickle.UnpicklingError:
        allowed = False
    assert formats.describe(path).details["weights_only"] == allowed


def test_looking_into_a_file_runs_none_of_its_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path = str(tmp_path / "x.pt")
    torch.save({"model": loop.network().state_dict(), "extra": MakesAFolder()}, path)
    details = formats.describe(path).details

    assert [part["keys"] for part in details["parts"]] == [["model"]]
    assert not (tmp_path / "made").exists()
    torch.load(path, weights_only=False)
    assert (tmp_path / "made").exists()
