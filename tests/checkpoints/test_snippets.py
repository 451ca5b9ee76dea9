"""A log is untrusted, and its text stays text in the code that we hand out."""

import ast
import contextlib
import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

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


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("text", HOSTILE)
def test_nothing_from_a_log_becomes_code(text, format_name):
    callback = {"class": "ReduceLROnPlateau", "arguments": {text: text}, "state": {text: 1}}
    part = {"keys": [text], "role": "model", "prefix": text}
    stored = {key: [text] for key in ("keys", "custom_objects", "classes", "next_rates")}
    stored |= {"entries": [text], "aliases": [text], "validated": text, "batches_done": 1}
    stored |= dict.fromkeys(("package", "ema", "class", "state_file"), text)
    stored |= {"callbacks": [callback], "items": {text: "tree"}, "scheduler": {text: text}}
    stored |= {"parts": [part, part, {"keys": [text], "role": "optimizer"}]}
    row = FORMATS[format_name]
    details = row.checked(stored)
    subject = Subject(text, format_name, details, 1, 1, 1, text, 0.5, [text] * 2, lambda *_: 0.5)
    subject = dataclasses.replace(subject, doubt=text, validated=text)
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
