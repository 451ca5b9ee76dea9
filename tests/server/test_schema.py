"""The structs, the JSON that is sent and the frontend's types all say the same."""

import importlib.util
import json
import math
import re
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
import pytest

from frontend.write_types import TARGET, typescript
from tb_lr_plugin import Recorder
from tb_lr_plugin._checkpoints import snippets
from tb_lr_plugin._server import encoding, schema
from tests.logs import record
from tests.server.test_routes import server


def test_types_ts_is_what_the_structs_generate():
    assert TARGET.read_text(encoding="utf-8") == typescript(), "Run python frontend/write_types.py"


def test_no_answer_shares_its_name_with_another_class_of_the_package():
    def classes(path):
        return set(re.findall(r"^class (\w+)", path.read_text(encoding="utf-8"), re.MULTILINE))

    own = Path(schema.__file__)
    others = [path for path in own.parents[1].rglob("*.py") if path != own]
    assert classes(own) & set().union(*map(classes, others)) == set()


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("", ""),
        ("read: int; extra: bool", "  read: number;\n  extra: boolean;\n"),
        ("read: str", "  read: string;\n"),
        ("read: int | None", "  read: number | null;\n"),
        ("read: list[Value | None]", "  read: (Value | null)[];\n"),
        ("read: dict[Mode, list[ShownBest]]", "  read: Record<Mode, ShownBest[]>;\n"),
        ("read: int = msgspec.field(name='done')", "  done: number;\n"),
        ("#: A\n    #: comment.\n    read: int", "  /** A comment. */\n  read: number;\n"),
    ],
)
def test_a_missing_extra_or_changed_field_changes_the_typescript(field, expected, tmp_path):
    path = tmp_path / "changed.py"
    path.write_text(Path(schema.__file__).read_text().replace("read: int", field))
    spec = importlib.util.spec_from_file_location("changed", path)
    changed = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(changed)
    assert typescript(changed) == typescript().replace("  read: number;\n", expected)
    assert typescript(changed) != typescript()


def test_real_answers_have_the_declared_types(tmp_path):
    """A struct checks nothing when it is built, so the JSON is decoded by it."""
    runs = tmp_path / "runs"
    record(runs / "a", [3.0, 1.0, math.nan], save=lambda e: e != 2 and tmp_path / f"{e}.keras")
    record(runs / "a", [2.0, 4.0], rate=lambda epoch: 0.1**epoch)
    with Recorder(runs / "b") as recorder:
        for step in range(1, 4):
            recorder.step(lr={f"layer_{i}": step * 0.5**i for i in range(9)})
            recorder.log_metrics({"val_loss": 5.0, "loss": math.inf})
    get = server(runs)

    assert msgspec.convert(get("runs"), schema.Overview).runs[0].best_restorable
    for axis in get_args(schema.Axis):
        msgspec.convert(get("curves", run=["a", "b"], x=axis), schema.Curves)
    a, b = msgspec.convert(get("curves", run=["a", "b"]), schema.Curves).runs
    assert all([a.findings, a.marks, a.checkpoints, a.best, b.band, b.twin, b.groups])

    detail = get("checkpoint", run="a", id=a.checkpoints[0].id)
    made = detail.pop("snippets")
    assert tuple(made) == snippets.KINDS
    msgspec.convert(made["restore"], schema.Snippet)
    assert msgspec.convert(detail.pop("rates"), dict[str, float])
    msgspec.convert(detail, schema.ShownCheckpoint)
    msgspec.convert(get("curves", 400), schema.Failure)


def test_a_name_that_is_not_utf_8_is_still_sent():
    line = schema.MetricLine(
        x=[1.0], y=np.array([math.nan]), step=[1], abandoned=False, thinned=False, epoch=[None]
    )
    sent = json.loads(encoding.to_json(schema.NamedLines("caf\udce9", [line])))
    assert (sent["name"], sent["lines"][0]["y"]) == ("caf\udce9", [None])
