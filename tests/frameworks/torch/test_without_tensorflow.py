"""A PyTorch user's whole path, from the demos to the tab's routes, with no TensorFlow or Keras."""

import json

import pytest

from tests.support import ROOT, run_python

DEMOS = {"pytorch_loop": 120, "lightning_trainer": 120, "huggingface_trainer": 120}

USER = """
import contextlib, io, json, runpy, sys, types

for name in ("tensorflow", "keras", "tf_keras", "jax"):
    sys.modules[name] = None
folder, demos = sys.argv[1], sys.argv[2:]
seen = {"printed": {}}

def printed(action):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        action()
    return out.getvalue()

for demo in demos:
    sys.argv = [demo, "--log-dir", f"runs/{demo}"]
    run = lambda: runpy.run_path(f"{folder}/{demo}.py", run_name="__main__")
    seen["printed"][demo] = printed(run)

from tensorboard.plugins.base_plugin import TBContext
from werkzeug.test import Client

from tb_lr_plugin import load
from tb_lr_plugin._cli import main
from tb_lr_plugin._server import Loader

apps = Loader().load(TBContext(logdir="runs", flags=types.SimpleNamespace())).get_plugin_apps()
get = lambda route, **query: Client(apps[route]).get("/", query_string=query).json
while get("/runs")["loading"]:
    pass
for demo in demos:
    run = load("runs").runs[demo]
    command = ["best", f"runs/{demo}", "--json"]
    metric = run.best().metric
    (curves,) = get("/curves", run=demo, metric=metric)["runs"]
    ids = [c["id"] for c in curves["checkpoints"] if c["step"] == run.best().step]
    seen[demo] = {
        "rates": [len(series) for series in run.learning_rates.values()],
        "best": run.best().step,
        "snippet": run.best().checkpoint.snippet(),
        "cli": json.loads(printed(lambda: main(command, standalone_mode=False))),
        "tab": get("/checkpoint", run=demo, id=ids[0], metric=metric),
    }
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    output = run_python(USER, ROOT / "demo", *DEMOS, cwd=tmp_path_factory.mktemp("project"))
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize(("demo", "steps"), DEMOS.items())
def test_a_demo_trains_and_every_view_gives_its_best(seen, demo, steps):
    run = seen[demo]
    assert set(run["rates"]) == {steps}
    assert 0 < run["best"] < steps
    assert (run["cli"]["step"], run["cli"]["checkpoint"]["status"]) == (run["best"], "present")
    assert run["snippet"] in seen["printed"][demo]
    assert json.dumps(run["snippet"]) in json.dumps(run["tab"])


@pytest.mark.parametrize(
    ("extra", "missing"),
    [("lightning", ["lightning", "pytorch_lightning"]), ("huggingface", ["transformers"])],
)
def test_a_callback_without_its_framework_names_the_extra(extra, missing):
    code = f"""
        import sys
        sys.modules.update(dict.fromkeys({missing}))
        try:
            import tb_lr_plugin.{extra}
        except ImportError as error:
            print(error)
    """
    assert f"tb_lr_plugin[{extra}]" in run_python(code)
