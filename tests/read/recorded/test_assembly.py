"""Attempts become one line and its branches, and damage costs only the damaged record."""

import json
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto import event_pb2

from tb_lr_plugin import Recorder, load
from tb_lr_plugin._format.framing import frame
from tb_lr_plugin._read.directory import LogDirectory
from tb_lr_plugin._server import curves
from tests.logs import STEPS, event_files, only_run, record


def test_a_resume_from_an_earlier_epoch_leaves_a_branch_that_can_hold_the_best(tmp_path):
    record(tmp_path, [5.0, 4.0, 1.0, 6.0], rate=lambda _: 1.0)
    record(tmp_path, [3.0, 2.0, 2.5], first_epoch=3, rate=lambda _: 2.0)
    run = only_run(tmp_path)
    assert run.metrics["val_loss"].values.tolist() == [5, 4, 3, 2, 2.5]
    assert run.learning_rates["default"].steps.tolist() == list(range(1, 51))
    assert run.learning_rates["default"].values.tolist() == [1] * 20 + [2] * 30
    assert (run.best().value, run.best().epoch, run.best().step) == (1, 3, 30)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(1, 4)), min_size=1, max_size=4))
def test_no_line_folds_back_and_no_point_is_lost(tmp_path_factory, attempts):
    folder, line, everything = tmp_path_factory.mktemp("attempts"), [], []
    for share, epochs in attempts:
        del line[round(share * len(line)) :]
        losses = [float(len(everything) + i) for i in range(epochs)]
        record(folder, losses, first_epoch=len(line) + 1)
        line += losses
        everything += losses

    run = only_run(folder)
    assert run.metrics["val_loss"].values.tolist() == line
    assert run.metrics["val_loss"].steps.tolist() == [STEPS * (i + 1) for i in range(len(line))]
    for axis in ("step", "epoch", "time"):
        drawn = curves.of_run(run._data, curves.View("val_loss", "min", axis))
        assert {y for part in drawn.metric for y in part.y} == set(everything)
        for part in (*drawn.metric, *drawn.rates[0].lines):
            assert list(part.x) == sorted(part.x)
        if axis == "epoch":
            assert list(drawn.metric[0].x) == drawn.metric[0].epoch


RATES = np.random.default_rng(1).random(150_000)


