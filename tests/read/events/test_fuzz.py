"""Generated logs, sound and damaged. TB_LR_FUZZ_EXAMPLES=<n> makes a longer run."""

import json
import math
import os
import random
import struct
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto import event_pb2, types_pb2
from tensorboard.util import tensor_util

from tb_lr_plugin import Recorder
from tb_lr_plugin._checkpoints.restorable import best_in_run
from tb_lr_plugin._format import chunks_v1, events
from tb_lr_plugin._format.framing import frame, intact_records
from tb_lr_plugin._read.events import scanner
from tb_lr_plugin._read.events.tailing import ThirdPartyFile
from tb_lr_plugin._storage.scan import LocalScan
from tests.read.logs import BEGINNING, event, opened, touch

fuzz = settings(
    max_examples=int(os.environ.get("TB_LR_FUZZ_EXAMPLES", 60)),
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
seeds = st.integers(0, 2**64).map(random.Random)

TAGS = ["lr", "ls", "loss", "Loss/val", "Loss/tra", "déjà", "a" * 40, "a" * 39 + "b", "x" * 300]
VALUES = [0.0, -0.0, 1e-45, math.inf, math.nan]


def any_event(rng, kind, tag, step):
    value = rng.choice(VALUES) if rng.random() < 0.1 else rng.uniform(-9, 9)
    message = event(tag, value, step, BEGINNING + rng.random(), tensor=kind != "simple")
    entry = message.summary.value[0]
    if kind in ("listed", "double", "integer", "vector"):
        dtype = {"double": np.float64, "integer": np.int64}.get(kind, np.float32)
        array = np.array(rng.randrange(99) if kind == "integer" else value, dtype)
        entry.tensor.CopyFrom(
            tensor_util.make_tensor_proto(np.tile(array, 2) if kind == "vector" else array)
        )
    elif kind == "other plugin":
        entry.metadata.plugin_data.plugin_name = "hparams"
    elif kind == "pair":
        message.summary.value.add(tag=rng.choice(TAGS), simple_value=1.0)
    elif kind == "framed image":
        inner = frame(event("decoy", 1.0, 1).SerializeToString())
        entry.image.encoded_image_string = inner * rng.choice([1, 3, 300])
    return message.SerializeToString()


def any_events(rng, kinds):
    kinds = rng.sample(kinds, rng.randint(1, 3))
    tags = rng.sample(TAGS, rng.randint(1, 3))
    step = rng.choice([0, 100, 16_300, 2**35, 2**63 - 999, -50])
    found = []
    for _ in range(rng.choice([5, 200, 900])):
        step += rng.randrange(2)
        found.append(any_event(rng, rng.choice(kinds), rng.choice(tags), step))
    return found


KINDS = ["simple", "tensor", "listed", "double", "integer", "vector", "other plugin", "pair"]


def by_protobuf(payloads):
    """The oracle: TensorBoard's own parsing. Numbers are bits, so that NaN equals NaN."""
    found = defaultdict(list)
    for payload in payloads:
        try:
            message = event_pb2.Event.FromString(payload)
        except DecodeError:
            continue
        for entry in message.summary.value:
            if entry.HasField("simple_value"):
                found[entry.tag].append(point(message.step, entry.simple_value, message.wall_time))
            elif entry.metadata.plugin_data.plugin_name in ("", "scalars") and is_one(entry.tensor):
                value = float(tensor_util.make_ndarray(entry.tensor).item())
                found[entry.tag].append(point(message.step, value, message.wall_time))
    return found


def is_one(tensor):
    size, listed = {
        types_pb2.DT_FLOAT: (4, tensor.float_val),
        types_pb2.DT_DOUBLE: (8, tensor.double_val),
        types_pb2.DT_INT32: (4, tensor.int_val),
        types_pb2.DT_INT64: (8, tensor.int64_val),
    }.get(tensor.dtype, (None, []))
    held = len(tensor.tensor_content) == size if tensor.tensor_content else len(listed) == 1
    return held and all(dim.size == 1 for dim in tensor.tensor_shape.dim)


def point(step, value, time):
    return step, *("nan" if math.isnan(x) else struct.pack("<d", x) for x in (value, time))


def by_reader(rng, data):
    """Reads the file in blocks of any size, while it grows in bursts of any size."""
    block = rng.choice([997, 20_000, scanner.BLOCK])
    with tempfile.NamedTemporaryFile() as file, mock.patch.object(scanner, "BLOCK", block):
        reader = ThirdPartyFile(LocalScan(), file.name)
        for end in [*sorted(rng.choices(range(len(data) + 1), k=rng.randrange(3))), len(data)]:
            file.write(data[file.tell() : end])
            file.flush()
            reader.update(reader.store.state(file.name), lambda _: None)
    found = {
        tag: list(map(point, p.steps.tolist(), p.values.tolist(), p.times.tolist()))
        for tag, p in reader.scalars().items()
    }
    return found, reader.problems


def mutated(rng, data):
    at = rng.randrange(len(data))
    flipped = bytes([data[at] ^ 1 << rng.randrange(8)])
    return data[:at] + rng.choice([flipped, flipped, b"", rng.randbytes(2)]) + data[at + 1 :]


@fuzz
@given(seeds)
def test_sound_logs_read_as_protobuf_parses_them(rng):
    payloads = any_events(rng, [*KINDS, "framed image"])
    assert by_reader(rng, b"".join(map(frame, payloads))) == (by_protobuf(payloads), [])


@fuzz
@given(seeds)
def test_odd_messages_with_right_checksums_read_as_protobuf_parses_them(rng):
    payloads = any_events(rng, KINDS[:4])
    if rng.random() < 0.5:  # The same oddity in every record, so that the fast path meets it.
        at, bit = rng.randrange(min(map(len, payloads))), 1 << rng.randrange(8)
        payloads = [p[:at] + bytes([p[at] ^ bit]) + p[at + 1 :] for p in payloads]
    elif rng.random() < 0.3:  # A repeated field, of which the last one counts.
        suffix = rng.choice([b"\x10\x07", b"\x09" + bytes(8), b"\x1a\x01v", payloads[0]])
        payloads = [payload + suffix for payload in payloads]
    payloads = [mutated(rng, p) if rng.random() < 0.1 else p for p in payloads]
    assert by_reader(rng, b"".join(map(frame, payloads)))[0] == by_protobuf(payloads)


@fuzz
@given(seeds)
def test_damage_costs_only_the_damaged_records_and_is_reported(rng):
    payloads = any_events(rng, KINDS)
    records = [frame(payload) for payload in payloads]
    hit = rng.sample(range(len(records)), rng.randint(1, 3))
    for index in hit:
        whole = records[index]
        # Damage at either end can leave the record itself whole, with the neighbour's help.
        cut = whole[: rng.randrange(1, len(whole) - 4)]
        inside = whole[:4] + mutated(rng, whole[4:-4]) + whole[-4:]
        records[index] = rng.choice([cut, inside, rng.randbytes(40), bytes(40)])
    tail = [event("tail", 1.0, step).SerializeToString() for step in range(20)]
    kept = [p for p, damaged in zip(payloads, records, strict=True) if frame(p) == damaged]
    found, problems = by_reader(rng, b"".join([*records, *map(frame, tail)]))
    # A cut record takes those after it along, if its length happens to end at another's start.
    starts = np.cumsum([0, *map(len, [*records, *map(frame, tail)])])
    expected = by_protobuf([*kept, *tail])
    if all(starts[i] + len(frame(payloads[i])) not in starts[i + 2 :] for i in hit):
        assert found == expected
    assert all(set(points) <= set(expected[tag]) for tag, points in found.items())
    assert bool(problems) == (len(kept) < len(payloads))


NAMES = (
    "lr lr-Adam lr/pg0 x/lr0 base_lr epoch train/epoch epoch_loss epoch_lr loss val_loss val_acc "
    "evaluation_loss_vs_iterations coco/bbox_mAP bbox/AP metrics/mAP50 time/fps wpb test_acc"
).split()
FILES = (
    "epoch_{}.pt epoch={}-step={}.ckpt checkpoint-{}/w ckpt-{}.index {}.h5 model_{}.pth last.pt "
    "model_final.pth checkpoint_{}_{}.pt w.{}-0.50.keras m_{}_steps.zip"
).split()


def assert_coherent(run):
    for name in run.metric_names:
        assert (np.diff(run.metric(name).steps) >= 0).all()
        best_in_run(run, name, "min", restorable=True)
    for curve in run.rates.values():
        assert (np.diff(curve.series().steps) >= 0).all()
    for segment in run.segments:
        for scale in segment.scales.values():
            assert np.isfinite([scale.steps, scale.x]).all()
            assert (np.diff([scale.steps, scale.x]) >= 0).all()


@fuzz
@given(seeds)
def test_any_tags_and_steps_make_a_run_that_never_folds_and_keeps_the_true_best(rng):
    series = [
        (rng.choice(["", "", "train", "validation"]), tag, rng.choice([1, 1, 4, 50, 2**50]))
        for tag in rng.sample(NAMES, rng.randint(1, 6))
    ]
    with tempfile.TemporaryDirectory() as folder:
        root, time, lowest = Path(folder, "a", "b", "c", "run"), BEGINNING, math.inf
        for process in range(rng.randint(1, 3)):
            count = rng.choice([0, 0, 1, 3, -1])
            for _ in range(rng.randint(1, 12)):
                count = rng.randrange(9) if rng.random() < 0.1 else count + rng.choice([0, 1, 1, 1])
                for part, tag, pace in series:
                    if rng.random() < 0.2:
                        continue
                    value = rng.choice([count, count, rng.randrange(64) / 8, *VALUES[3:]])
                    value += tag == "val_acc"  # A zero there may stand for a skipped validation.
                    time += rng.choice([0, 1, 1, -2])
                    when = rng.choice([0, math.nan, 1e300]) if rng.random() < 0.02 else time
                    (root / part).mkdir(parents=True, exist_ok=True)
                    with (root / part / f"events.out.tfevents.{process}").open("ab") as file:
                        file.write(frame(event(tag, value, count * pace, when).SerializeToString()))
                    if (part, tag) == ("", "val_acc") and abs(count * pace) < 2**53:
                        lowest = min(lowest, value)
        touch(root, *(name.format(*rng.choices(range(9), k=2)) for name in rng.choices(FILES, k=5)))
        directory = opened(root)
        assert directory.problems == []
        for run in directory.runs().values():
            assert_coherent(run)
        if lowest < math.inf:
            assert best_in_run(directory.runs()["."], "val_acc", "min").value == lowest
        for tag in directory.rate_tags[:2]:
            for run in directory.runs(tag).values():
                assert_coherent(run)


@pytest.fixture(scope="module")
def our_payloads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ours")
    with Recorder(folder) as recorder:
        for epoch in range(1, 4):
            for step in range(5):
                recorder.step(lr={"head": 0.1 / (epoch + step), "body": 0.01})
            recorder.log_metrics({"val_loss": 1 / epoch}, epoch=epoch)
            (folder / f"{epoch}.pt").write_text(str(epoch))
            recorder.log_checkpoint(folder / f"{epoch}.pt")
    (path,) = (folder / "lr_curve").glob("events*")
    with path.open("rb") as file:
        return list(intact_records(file))


JSON = [None, -1, 0, 2**53, 2**70, 1e400, "", "../\0", "NaN", True, [], {}, {"": None}, [[[]]]]


def with_odd_field(rng, payload):
    message = event_pb2.Event.FromString(payload)
    if not message.summary.value or not (strings := message.summary.value[0].tensor.string_val):
        return payload
    index = rng.randrange(len(strings))
    if rng.random() < 0.2:
        message.step = rng.choice([-1, 0, 3, 2**53, 2**62])
    elif index:
        strings[index] = mutated(rng, strings[index])
    else:
        fields = holder = json.loads(strings[0])
        while isinstance(holder[key := rng.choice(list(holder))], dict) and holder[key]:
            holder = holder[key]
        holder[key] = rng.choice(JSON)
        strings[0] = json.dumps(fields).encode()
    return message.SerializeToString()


@fuzz
@given(rng=seeds)
def test_odd_payloads_of_ours_are_used_or_reported_and_break_no_run(our_payloads, rng):
    payloads = list(our_payloads)
    for _ in range(rng.randint(1, 4)):
        index, other = rng.randrange(len(payloads)), rng.randrange(len(payloads))
        sound = our_payloads[index]
        payloads[index] = rng.choice(
            [mutated(rng, sound), with_odd_field(rng, sound), our_payloads[other], b""]
        )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "events.out.tfevents.1.lr_curve").write_bytes(b"".join(map(frame, payloads)))
        directory = opened(folder)
        assert all("was skipped" in problem for problem in directory.problems)
        assert_coherent(directory.runs()["."])


@fuzz
@given(st.binary(max_size=48), st.binary(max_size=48), st.booleans())
def test_any_bytes_decode_or_raise_value_error(first, second, runs):
    try:
        assert events.decode(first + second) is None
        steps, values = chunks_v1.decode(first, second, runs)
    except ValueError:
        return
    assert len(steps) == len(values) <= chunks_v1.MAX_POINTS
    assert (np.diff(steps) > 0).all()
