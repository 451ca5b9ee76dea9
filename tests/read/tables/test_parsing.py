"""A table gives the same numbers however it was saved, or a message with the cause."""

import contextlib
import json
import os
import random

import pytest

from tb_lr_plugin._read.tables.following import HEAD_BYTES, MAX_BYTES
from tb_lr_plugin._storage.scan import LocalScan
from tests.read.logs import only_run, opened
from tests.read.tables.writing import CLEAN, as_csv, as_json_lines, write

HEADER, *ROWS = CLEAN.splitlines(keepends=True)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_AGAIN = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "decimal commas": GERMAN,
    "grouped thousands": GERMAN.replace(";1000;", ";1.000;").replace(";1500;", ";1 500;"),
    "quoted thousands": CLEAN.replace(",1000,", ',"1,000",'),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " ,   "),
    "empty rows and columns": ",,,,,,\n\n" + CLEAN.replace("\n", ",,\n,,,,,,\n\n"),
    "title": 'sep=;\nRun 7; the "best so far\n\n' + GERMAN,
    "no last line break": CLEAN.rstrip(),
    "resumed": HEADER + ROWS[0] + "\ufeff" + HEADER + ROWS[1] + ROWS[2],
    "resumed with other columns": "".join(
        [HEADER, *ROWS[:2], "val_loss,step,note,lr,epoch\n1.5,1500,done,1e-05,3\n"]
    ),
    "sorted by the score": HEADER + ROWS[1] + ROWS[2] + ROWS[0],
    "printed objects": CLEAN.replace("0.001", "[0.001]").replace(
        "1.125", "\"tensor(1.125, device='cuda:0')\""
    ),
    "progress": CLEAN.replace("\n2,", "\n2/3,"),
    "decimal commas in some columns": GERMAN.replace("0,0", "0.0"),
    "percent": CLEAN.replace("1.125", "112.5%"),
}


def read_bytes(monkeypatch):
    """Returns a list that gets the size of each read."""
    counts, real = [], LocalScan.open

    @contextlib.contextmanager
    def counting(self, path):
        with real(self, path) as read:
            yield lambda at, count: counts.append(len(data := read(at, count))) or data

    monkeypatch.setattr(LocalScan, "open", counting)
    return counts


def scores(directory):
    directory.refresh()
    return [run.metric("val_loss").values.tolist() for run in directory.runs().values()]


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_a_table_that_was_saved_again_gives_the_same(tmp_path, how):
    write(tmp_path / "log.csv", SAVED_AGAIN[how])
    run = only_run(tmp_path)
    assert run.metric("val_loss").values.tolist() == [1.875, 1.125, 1.5]
    assert run.metric("val_loss").steps.tolist() == [500, 1000, 1500]
    assert run.rates["lr"].series().values.tolist() == [0.001, 0.0005, 1e-5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("epoch;val_loss\n1;1,500\n2;1.250\n", "line 2, '1,500' under 'val_loss' could have"),
        ("epoch,val_loss,val_loss\n1,0.5,0.4\n", "two columns 'val_loss'"),
        ("epoch,val_loss\n1,0,5\n", "line 2 was skipped: it has more cells than the header"),
        ("epoch,val_loss\n1,0.5\n2,#DIV/0!\n", "line 3, '#DIV/0!' under 'val_loss' was skipped"),
        (CLEAN + "mean,,0.1,1.4,1.5\n", "line 5 was skipped: it has no step or epoch"),
        ("epoch,lr,val_loss\n9,1,3\n2,2,4\n7,3,5\n3,4,6\n", "not in the order of 'epoch'"),
        ('{"step": 1, "lr": 1}\n{"step": 2, "lr\n', "line 2 was skipped: it is not JSON"),
        ('{"step": 1, "l\n{"step": 2, "lr": 1}\n', "line 1 was skipped: it is not JSON"),
        ("\0".join(CLEAN), "not UTF-8"),
    ],
)
def test_what_is_ambiguous_is_reported_with_its_file_and_cause(tmp_path, text, cause):
    path = write(tmp_path / "log.csv", text)
    (problem,) = opened(tmp_path).problems
    assert str(path) in problem
    assert cause in problem


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("payments.csv", "step,amount,valid_from,test_id\n" + "1,9.5,2020,7\n" * 100_000),
        ("prompts.jsonl", '{"step": 1, "text": "Hello"}\n' * 100_000),
        ("train.log", "Epoch: 1, lr: 0.1, val_loss: 0.5\n" * 100_000),
        ("trials.csv", "lr,epochs,val_loss\n0.1,10,0.5\n0.01,10,0.4\n"),
        ("results.json", '{"epoch": 7, "val_loss": 0.5}\n'),
        (".ipynb_checkpoints/log-checkpoint.csv", CLEAN),
    ],
    ids=lambda value: value[:12],
)
def test_a_table_that_is_no_log_costs_only_its_first_lines(tmp_path, monkeypatch, name, text):
    write(tmp_path / name, text)
    counts = read_bytes(monkeypatch)
    directory = opened(tmp_path)
    directory.refresh()
    assert (directory.runs(), directory.problems) == ({}, [])
    assert sum(counts) <= HEAD_BYTES


