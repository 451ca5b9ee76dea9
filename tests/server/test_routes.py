import json
import math
import struct
import threading
from types import SimpleNamespace
from urllib.parse import urljoin

import pytest
from werkzeug.test import Client

from tb_lr_plugin import Recorder
from tb_lr_plugin._read.directory import LogDirectory
from tb_lr_plugin._server import Loader, overview, refresher
from tb_lr_plugin._server.plugin import parse_spec
from tests.logs import record


def server(log_dir):
    apps = Loader().load(SimpleNamespace(logdir=str(log_dir), flags=None)).get_plugin_apps()

    def get(route, status=200, **query):
        while True:
            response = Client(apps[f"/{route}"]).get("/", query_string=query)
            assert response.status_code == status, response.text
            if not response.json.get("loading"):
                return response.json

    return get


@pytest.fixture
def get(tmp_path):
    record(tmp_path / "runs/a", [3.0, 1.0, 2.0], save=lambda e: e != 2 and tmp_path / f"{e}.keras")
    record(tmp_path / "runs/b", [0.5, math.nan])
    return server(tmp_path / "runs")


def test_runs_are_ranked_and_a_best_that_is_not_saved_has_a_fallback(get):
    answer = get("runs")
    assert (answer["metric"], answer["mode"]) == ("val_loss", "min")
    b, a = answer["runs"]
    assert (b["name"], b["last"], b["color"], b["best_restorable"]) == ("b", "NaN", 1, None)
    assert (a["best"]["epoch"], a["best"]["checkpoint"], a["epochs"]) == (2, None, 3)
    assert a["best_restorable"]["checkpoint"]["name"] == "3.keras"
    assert [run["name"] for run in get("runs", mode="max")["runs"]] == ["a", "b"]


def test_a_reload_sees_new_runs_and_deleted_checkpoints_and_keeps_colours(get, tmp_path):
    get("runs")
    record(tmp_path / "runs/0", [9.0])
    (tmp_path / "3.keras").unlink()
    assert {run["name"]: run["color"] for run in get("runs")["runs"]} == {"a": 0, "b": 1, "0": 2}
    (run,) = get("curves", run="a")["runs"]
    assert "lr_curve/best" in run["checkpoints"][1]["path"]


def test_a_checkpoint_comes_with_its_snippets_and_never_with_its_contents(get):
    saved = get("curves", run="a")["runs"][0]["checkpoints"][0]
    detail = get("checkpoint", run="a", id=saved["id"])
    assert detail["rates"] == {"default": 0.1}
    assert saved["path"] in detail["snippets"]["restore"]["code"]
    assert "weights of epoch" not in str(detail)


@pytest.mark.parametrize(
    ("route", "query", "status", "cause"),
    [
        ("runs", {"metric": "val_los"}, 404, "Did you mean 'val_loss'"),
        ("runs", {"mode": "up"}, 400, "'mode' must be one of min, max"),
        ("curves", {}, 400, "'run' is required"),
        ("curves", {"run": "../a"}, 404, "no run '../a'"),
        ("curves", {"run": "a", "x": "y"}, 400, "'x' must be one of"),
        ("curves", {"run": "a", "from": "nan"}, 400, "'from' must be a finite number"),
        ("curves", {"run": "a", "from": 5, "to": 1}, 400, "must not be above"),
        ("curves", {"run": "a", "width": 1e9}, 400, "'width' must be from 1"),
        ("curves", {"run": "a", "smoothing": 1}, 400, "'smoothing' must be at least 0 and below 1"),
        ("curves", {"run": "a", "extra": "val_los"}, 404, "Did you mean 'val_loss'"),
        ("checkpoint", {"run": "a"}, 400, "'id' is required"),
        ("checkpoint", {"run": "a", "id": "/etc/passwd"}, 404, "has no checkpoint"),
    ],
)
def test_a_bad_request_gets_its_cause(route, query, status, cause, get):
    assert cause in get(route, status, **query)["error"]


def test_a_one_step_spike_survives_thinning_and_a_zoom_gives_raw_points(tmp_path):
    with Recorder(tmp_path) as recorder:
        for step in range(1, 200_001):
            recorder.step(lr=9.0 if step == 123_457 else 1 / step)
    get = server(tmp_path)

    def line(**window):
        return get("curves", run=".", width=300, **window)["runs"][0]["rates"][0]["lines"][0]

    whole = line()
    assert len(whole["x"]) <= 4 * 300 + 2
    assert whole["step"][whole["y"].index(9.0)] == 123_457
    assert line(**{"from": 123_400, "to": 123_500})["step"] == list(range(123_399, 123_502))


