"""A file is not always one training, nor always whole."""

import json

import pytest

from tb_lr_plugin import load
from tb_lr_plugin._read import duplicates
from tests.read.logs import LOSSES, Log, only_run, opened, touch
from tests.read.tables.writing import as_csv, as_json_lines, write

OTHER = [0.9, 0.0625, 0.7]
FIRST = [{"epoch": e, "lr": 0.5, "loss": 1.0, "val_loss": v} for e, v in enumerate(LOSSES)]
SECOND = [{"epoch": e, "lr": 0.25, "loss": 1.0, "val_loss": v} for e, v in enumerate(OTHER)]


def labelled(column, first, second):
    return [{column: first, **row} for row in FIRST] + [{column: second, **row} for row in SECOND]


def uncounted(rows):
    return [{name: value for name, value in row.items() if name != "epoch"} for row in rows]


def by_steps(rows):
    """With rows of training between the validations, whose steps start anew in each epoch."""
    for row in rows:
        yield from ({"epoch": row["epoch"], "iter": i, "lr": row["lr"]} for i in (10, 20))
        yield {"epoch": row["epoch"], "val_loss": row["val_loss"]}


def exported():
    rows = [{"epoch": epoch} for epoch in range(5)]
    for run, logged in (("a", FIRST), ("b", SECOND)):
        for row, own in zip(rows, logged, strict=False):
            for metric in ("lr", "val_loss", "val_loss__MIN", "val_loss__MAX"):
                row[f"{run} - {metric}"] = own[metric.partition("__")[0]]
    return rows


def lists(rows):
    return {name: [row[name] for row in rows] for name in ("lr", "loss", "val_loss")}


#: By a file's name: its text, and what the names of its two runs add to that name.
SEVERAL = {
    "appended.jsonl": (as_json_lines(FIRST + SECOND), "#1 #2"),
    "appended.csv": (as_csv(FIRST) + as_csv(SECOND), "#1 #2"),
    "uncounted.csv": (as_csv(uncounted(FIRST)) + as_csv(uncounted(SECOND)), "#1 #2"),
    "steps.csv": (as_csv([*by_steps(FIRST), *by_steps(SECOND)]), "#1 #2"),
    "other_metric.csv": (as_csv(FIRST) + as_csv(SECOND).replace("val_", "test_"), "#1 #2"),
    "named.csv": (as_csv(labelled("Run Name", "a", "b")), "/a /b"),
    "folds.csv": (as_csv(labelled("fold", 1, 2)), "/fold=1 /fold=2"),
    "mixed.csv": (as_csv(sorted(labelled("kind", "a", "b"), key=lambda r: r["epoch"])), "/a /b"),
    "by_rate.csv": (as_csv(sorted(FIRST + SECOND, key=lambda r: r["epoch"])), "/lr=0.5 /lr=0.25"),
    "folds_history.json": (json.dumps([lists(FIRST), lists(SECOND)]), "/run=1 /run=2"),
    "export.csv": (as_csv(exported()), "/a /b"),
    "history.json": (json.dumps({"a": lists(FIRST), "b": lists(SECOND)}), "/a /b"),
}


@pytest.mark.parametrize("name", SEVERAL)
def test_two_trainings_in_one_file_are_two_runs(tmp_path, name):
    text, endings = SEVERAL[name]
    write(tmp_path / name, text)
    found = {
        run.name: (run.best().value, run.best().epoch, {*run.learning_rates["lr"].values})
        for run in load(tmp_path).runs.values()
    }
    first, second = (name + ending for ending in endings.split())
    assert found == {first: (0.125, 3, {0.5}), second: (0.0625, 2, {0.25})}


def test_a_resume_from_an_earlier_epoch_is_the_same_training(tmp_path):
    write(tmp_path / "log.csv", as_csv(FIRST) + as_csv(FIRST[3:]))
    assert [part.abandoned for part in only_run(tmp_path).segments] == [False, True, False]