@pytest.fixture(scope="module")
def long_curve(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    with Recorder(folder) as recorder:
        for step, rate in enumerate(RATES.tolist(), 1):
            recorder.step(lr=rate)
            if step % 1000 == 0:  # Ends a chunk.
                recorder.log_metrics({"val_loss": 1})
    return only_run(folder)._data.rates["default"]


def test_a_long_curve_is_exact_although_it_stays_on_disk(long_curve):
    assert len(long_curve.outline) < len(RATES) / 50
    assert np.array_equal(long_curve.series().values, RATES)
    steps = np.array([1, 1001, 33_000, 33_001, 99_999, 150_000, 200_000])
    assert long_curve.at(steps).tolist() == RATES[np.minimum(steps, 150_000) - 1].tolist()


@given(
    st.sampled_from([0, 1000, 32_000, 33_000, 66_000, 149_000, 150_000]),
    st.integers(-2, 2),
    st.sampled_from([0, 1, 999, 1000, 1001, 40_000]),
    st.sampled_from([0, 7]),
)
def test_a_zoom_reads_its_steps_and_their_neighbours_and_little_more(
    long_curve, edge, offset, span, shift
):
    low, high = edge + offset, edge + offset + span
    window = long_curve.shifted(shift).window(low + shift, high + shift, 1000)
    steps = window.steps - shift
    assert set(np.clip(range(low - 1, high + 2), 1, len(RATES))) <= set(steps)
    assert np.array_equal(window.values, RATES[steps - 1])
    if high < 130_000:  # The last steps are in memory anyway.
        assert len(steps) <= span + 2002


def offsets(data):
    offset = 0
    while offset < len(data):
        yield offset
        offset += 16 + struct.unpack_from("<Q", data, offset)[0]


def test_a_torn_tail_is_waited_for(tmp_path):
    record(tmp_path, [3.0, 2.0, 1.0])
    (path,) = event_files(tmp_path)
    data, directory = path.read_bytes(), LogDirectory({"": str(tmp_path)})
    cut = data.rindex(b'"val_loss":1.0')
    path.write_bytes(data[:cut])
    directory.refresh()
    assert directory.runs()["."].metric("val_loss").values.tolist() == [3, 2]
    with path.open("ab") as file:
        file.write(data[cut:])
    directory.refresh()
    assert directory.runs()["."].metric("val_loss").values.tolist() == [3, 2, 1]
    assert directory.problems == []


@pytest.mark.parametrize("part", ["length", "payload"])
def test_a_corrupt_record_is_reported_and_what_follows_is_recovered(part, tmp_path):
    record(tmp_path, [3.0, 2.0, 1.0])
    (path,) = event_files(tmp_path)
    data = bytearray(path.read_bytes())
    inside = data.index(b'"val_loss":2.0')
    start = max(offset for offset in offsets(data) if offset < inside)
    data[start + 1 if part == "length" else inside + 11] ^= 0x04
    path.write_bytes(data)
    with pytest.warns(UserWarning, match=rf"{path.name}.*\b{start:,}\b|{path.name}.*\b{start}\b"):
        run = only_run(tmp_path)
    assert run.metrics["val_loss"].values.tolist() == [3, 1]


def test_a_newer_format_asks_for_an_upgrade_and_hides_no_other_run(tmp_path):
    record(tmp_path / "old", [1.0])
    event = event_pb2.Event()
    value = event.summary.value.add(tag="lr_curve/attempt")
    value.metadata.plugin_data.plugin_name = "lr_curve"
    value.tensor.string_val.append(json.dumps({"version": 3}).encode())
    (tmp_path / "new" / "lr_curve").mkdir(parents=True)
    (tmp_path / "new/lr_curve/events.out.tfevents.1.lr_curve").write_bytes(
        frame(event.SerializeToString()) * 3
    )
    with pytest.warns(UserWarning, match="version 3.*Upgrade tb_lr_plugin") as caught:
        assert load(tmp_path).best().run == "old"
    assert len(caught) == 1


@pytest.mark.parametrize("seed", range(4))
def test_thousands_of_flushes_of_any_size_give_back_every_value_in_order(tmp_path, seed):
    draw = np.random.default_rng(seed)
    rates = draw.uniform(size=40_000)
    rates[10_000:12_000] = 0.5  # A constant column is stored in the chunk's header.
    flushes = set(draw.choice([30, 30, 30 + seed, 30 - 9 * seed], 1500).cumsum().tolist())
    losses = []
    with Recorder(tmp_path, verbose=False) as recorder:
        for step, rate in enumerate(rates.tolist(), 1):
            recorder.step(lr=rate)
            if step % (seed + 1) == 0:
                losses.append((step, 2 - rate))
                recorder.log_metrics({"loss": 2 - rate})
            if step % 5000 == 0:  # The same metric again, and outside a chunk.
                losses.append((step, 1.5))
                recorder.log_metrics({"loss": 1.5, "val_loss": 1.0}, epoch=step // 5000)
            if step in flushes:
                recorder._loop.session.flush()  # As its timer would.
    run = only_run(tmp_path)._data
    curve, loss = run.rates["default"], run.metric("loss")
    assert np.array_equal(curve.series().values, rates)
    assert list(zip(loss.steps.tolist(), loss.values.tolist(), strict=True)) == losses
    window = curve.window(20_000, 20_100, 1000)
    assert np.array_equal(window.values, rates[window.steps - 1])
    assert window.steps[0] < 20_000 < 20_100 < window.steps[-1] < window.steps[0] + 4000
    assert (np.diff(run.segments[0].scales["time"].steps) > 0).all()
