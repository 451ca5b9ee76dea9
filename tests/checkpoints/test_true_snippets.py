"""A snippet does what its comments say, or they say what is missing."""

import copy

import pytest
import torch
from torch.utils.tensorboard import SummaryWriter

from tb_lr_plugin import Recorder
from tests.checkpoints.new_rate import with_new_rate
from tests.frameworks.torch import loop
from tests.frameworks.torch.oracle import blind_snippet
from tests.logs import only_run, record
from tests.support import run_snippets

OBJECTS = """
import copy, torch
from tests.frameworks.torch import loop
model, optimizer, scheduler = loop.build(seed=1)
"""


def everything(model, optimizer, scheduler):
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    return {name: part.state_dict() for name, part in parts.items()}


def train(folder, epoch_of, saved=lambda model: {}, validated=None, scored=lambda model: model):
    """Three rounds of three steps, each saved. Returns the losses."""
    parts, losses = loop.build(), []
    with Recorder(folder) as recorder:
        recorder.watch(*parts[1:])
        for round_ in (1, 2, 3):
            loop.train_epoch(*parts)
            losses.append(loop.val_loss(scored(parts[0]).eval()))
            recorder.log_metrics({"val_loss": losses[-1]}, epoch=epoch_of(round_))
            torch.save(everything(*parts) | saved(parts[0]), folder / f"{round_}.pt")
            recorder.log_checkpoint(folder / f"{round_}.pt", validated)
    return losses


def halved(model):
    """Stands for a moving average: other weights of the same shape."""
    other = copy.deepcopy(model)
    for weight in other.parameters():
        weight.data *= 0.5
    return other


def with_ema(model):
    return {"ema": halved(model).state_dict()}


def with_shadow(model):
    return {"ema": {"decay": 0.9, "shadow_params": [p.data for p in halved(model).parameters()]}}


SHADOW = """
class Shadow:
    def load_state_dict(self, state):
        self.weights = state["shadow_params"]
ema = Shadow()
"""
FROM_SHADOW = """
for weight, shadow in zip(model.parameters(), ema.weights):
    weight.data = shadow
result = loop.val_loss(model)
"""


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    def first(kind, **options):
        folder = tmp_path_factory.mktemp("run")
        losses = train(folder, **options)
        return losses[0], only_run(folder).checkpoints[0].snippet(kind)

    ema = {"epoch_of": int, "validated": "ema", "scored": halved}
    made = {
        "ema": first("restore", saved=with_ema, **ema),
        "shadow": first("restore", saved=with_shadow, **ema),
        "steps": first("resume", epoch_of=lambda _: None, saved=lambda _: {"iter_num": 3}),
    }
    code = {
        "ema": ("ema = copy.deepcopy(model)", "result = loop.val_loss(ema)"),
        "shadow": (SHADOW, FROM_SHADOW),
        "steps": ("", "result = initial_step"),
    }
    cases = {name: (OBJECTS + code[name][0], made[name][1], code[name][1]) for name in made}
    return made, run_snippets(cases)


@pytest.mark.parametrize("name", ["ema", "shadow"])
def test_the_validated_entry_gives_the_score_and_is_named(name, trials):
    (loss, snippet), result = trials[0][name], trials[1][name]
    assert result == pytest.approx(loss, rel=1e-6)
    assert f"# Expect val_loss = {loss:.6g} from `ema`." in snippet


def test_a_loop_with_no_epochs_resumes_at_its_step(trials):
    snippet = trials[0]["steps"][1]
    assert trials[1]["steps"] == 3
    assert "epoch" not in snippet
    assert '# Also saved, and not loaded here: "iter_num"' in snippet


@pytest.mark.parametrize(
    ("validated", "words"), [("typo", 'measured on its entry "typo"'), (None, "which of model and")]
)
def test_a_score_whose_model_is_not_known_says_so(validated, words, tmp_path):
    train(tmp_path, int, with_ema, validated, halved)
    assert words in only_run(tmp_path).checkpoints[0].snippet()


def test_a_save_within_an_epoch_does_not_skip_the_rest_of_it(tmp_path):
    train(tmp_path, lambda round_: (1, 2, 2)[round_ - 1])
    within, after = (saved.snippet("resume") for saved in only_run(tmp_path).checkpoints[1:])
    assert "initial_epoch = 1  # Not exact" in within
    assert "initial_epoch = 2\n" in after