def test_a_table_past_the_limit_is_refused_at_once(tmp_path, monkeypatch):
    os.truncate(write(tmp_path / "log.csv", CLEAN * 9), MAX_BYTES + 1)
    counts = read_bytes(monkeypatch)
    (problem,) = opened(tmp_path).problems
    assert f"a table may have {MAX_BYTES:,}" in problem
    assert sum(counts) <= HEAD_BYTES


@pytest.mark.parametrize("written", [as_csv, as_json_lines])
def test_a_growing_table_shows_its_whole_lines_and_reads_each_once(tmp_path, monkeypatch, written):
    draw = random.Random(0)
    values = [draw.uniform(1, 2) for _ in range(8000)]
    text = written([{"step": s, "lr": 0.1, "val_loss": v} for s, v in enumerate(values, 1)])
    text, header = text.replace("\n", "\r\n"), int(written is as_csv)
    done = text.index("\n", 200) + 1
    path = write(tmp_path / "log.csv", text[:done])
    directory, counts = opened(tmp_path), read_bytes(monkeypatch)
    for end in [*sorted(draw.sample(range(done, len(text)), 12)), len(text) - 3]:
        write(path, text[done:end], "a")
        done = end
        counts.clear()
        assert scores(directory) == [values[: text.count("\r", 0, end) - header]]
    write(path, text[done:], "a")
    counts.clear()
    assert (scores(directory), directory.problems) == ([values], [])
    assert sum(counts) < HEAD_BYTES + 1000


def test_a_table_that_is_written_anew_or_deleted_is_followed(tmp_path):
    path = write(tmp_path / "log.csv", "")
    directory = opened(tmp_path)
    write(path, CLEAN)
    assert scores(directory) == [[1.875, 1.125, 1.5]]
    run = directory.runs()["."]
    write(tmp_path / "notes.log", "Nothing of the run has changed.")
    directory.refresh()
    assert directory.runs()["."] is run
    write(path, CLEAN.replace("1.875", "1.8125") + "4,2000,0,0.5,2\n")
    assert scores(directory) == [[1.8125, 1.125, 1.5, 2]]
    path.unlink()
    assert scores(directory) == []


def test_damaged_tables_raise_nothing(tmp_path):
    draw = random.Random(0)
    rows = [{"epoch": s // 3, "step": s, "lr": 0.1, "val": {"loss": 1 / s}} for s in range(1, 9)]
    history = {"loss": [2, 1, 0.5], "val_loss": [2.5, 1.5, 1]}
    texts = {
        "log.csv": CLEAN,
        "log.jsonl": as_json_lines(rows),
        "trainer_state.json": json.dumps({"log_history": rows}),
        "history.json": json.dumps({"a": history, "b": history}),
        "runs.csv": as_csv([{"fold": s % 2, "epoch": s // 2, "val_loss": s} for s in range(8)]),
        "uncounted.csv": "loss,val_loss\n2,2.5\n1,1.5\n" * 2,
        "run-a-tag-val_loss.csv": "Wall time,Step,Value\n1.5,0,0.5\n2.5,1,0.25\n",
        f"{'a' * 32}/metrics/val_loss": "1000 0.5 0\n2000 0.25 1\n",
    }
    pieces = [*'",;\n\r\0{}[]-.e', "", "nan", "NaN", "1e999", "9" * 400, "epoch", "step"]
    for index in range(int(os.environ.get("TB_LR_FUZZ_EXAMPLES", 40))):
        for name, text in texts.items():
            for _ in range(draw.randint(1, 4)):
                at = draw.randrange(len(text))
                text = text[:at] + draw.choice(pieces) + text[at + draw.randint(0, 3) :]
            write(tmp_path / str(index) / name.replace("/", " ") / name, text)
    directory = opened(tmp_path)
    assert len(directory.runs()) > 80
    assert [problem for problem in directory.problems if "cannot be shown" in problem] == []
