"""What is listed here is kept for good. Add to it with care, and never take from it."""

import importlib
import importlib.metadata
import inspect
import pkgutil

import pytest

import tb_lr_plugin
from tb_lr_plugin import Recorder, load, preview, resolve_learning_rates
from tb_lr_plugin._cli import main
from tb_lr_plugin._server.plugin import ROUTES
from tests.logs import record


def public(thing):
    return " ".join(sorted(name for name in dir(thing) if not name.startswith("_")))


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=inspect.Parameter.empty) for parameter in parameters]
    return str(inspect.Signature(bare))


def test_modules_and_functions():
    modules = [module.name for module in pkgutil.iter_modules(tb_lr_plugin.__path__)]
    assert [name for name in modules if name[0] != "_"] == ["huggingface", "keras", "lightning"]
    assert tb_lr_plugin.__all__ == [
        "LRCurveWarning",
        "Recorder",
        "find_learning_rate",
        "load",
        "preview",
        "resolve_learning_rates",
    ]
    assert issubclass(tb_lr_plugin.LRCurveWarning, UserWarning)
    assert tb_lr_plugin.__version__ == importlib.metadata.version("tb_lr_plugin")
    assert signature(load) == "(log_dir, checkpoint_dir=None, *, rate_tag=None)"
    assert signature(preview) == "(schedule, steps, log_dir=None)"
    assert signature(resolve_learning_rates) == "(optimizer, state=None)"


def test_the_range_test():
    assert signature(tb_lr_plugin.find_learning_rate) == (
        "(model, data=None, *, steps=200, start=1e-07, end=100.0, log_dir=None, batch_size=None, "
        "optimizer=None, loss=None, accumulation=None, scaler=None, trainer=None)"
    )


def test_the_recorder():
    assert (
        signature(Recorder)
        == "(log_dir=None, monitor='val_loss', mode='auto', keep_best=1, hparams=None, "
        "verbose=True)"
    )
    assert isinstance(Recorder.log_dir, property)
    methods = set(public(Recorder).split()) - {"log_dir"}
    assert {name: signature(getattr(Recorder, name)) for name in methods} == {
        "close": "(self)",
        "log_checkpoint": "(self, path, validated=None)",
        "log_metrics": "(self, metrics, epoch=None)",
        "save_if_best": "(self, write, name='checkpoint')",
        "step": "(self, lr=None)",
        "watch": "(self, *objects)",
    }


@pytest.mark.parametrize(
    ("name", "monitor"),
    [("keras", "val_loss"), ("lightning", "val_loss"), ("huggingface", "eval_loss")],
)
def test_the_callbacks(name, monitor):
    module = importlib.import_module(f"tb_lr_plugin.{name}")
    assert module.__all__ == ["LRCurveCallback"]
    expected = (
        f"(log_dir=None, monitor='{monitor}', mode='auto', keep_best=1, hparams=None, verbose=True)"
    )
    assert signature(module.LRCurveCallback) == expected
    assert isinstance(module.LRCurveCallback.log_dir, property)
    if name == "keras":
        assert signature(module.LRCurveCallback.log_metrics) == "(self, metrics)"


def test_what_load_and_preview_return(tmp_path):
    record(tmp_path, [1.0, float("nan")], save=lambda epoch: tmp_path / f"{epoch}.pt")
    logs = load(tmp_path)
    run, best = logs.runs["."], logs.best()
    assert public(logs) == "best compare runs"
    assert public(run) == "best checkpoints findings hparams learning_rates metrics name"
    assert public(best) == "checkpoint epoch metric mode run step value"
    assert public(best.checkpoint) == "epoch metrics path snippet status step"
    assert public(run.findings[0]) == "code message problem step"
    assert (
        public(run.metrics["val_loss"]) == public(run.learning_rates["default"]) == "steps values"
    )
    assert public(preview(lambda _: 0.1, 10)) == "groups steps values"
    assert (
        signature(logs.best) == signature(run.best) == "(metric=None, mode=None, restorable=False)"
    )
    assert signature(best.checkpoint.snippet) == "(kind='restore')"


def test_commands_and_routes():
    shared = ["logdir", "--checkpoint-dir", "--rate-tag"]
    options = {
        name: [option for parameter in command.params for option in parameter.opts]
        for name, command in main.commands.items()
    }
    assert options.pop("explain") == ["code"]
    assert (
        " ".join(options.pop("record"))
        == "--log-dir --monitor --mode --keep-best --printed command"
    )
    assert all(listed[:3] == shared for listed in options.values())
    assert {name: " ".join(listed[3:]) for name, listed in options.items()} == {
        "runs": "--metric --mode --json",
        "compare": "--metric --mode --json",
        "copy": "dest --run --metric --mode --latest --force",
        "best": "--run --metric --mode --restorable --latest --json --path",
        "snippet": "--run --epoch --step --file --latest --kind --metric --mode",
        "check": "--run --ignore --verbose -v --json",
        "export": "--run --format -o --output",
        "report": "--run --metric --mode -o --output",
    }
    assert ROUTES == ("index.js", "runs", "curves", "checkpoint", "export")
