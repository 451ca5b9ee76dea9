"""Hugging Face's snippets, each run in a new process that cannot import us."""

from types import SimpleNamespace

import pytest
import torch
from accelerate import PartialState, utils
from torch.distributed.fsdp import StateDictType

from tb_lr_plugin import Recorder
from tb_lr_plugin._frameworks.huggingface import saves
from tb_lr_plugin.huggingface import LRCurveCallback
from tests.checkpoints.new_rate import resume_with_new_rate
from tests.frameworks.huggingface import hf
from tests.frameworks.torch import loop
from tests.frameworks.torch.oracle import blind_snippet, run_of
from tests.support import run_snippets

EPOCHS = {"eval_strategy": "epoch"}
PLATEAU = {
    "lr_scheduler_type": "reduce_lr_on_plateau",
    "lr_scheduler_kwargs": {"patience": 0, "threshold": 0.9, "factor": 0.9},
    "metric_for_best_model": "loss",
}
# By name: the kind of model, and the training arguments.
SETUPS = {
    "theirs": ("stock", {**EPOCHS, "save_strategy": "epoch"}),
    "ours": ("stock", EPOCHS),
    "within an epoch": ("own", {"eval_strategy": "steps", "eval_steps": 3}),
    "plateau": ("plain", {**EPOCHS, **PLATEAU}),
}
CASES = [*SETUPS, "blind"]


def setup_of(name):
    return "theirs" if name == "blind" else name


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """By name: the folder, and what happened in training without us."""
    made = {}
    for name, (kind, options) in SETUPS.items():
        folder = tmp_path_factory.mktemp("run")
        alone = hf.bert_trainer(folder / "alone", hf.bert(kind), **options)
        alone.train()
        ours = LRCurveCallback(folder, keep_best=9)
        watched = hf.bert_trainer(folder / "out", hf.bert(kind), [ours], **options)
        watched.train()
        assert watched.witness.weights == alone.witness.weights
        made[name] = folder, alone.witness
    return made


@pytest.fixture(scope="module")
def results(runs, tmp_path_factory):
    cases = {}
    for name in CASES:
        folder, (kind, options) = runs[setup_of(name)][0], SETUPS[setup_of(name)]
        second = run_of(folder).checkpoints[1]

        def make(kind, folder=folder, name=name, saved=second):
            return blind_snippet(folder, kind, 1) if name == "blind" else saved.snippet(kind)

        imports = "from tests.frameworks.huggingface import hf\n"
        imports += "from tests.frameworks.torch import loop\nOwnBert = hf.OwnBert\n"
        model = f"model = hf.bert({kind!r}, seed=1)\n"
        trainer = f"{imports}{model}trainer = hf.bert_trainer({name!r}, model, **{options!r})"
        before = imports + model if kind == "plain" else imports
        cases[f"restore {name}"] = before, make("restore"), "result = hf.eval_loss(model)"
        after = "result = trainer.witness.rates, loop.weights(model)"
        cases[f"resume {name}"] = trainer, make("resume"), after
        after = "result = loop.weights(model), scores, hf.eval_loss(model)"
        cases[f"average {name}"] = trainer, make("average"), after
        if name == "ours":
            changed = resume_with_new_rate(second)
            cases["new rate"] = (
                f"{trainer}\nnew_rate = 0.002",
                changed,
                "result = trainer.witness.rates",
            )
    return run_snippets(cases, cwd=tmp_path_factory.mktemp("elsewhere"))


@pytest.mark.parametrize("name", CASES)
def test_restore_reproduces_the_loss(runs, results, name):
    losses = list(runs[setup_of(name)][1].losses.values())
    assert results[f"restore {name}"] == pytest.approx(losses[1], rel=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_a_resume_equals_a_run_that_was_never_interrupted(runs, results, name):
    truth = runs[setup_of(name)][1]
    step = list(truth.losses)[1]
    assert results[f"resume {name}"] == [truth.rates[step:], truth.weights[20]]


@pytest.mark.parametrize("name", CASES)
def test_the_average_is_of_the_neighbours_and_is_evaluated(runs, results, name):
    truth = runs[setup_of(name)][1]
    weights, scores, loss = results[f"average {name}"]
    loop.assert_mean(weights, [truth.weights[step] for step in list(truth.losses)[:3]])
    assert scores["eval_loss"] == pytest.approx(loss, rel=1e-6)


def test_a_resume_can_take_a_new_peak_rate(runs, results):
    assert results["new rate"] == pytest.approx([rate / 10 for rate in runs["ours"][1].rates[8:]])


def restored_from(folder, model):
    """The model after the snippet for a Trainer's folder, which a loop has logged."""
    (folder / "trainer_state.json").write_text("{}")
    with Recorder(folder.parent / "run") as recorder:
        recorder.log_checkpoint(folder)
    exec(run_of(folder.parent / "run").checkpoints[0].snippet(), scope := {"model": model})
    return scope["model"]


def test_the_shards_of_an_adapter_restore_into_a_peft_model(tmp_path):
    pytest.importorskip("peft")
    PartialState(cpu=True)
    trained, other = (hf.adapted(["default"], seed) for seed in (0, 1))
    for weight in filter(lambda weight: weight.requires_grad, trained.parameters()):
        torch.nn.init.normal_(weight)
    plugin = SimpleNamespace(
        state_dict_type=StateDictType.SHARDED_STATE_DICT, fsdp_version=2, state_dict_config=None
    )
    folder, rank = tmp_path / "checkpoint-1", SimpleNamespace(process_index=0)
    utils.save_fsdp_model(plugin, rank, trained, str(folder), adapter_only=True)
    assert hf.eval_loss(restored_from(folder, other)) == hf.eval_loss(trained.eval())


def test_a_class_without_from_pretrained_is_given_its_state(tmp_path):
    hf.bert("stock").save_pretrained(tmp_path)
    details = saves.describe(str(tmp_path), torch.nn.Module()).details
    assert ("class" in details, details["state_file"]) == (False, "model.safetensors")