def test_binary_columns_hold_what_the_json_does(get, tmp_path):
    apps = Loader().load(SimpleNamespace(logdir=str(tmp_path / "runs"), flags=None))
    query = {"run": ["a", "b"], "format": "columns"}
    body = Client(apps.get_plugin_apps()["/curves"]).get("/", query_string=query).data
    count = int(*struct.unpack_from("<d", body))
    numbers = [n if math.isfinite(n) else None for n in struct.unpack_from(f"<{count}d", body, 8)]

    def filled(part):
        columns = ("x", "y", "step") if "thinned" in part else ()
        return part | {name: numbers[slice(*part[name])] for name in columns}

    assert None in numbers
    assert json.loads(body[8 + 8 * count :], object_hook=filled) == get("curves", run=["a", "b"])


def test_a_brief_overview_has_the_best_runs_as_the_whole_one_does(get, monkeypatch):
    whole = get("runs")
    assert get("runs", brief="yes") == whole
    monkeypatch.setattr(overview, "QUICK_RUNS", 1)
    monkeypatch.setattr(overview, "BRIEF_RUNS", 1)
    brief = get("runs", brief="yes")
    assert (brief["runs"], brief["unlisted"]) == (whole["runs"][:1], 1)


@pytest.mark.parametrize("base", ["/data/plugin/lr_curve/", "/data/"], ids=["standard", "WebKit"])
def test_the_tabs_module_is_found_from_either_base(base, tmp_path):
    plugin = Loader().load(SimpleNamespace(logdir=str(tmp_path), flags=None))
    asked = urljoin(base, f".{plugin.frontend_metadata().es_module_path}")
    served = {f"/data/plugin/lr_curve{path}": app for path, app in plugin.get_plugin_apps().items()}
    bundle = served["/data/plugin/lr_curve/index.js"]
    assert Client(served[asked]).get("/").data == Client(bundle).get("/").data


def test_an_export_during_the_first_read_waits_for_it(tmp_path, monkeypatch):
    record(tmp_path, [0.125])
    go_on, refresh = threading.Event(), LogDirectory.refresh
    monkeypatch.setattr(LogDirectory, "refresh", lambda self: go_on.wait() and refresh(self))
    monkeypatch.setattr(refresher, "WAIT_SECONDS", 0)
    apps = Loader().load(SimpleNamespace(logdir=str(tmp_path), flags=None)).get_plugin_apps()
    assert Client(apps["/runs"]).get("/").json["loading"]
    threading.Timer(0.2, go_on.set).start()
    assert "0.125" in Client(apps["/export"]).get("/").text


def test_a_lone_run_is_labelled_by_its_folder_and_keeps_its_key(tmp_path):
    record(tmp_path / "resnet", [1.0])
    (run,) = server(tmp_path / "resnet")("runs")["runs"]
    assert (run["name"], run["label"]) == (".", "resnet")


def test_identical_groups_are_drawn_once_and_many_become_a_band(tmp_path):
    with Recorder(tmp_path) as recorder:
        for step in range(1, 4):
            layers = {f"layer_{i}": step * 0.5**i for i in range(50)}
            recorder.step(lr={**layers, "bias_0": float(step)})
    (run,) = server(tmp_path)("curves", run=".", group="layer_7")["runs"]
    assert [curve["groups"] for curve in run["rates"]] == [["layer_0", "bias_0"], ["layer_7"]]
    assert run["band"] == {
        "groups": 48,
        "x": [1, 2, 3],
        "low": [step * 0.5**49 for step in (1, 2, 3)],
        "high": [0.5, 1, 1.5],
    }


@pytest.mark.parametrize(
    ("spec", "roots"),
    [
        ("old:/a,new:b", {"old": "/a", "new": "b"}),
        ("s3://bucket/x", {"": "s3://bucket/x"}),
        ("n:s3://bucket/x,/tmp/y", {"n": "s3://bucket/x", "y": "/tmp/y"}),
        ("/a/runs,/b/runs", {"runs": "/a/runs", "/b/runs": "/b/runs"}),
    ],
)
def test_logdir_spec(spec, roots):
    assert parse_spec(spec) == roots
