"""Each adapter keeps its framework's private names in its `private.py`."""

import ast
import re

import pytest

from tests.support import ROOT

#: `_fields` is how any named tuple lists its own.
PRIVATE = re.compile(r"(?!_fields$)_[a-z]\w*[a-z0-9]")
PRIVATE_MODULE = re.compile(
    r"(keras\.src|tensorflow\.python|(jax|optax|orbax|flax|torch|lightning|transformers)[\w.]*\._)"
)
#: These are the ends of longer names, such as a metric's or a buffer's.
SUFFIXES = {"_lr_lambda", "_mask", "_per_second", "_preparation_time", "_runtime"}


def private_names(source):
    """Those that it takes from any object but `self`, by a dot or by a string."""
    nodes = list(ast.walk(ast.parse(source)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.attr for node in attributes if ast.unparse(node.value) == "self"}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    names = {node.attr for node in attributes} - own
    names |= {node.value for node in nodes if isinstance(getattr(node, "value", None), str)}
    found = {name for name in names if PRIVATE.fullmatch(name) and "tb_lr_plugin" not in name}
    return (found - SUFFIXES) | {match[0] for match in PRIVATE_MODULE.finditer(source)}


@pytest.mark.parametrize(
    "framework", ["keras", "tensorflow", "jax", "torch", "lightning", "huggingface"]
)
def test_one_module_has_them_all(framework):
    files = (ROOT / "tb_lr_plugin" / "_frameworks" / framework).glob("*.py")
    found = {file.name: private_names(file.read_text("utf-8")) for file in files}
    assert found.pop("private.py")
    assert {name: names for name, names in found.items() if names} == {}
