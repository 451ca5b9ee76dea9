"""What the overview says about sweeps and settings."""

import msgspec

from tb_lr_plugin._server import schema
from tests.analysis.sweeps.logs import grid, recorded
from tests.read.logs import Log
from tests.server.test_routes import server


def test_the_overview_has_the_sweeps_and_the_settings_that_differ(tmp_path):
    grid(tmp_path, {1e-3: [0.1, 0.9], 1e-2: [0.3, 0.4]}, width=8)
    recorded(tmp_path / "alone", 0.5, [1.0], seed=2**62 + 1, width=8)
    overview = msgspec.convert(server(tmp_path)("runs"), schema.Overview)
    (sweep,) = overview.sweeps
    assert [run.name for point in sweep.points for run in point.runs if run.remark] == ["0.001_0"]
    assert overview.settings[-1] == schema.RunSettings(
        "alone", 0.5, {"seed": "4611686018427387905"}
    )


def test_a_metric_of_unknown_direction_has_no_sweeps_until_one_is_chosen(tmp_path):
    for rate in (0.1, 0.2):
        Log(tmp_path / str(rate)).add(1, {"lr": rate, "val_odd": rate})
    get = server(tmp_path)
    assert get("runs", metric="val_odd")["sweeps"] == []
    assert get("runs", metric="val_odd", mode="max")["sweeps"][0]["best_rate"] == 0.2