def test_a_first_try_of_one_epoch_is_a_training_but_a_baseline_is_none(tmp_path):
    write(tmp_path / "a" / "log.csv", as_csv(SECOND[:1] + FIRST))
    write(tmp_path / "b" / "log.csv", as_csv([{"epoch": 0, "val_loss": 2.0}, *FIRST]))
    assert list(opened(tmp_path).runs()) == ["a/log.csv#1", "a/log.csv#2", "b"]


def test_a_training_that_outran_a_false_start_has_the_checkpoints(tmp_path):
    write(tmp_path / "log.csv", as_csv(SECOND + FIRST))
    touch(tmp_path, *(f"epoch_{epoch}.pt" for epoch in range(5)))
    false_start, real = load(tmp_path).runs.values()
    assert (false_start.checkpoints, real.best().checkpoint.path) == ([], f"{tmp_path}/epoch_2.pt")


@pytest.mark.parametrize(
    "appended",
    [
        ",0,1,2\n0,90,4,0\n1,3,88,2\n",
        "0,1,2\n90,4,0\n3,88,2\n",
        "class,precision,recall,f1\n0,0.9,0.8,0\n1,0.7,0.6,0\n",
        "\nReport\n,cat,dog,\n0,1,2,0\n",
    ],
)
def test_another_header_ends_the_table(tmp_path, appended):
    write(tmp_path / "log.csv", as_csv(FIRST) + appended)
    directory = opened(tmp_path)
    assert directory.runs()["."].metric("val_loss").values.tolist() == LOSSES
    (problem,) = directory.problems
    assert "begins another table" in problem


@pytest.mark.parametrize(
    ("last", "values", "said"),
    [
        ("3,1,0", [], "line 4 was skipped"),
        ("3,1,0.", [], "line 4 was skipped"),
        ("3,1", [], "line 4 was skipped"),
        ('3,1,"0.43', [], "line 4 was skipped"),
        ("3,1,0.4", [0.4], "may be cut off"),
        ("3,1,4e-", [], "line 4 was skipped"),
        ("3,1,0.4312", [0.4312], None),
        ('3,1,"0.4"', [0.4], None),
        ("3,1,1e-05", [1e-5], None),
    ],
)
def test_a_last_cell_that_may_be_cut_off_gets_a_message(tmp_path, last, values, said):
    write(tmp_path / "log.csv", f"epoch,lr,val_loss\n1,1,0.7134\n2,1,0.4105\n{last}")
    directory = opened(tmp_path)
    assert directory.runs()["."].metric("val_loss").values.tolist() == [0.7134, 0.4105, *values]
    assert [said in problem for problem in directory.problems] == [True] * bool(said)


@pytest.mark.parametrize("notes", [('"a', "b", "c"), ('"a', "b", 'c"'), ("a", "b", '"c')])
def test_a_quote_that_is_not_closed_is_refused(tmp_path, notes):
    rows = [{"epoch": e, "val_loss": 1 / e, "note": note} for e, note in enumerate(notes, 1)]
    write(tmp_path / "log.csv", as_csv(rows))
    (problem,) = opened(tmp_path).problems
    assert "opens a quote that is not closed" in problem


def test_a_note_of_two_lines_is_one_cell(tmp_path):
    write(tmp_path / "log.csv", 'epoch,note,val_loss\n1,"first,\nsecond",0.5\n2,,0.25\n')
    assert only_run(tmp_path).metric("val_loss").values.tolist() == [0.5, 0.25]


def test_lists_of_unequal_length_get_a_message(tmp_path):
    write(tmp_path / "history.json", json.dumps({"loss": [1.0] * 10, "val_loss": LOSSES}))
    (problem,) = opened(tmp_path).problems
    assert "'loss' has 10 values and 'val_loss' has 5" in problem


@pytest.mark.parametrize(("peak", "runs"), [(0.5, ["."]), (4.0, [".", "log.txt"])])
def test_event_files_hide_a_table_without_scores_only_if_they_have_its_rates(tmp_path, peak, runs):
    log = Log(tmp_path)
    for step in range(10):
        log.add(step, {"lr": 0.5, "train_loss": 2 - step / 16})
    rows = [{"train_lr": peak / e, "train_loss": 1.1 / e, "epoch": e} for e in (1, 2, 3)]
    write(tmp_path / "log.txt", as_json_lines(rows))
    assert list(opened(tmp_path).runs()) == runs