def test_a_bare_state_dict_is_refused_a_resume_whoever_logged_it(tmp_path):
    model, optimizer, _ = loop.build()
    with SummaryWriter(tmp_path / "theirs") as writer:
        for step in (100, 200):
            writer.add_scalar("val_loss", 1 / step, step)
            torch.save(model.state_dict(), tmp_path / f"theirs/step_{step}.pt")
    with pytest.raises(LookupError, match="lacks the optimizer's state"):
        only_run(tmp_path / "theirs").best().checkpoint.snippet("resume")

    # Nobody can look into a file in a bucket, so there the snippet itself must tell.
    with Recorder(tmp_path / "ours") as recorder:
        recorder.log_checkpoint(tmp_path / "theirs/step_200.pt")
    snippet = blind_snippet(tmp_path / "ours", "resume", index=0)
    with pytest.raises(ValueError, match="lacks the state of the optimizer"):
        exec(snippet, {"model": model, "optimizer": optimizer})


@pytest.mark.parametrize(
    ("metric", "promised"),
    [("val_loss", True), ("test/acc", True), ("loss", False), ("eval/mean_reward", False)],
)
def test_only_what_an_evaluation_reproduces_is_promised(metric, promised, tmp_path):
    record(tmp_path, [0.5], save=lambda _: tmp_path / "m.keras", monitor=metric)
    line = f"# {'Expect' if promised else 'It had'} {metric} = 0.5."
    assert line in only_run(tmp_path).best().checkpoint.snippet()


def snippet_for(folder, content):
    torch.save(content, folder / "last.pt")
    with Recorder(folder) as recorder:
        recorder.step(0.1)
        recorder.log_metrics({"val_loss": 1.0}, epoch=1)
        recorder.log_checkpoint(folder / "last.pt")
    return only_run(folder).checkpoints[0].snippet()


@pytest.mark.parametrize(("key", "is_sure"), [("model", True), ("theta", False)])
def test_a_plain_dict_of_tensors_is_loaded_and_any_doubt_is_a_comment(tmp_path, key, is_sure):
    content = {"losses": {"train": torch.ones(())}, key: {"W": torch.ones(2)}}
    model = torch.nn.ParameterDict({"W": torch.zeros(2)})
    exec(code := snippet_for(tmp_path, content), {"model": model})
    assert model["W"].tolist() == [1, 1]
    assert ("Expect" in code, "not certain" in code) == (is_sure, not is_sure)


def test_a_module_that_was_saved_in_half_takes_its_old_inputs(tmp_path):
    content = {"model": None, "ema": loop.network().half()}
    exec(code := snippet_for(tmp_path, content), scope := {})
    assert loop.val_loss(scope["model"]) == pytest.approx(
        loop.val_loss(loop.network().eval()), 0.01
    )
    assert "float16" in code


@pytest.mark.parametrize(
    ("weights", "other", "is_used"),
    [
        ("model_5.pt", "adam_5.pt", True),
        ("model_5.pt", "adam_6.pt", False),
        ("actor_epoch5_0.25.pt", "actor_optimizer_epoch5.pt", True),
        ("actor_5.pt", "critic_optimizer_5.pt", False),
        ("best_model.pt", "optimizer_best.pt", True),
        ("best_model.pt", "optimizer.pt", False),
    ],
)
def test_a_resume_uses_an_unlogged_optimizer_of_the_same_save(tmp_path, weights, other, is_used):
    model, optimizer, _ = loop.build()
    torch.save(optimizer.state_dict(), tmp_path / other)
    torch.save(model.state_dict(), tmp_path / weights)
    with Recorder(tmp_path, keep_best=0) as recorder:
        recorder.log_checkpoint(tmp_path / weights)
    saved = only_run(tmp_path).checkpoints[0]
    if is_used:
        optimizer.param_groups[0]["lr"] = 0
        exec(saved.snippet("resume"), {"model": model, "optimizer": optimizer})
        assert optimizer.param_groups[0]["lr"] == 0.02
    else:
        with pytest.raises(LookupError, match="lacks the optimizer's state"):
            saved.snippet("resume")


def test_a_resume_after_a_finding_on_the_rate_shows_how_to_change_it(tmp_path):
    parts = loop.build()
    with Recorder(tmp_path) as recorder:
        recorder.watch(*parts[1:])
        for epoch, loss in enumerate([2.0, 1.0, float("nan")], 1):
            loop.train_epoch(*parts)
            recorder.log_metrics({"val_loss": loss}, epoch=epoch)
            torch.save(everything(*parts), tmp_path / f"{epoch}.pt")
            recorder.log_checkpoint(tmp_path / f"{epoch}.pt")
    code = only_run(tmp_path).best().checkpoint.snippet("resume")
    assert "a finding about its rate" in code
    names = "model", "optimizer", "scheduler"
    scope = dict(zip(names, loop.build(1), strict=True), new_rate=0.5)
    scope["new_scheduler"] = lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    exec(with_new_rate(code), scope)
    assert loop.train_epoch(*map(scope.get, names)) == [0.5, 0.25, 0.125]

    record(tmp_path / "sound", [2.0, 1.0], save=lambda _: tmp_path / "m.keras")
    assert "new_rate" not in only_run(tmp_path / "sound").best().checkpoint.snippet("resume")
