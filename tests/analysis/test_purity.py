"""`_analysis` touches no disk, except through the `PointLoader` that a reader gives it."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest

from tb_lr_plugin import _analysis
from tb_lr_plugin._analysis import best, export
from tb_lr_plugin._analysis.account import Files
from tb_lr_plugin._analysis.findings import findings
from tb_lr_plugin._analysis.model import CheckpointLocation
from tests.logs import only_run, record

PACKAGE = Path(_analysis.__file__).parent
MAY_IMPORT = set(
    "__future__ bisect collections contextlib csv dataclasses difflib enum functools html io "
    "itertools json logging math numpy re statistics tb_lr_plugin textwrap traceback typing "
    "weakref zlib".split()
)
MAY_NOT_USE = {"locate", "open", "FileIO", "fromfile", "tofile", "loadtxt", "memmap"}


def ways_to_a_disk(source):
    imported, used = set(), set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imported.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module.partition(".")[0])
        elif isinstance(node, ast.Attribute):
            used.add(node.attr)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            used.add(node.id)
    return (imported - MAY_IMPORT) | (used & MAY_NOT_USE)


def test_no_module_locates_a_checkpoint_or_opens_a_file():
    found = {path: ways_to_a_disk(path.read_text()) for path in PACKAGE.rglob("*.py")}
    assert len(found) > 20
    assert {path: ways for path, ways in found.items() if ways} == {}


@pytest.mark.parametrize(
    "source", ["saved.locate()", "open(path)", "import os.path", "from pathlib import Path"]
)
def test_the_check_sees(source):
    assert ways_to_a_disk(source)


def test_a_run_is_analysed_without_locating_its_checkpoints(tmp_path):
    record(tmp_path, [3.0, 1.0, 2.0], save=lambda epoch: tmp_path / f"{epoch}.keras")
    run = only_run(tmp_path)._data
    (segment,) = run.segments
    saves = tuple(replace(c, locate=lambda: pytest.fail("located")) for c in segment.checkpoints)
    run = replace(run, segments=(replace(segment, checkpoints=saves),))
    gone = CheckpointLocation("elsewhere", "missing")

    assert best.best_of_run(run, "val_loss", "min").checkpoint is saves[1]
    assert [winner.epoch for winner in best.saved_candidates(run, "val_loss", "min")] == [2, 3, 1]
    assert findings(run) == []
    assert "elsewhere is missing" in findings(run, Files(lambda _: gone))[0].message
    table = b"".join(export.export([(run, dict.fromkeys(saves, gone))], "csv"))
    assert table.count(b"elsewhere,missing") == 3
