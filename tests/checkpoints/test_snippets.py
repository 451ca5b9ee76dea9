"""A log is untrusted, and its text stays text in the code that we hand out."""

import ast
import contextlib
import dataclasses
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_lr_plugin import Recorder
from tb_lr_plugin._checkpoints import deletions
from tb_lr_plugin._checkpoints.formats import FORMATS
from tb_lr_plugin._checkpoints.formats.subject import Subject, literal
from tb_lr_plugin._checkpoints.snippets import KINDS, SnippetError
from tests.logs import only_run, record

HOSTILE = [
    "\"'\nboom()\n",
    "\\",
    "'''); boom() #",
    "\rboom()",
    "coding:utf-7",
    "a\u2028boom()",
    "class",
]


@given(
    st.recursive(
        st.none() | st.text() | st.floats(allow_nan=False),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=6,
    )
)
def test_a_literal_evaluates_to_its_value(value):
    assert eval(literal(value)) == value


@pytest.mark.parametrize("name", ["", "checkpoint", None])
def test_deepspeed_is_told_the_tag_unless_its_latest_file_names_it(name):
    details = {"weights": {"kind": "zero3", "name": name, "prefix": ""}}
    subject = Subject("saved", "deepspeed", details, 1, 1, 1, None, None, [], lambda *_: None)
    tree = ast.parse("\n".join(FORMATS["deepspeed"].writer.restore(subject)))
    given = {node.arg: node.value.value for node in ast.walk(tree) if type(node) is ast.keyword}
    assert given == ({} if name is None else {"tag": name})


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("text", HOSTILE)
def test_nothing_from_a_log_becomes_code(text, format_name):
    callback = {"class": "ReduceLROnPlateau", "arguments": {text: text}, "state": {text: 1}}
    part = {"keys": [text], "role": "model", "prefix": text, "strays": [text], "unsure": True}
    stored = {key: [text] for key in ("keys", "custom_objects", "classes", "next_rates")}
    stored |= {"entries": [text], "aliases": [text], "validated": text, "batches_done": 1}
    stored |= dict.fromkeys(("package", "ema", "class", "state_file"), text)
    stored |= {"callbacks": [callback], "items": {text: "tree"}, "scheduler": {text: text}}
    stored |= {"parts": [part, part, {"keys": [text], "role": "optimizer"}]}
    row = FORMATS[format_name]
    details = row.checked(stored)
    subject = Subject(text, format_name, details, 1, 1, 1, text, 0.5, [text] * 2, lambda *_: 0.5)
    subject = dataclasses.replace(subject, doubt=text, validated=text, rate_finding=text)
    for kind in KINDS:
        with contextlib.suppress(SnippetError):
            tree = ast.parse("\n".join(getattr(row.writer, kind)(subject)).encode())
            assert "boom" not in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def test_a_checkpoint_that_is_gone_says_what_happened_and_names_the_nearest(tmp_path):
    record(tmp_path / "run", [3.0, 2.0, 1.0, 4.0, 5.0], save=lambda _: tmp_path / "model.keras")
    checkpoints = only_run(tmp_path / "run").checkpoints
    with pytest.raises(LookupError, match=r"overwritten by epoch 3\. The nearest .* is epoch 3"):
        checkpoints[1].snippet()
    with pytest.raises(ValueError, match="kind must be one of"):
        checkpoints[2].snippet("reload")


def test_an_average_needs_a_neighbour(tmp_path):
    record(tmp_path / "run", [1.0], save=lambda _: tmp_path / "model.keras")
    with pytest.raises(LookupError, match="nothing to average"):
        only_run(tmp_path / "run").checkpoints[0].snippet("average")


def averaged(folder, losses, epochs):
    """The epochs that the average around the best takes, where these epochs were saved."""
    with Recorder(folder, keep_best=0) as recorder:
        for epoch, loss in enumerate(losses, 1):
            recorder.step(lr=0.1)
            recorder.log_metrics({"val_loss": loss}, epoch=epoch)
            if epoch in epochs:
                (folder / f"{epoch}.keras").write_text(f"weights {epoch}")
                recorder.log_checkpoint(folder / f"{epoch}.keras")
    code = only_run(folder).best().checkpoint.snippet("average")
    files = list(map(int, re.findall(r"(\d+)\.keras", code)))
    named = re.findall(r"epoch (\d+)", code.partition("The mean is of")[2])
    assert list(map(int, named)) == files
    return files


FALLING = [2.3, 1.4, 0.9, 0.6, 0.5, 0.45, 0.4, 0.38]


@pytest.mark.parametrize(
    ("after", "saved", "taken"),
    [
        ([0.39, 0.4, 0.41], (6, 8, 10), [6, 8, 10]),
        ([0.39, 0.4, 0.41], (1, 7, 8, 11), [7, 8]),
        ([float("nan")] * 3, (7, 8, 9), [7, 8]),
        ([900.0, 950.0, 990.0, 999.0], (7, 8, 9), [7, 8]),
    ],
    ids=["near", "far", "NaN", "blown up"],
)
def test_an_average_takes_and_names_only_near_and_sound_neighbours(tmp_path, after, saved, taken):
    assert averaged(tmp_path, FALLING + after, saved) == taken


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("every", [1, 2])
def test_a_resume_counts_the_epochs_that_are_done(tmp_path, first, every):
    with Recorder(tmp_path) as recorder:
        if first:
            recorder.log_metrics({"val_loss": 9.0}, epoch=0)  # Before training.
        for done in range(1, 5):
            recorder.step(lr=0.1)
            if done % every == 0:
                recorder.log_metrics({"val_loss": 1 / done}, epoch=done - 1 + first)
        (tmp_path / "m.keras").write_text("weights")
        recorder.log_checkpoint(tmp_path / "m.keras")
    assert "initial_epoch = 4\n" in only_run(tmp_path).best().checkpoint.snippet("resume")


@pytest.mark.parametrize(
    ("clause", "kind"),
    [
        ("by the Trainer (save_total_limit=1)", "rotated"),
        ("when epoch 7 did better (keep_best=1)", "outdone"),
        ("because it held other weights", "faulty"),
    ],
)
def test_the_words_of_an_earlier_release_tell_why_a_file_was_deleted(clause, kind):
    assert deletions.of_log(None, clause) == deletions.Deletion(kind, clause)
    assert deletions.of_log(kind, "in other words").kind == kind