def test_many_tables_in_a_folder_are_each_compared_with_only_a_few(tmp_path, monkeypatch):
    compared, real = [], duplicates.agree
    monkeypatch.setattr(duplicates, "agree", lambda *a, **k: compared.append(1) or real(*a, **k))
    for run in range(40):
        rows = [{"epoch": e, "val_loss": 1 / e + run / 7, f"task_{run}": 1} for e in (1, 2, 3)]
        write(tmp_path / f"{run}.csv", as_csv(rows))
        write(tmp_path / f"copy_of_{run}.jsonl", as_json_lines(rows))
    assert len(opened(tmp_path).runs()) == 40
    assert 40 <= len(compared) <= 3 * 80


@pytest.mark.parametrize("rows", [FIRST, uncounted(FIRST)], ids=["epochs", "uncounted"])
def test_a_constant_batch_is_a_size_and_not_the_step(tmp_path, rows):
    write(tmp_path / "log.csv", as_csv([{"batch": 32, **row} for row in rows]))
    best = load(tmp_path).best()
    assert (best.value, best.epoch, best.step) == (0.125, 3, 3)


def test_a_batch_that_rises_is_the_step(tmp_path):
    rows = [{"batch": 32 * (row["epoch"] + 1), **row} for row in FIRST]
    write(tmp_path / "log.csv", as_csv(rows))
    best = load(tmp_path).best()
    assert (best.epoch, best.step) == (3, 96)


@pytest.mark.parametrize(("name", "as_text"), [("log.csv", as_csv), ("log.jsonl", as_json_lines)])
@pytest.mark.parametrize(
    ("column", "training", "validation"),
    [("is_train", True, False), ("isTraining", 1, 0), ("is_val", 0, 1)],
)
def test_a_flag_tells_training_from_validation(
    tmp_path, name, as_text, column, training, validation
):
    rows = []
    for epoch, loss in enumerate(LOSSES, 1):
        rows.append({"epoch": epoch, column: training, "lr": 0.5, "loss": 0.01})
        rows.append({"epoch": epoch, column: validation, "lr": 0.5, "loss": loss})
    write(tmp_path / name, as_text(rows))
    run = only_run(tmp_path)
    assert run.metric("val_loss").values.tolist() == LOSSES
    assert sorted(run.segments[0].metrics) == ["loss", "val_loss"]


@pytest.mark.parametrize("loss", ["loss", "train_loss"])
@pytest.mark.parametrize(
    ("opening", "epoch", "noted"), [("0,3,2\n", 3, True), ("0,,2\n", 2, False), ("", 2, False)]
)
def test_a_note_says_how_an_epoch_0_with_a_loss_was_read(tmp_path, loss, opening, epoch, noted):
    write(tmp_path / "log.csv", f"epoch,{loss},val_loss\n{opening}1,2,1\n2,1,0.5\n3,0.5,0.75\n")
    assert load(tmp_path).best().epoch == epoch
    assert any("epoch 0 is taken" in note for note in only_run(tmp_path).notes) == noted


def test_an_epoch_0_that_has_no_step_of_training_is_a_baseline(tmp_path):
    rows = "0,0,3,2\n1,250,2,\n1,500,2,1\n2,750,2,\n2,1000,1,0.5\n3,1250,1,\n3,1500,0.5,0.75\n"
    write(tmp_path / "log.csv", f"epoch,step,train_loss,val_loss\n{rows}")
    best = load(tmp_path).best()
    assert (best.epoch, best.step) == (2, 1000)


def test_appended_trainings_may_each_have_their_own_batch_size(tmp_path):
    write(tmp_path / "log.csv", as_csv(labelled("batch", 32, 64)))
    bests = [run.best() for run in load(tmp_path).runs.values()]
    assert [(best.value, best.step) for best in bests] == [(0.125, 3), (0.0625, 2)]
