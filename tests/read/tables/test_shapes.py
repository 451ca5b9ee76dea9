"""The shapes that people and trackers write, and a word on each file that gives no run."""

import json

import pytest
from click.testing import CliRunner

from tb_lr_plugin import load
from tb_lr_plugin._cli import main
from tb_lr_plugin._read.tables.following import MAX_HEAD_BYTES
from tests.read.logs import LOSSES, Log, by_epoch, only_run, opened
from tests.read.tables.writing import CLEAN, as_csv, as_json_lines, write

TRAINED = [1.0, 0.8, 0.6, 0.4, 0.2]
HISTORY = {"loss": TRAINED, "val_loss": LOSSES, "learning_rate": [0.01] * 5}
ROWS = [dict(zip(HISTORY, row, strict=True)) for row in zip(*HISTORY.values(), strict=True)]
COUNTED = [{"epoch": epoch, **row} for epoch, row in enumerate(ROWS, 1)]
WIDE = {f"grad_norm/layers.{layer}.attention.query.weight": 0.5 for layer in range(1000)}

#: Each has its best validation in the third epoch.
SHAPES = {
    "history.json": json.dumps(HISTORY),
    "indented_hist.json": json.dumps(HISTORY, indent=2),
    "texts_history.json": json.dumps({k: list(map(str, v)) for k, v in HISTORY.items()}),
    "pandas_history.json": json.dumps({k: dict(enumerate(v)) for k, v in HISTORY.items()}),
    "wrapped_history.json": json.dumps({"config": {"lr": [1, 2]}, "history": HISTORY, "best": 1}),
    "counted_history.json": json.dumps({"epochs": [1, 2, 3, 4, 5], "val_loss": LOSSES}),
    "grouped_history.json": json.dumps({"train": {"loss": TRAINED}, "val": {"loss": LOSSES}}),
    "stopped_history.json": json.dumps({"loss": [*TRAINED, 0.1], "val_loss": LOSSES, "lr": []}),
    "rows_history.json": json.dumps({"model": "small", "epochs": COUNTED}, indent=2),
    "uncounted_history.json": json.dumps(ROWS),
    "two_lists_history.json": json.dumps(
        {
            "train": [{"epoch": e, "loss": v} for e, v in enumerate(TRAINED, 1)],
            "val": [{"epoch": e, "loss": v} for e, v in enumerate(LOSSES, 1)],
        }
    ),
    "uncounted.csv": as_csv(ROWS),
    "uncounted.jsonl": as_json_lines(ROWS),
    "header_in_each_epoch.csv": "".join(as_csv([row]) for row in ROWS),
    "saved_twice.csv": as_csv([{"Unnamed: 0": i, **row} for i, row in enumerate(ROWS)]),
    "file_in_each_row.csv": as_csv([{**row, "model": f"e{row['epoch']}.pt"} for row in COUNTED]),
    "new_optimizer.csv": as_csv([{**r, "optimizer": "ab"[r["epoch"] > 2]} for r in COUNTED]),
    "dashes.csv": as_csv(
        [{"Epoch": r["epoch"], "Train - Loss": 1.5, "Val - Loss": r["val_loss"]} for r in COUNTED]
    ),
    "blank_first.csv": as_csv(
        [{"epoch": e, "val_loss": v if e else ""} for e, v in enumerate(LOSSES)]
    ),
    "blank_between.csv": as_csv(
        [{"epoch": e, "val_loss": v if e % 2 else ""} for e, v in enumerate(LOSSES, 1)]
    ),
    "minus_one.csv": as_csv([{**r, "val_loss": -1} if r["epoch"] == 2 else r for r in COUNTED]),
    "unfilled_history.json": json.dumps({"loss": [*TRAINED, 0, 0], "val_loss": [*LOSSES, 0, 0]}),
    "typed_rows.jsonl": as_json_lines(
        {"dataset": "digits", "type": split, "epoch": row["epoch"], "loss": row[column]}
        for row in COUNTED
        for split, column in (("train", "loss"), ("eval", "val_loss"))
    ),
    "message.csv": as_csv(COUNTED).replace("\n3,", "\nResuming, from the last checkpoint\n3,"),
    "wide.csv": as_csv([{**WIDE, **row} for row in COUNTED]).replace("grad_norm", "epoch_norm"),
    "wide.jsonl": as_json_lines([{**row, **WIDE} for row in COUNTED]),
    "logs/small_net.txt": as_json_lines(COUNTED),
    "train_logs/seed 1/lr0.1": as_json_lines(COUNTED),
    "resumed/summary.csv": as_csv(
        [
            {"EPOCH": e, "TRAIN_LOSS": 1, "EVAL_LOSS": v, "EVAL_TOP1": 9, "EVAL_TOP5": 20}
            for e, v in enumerate(LOSSES[1:], 1)
        ]
    ),
}


def tb_lr(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments))).output


def bests(folder):
    return {name: (run.best().value, run.best().epoch) for name, run in load(folder).runs.items()}


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_gives_one_run_with_its_best_epoch(tmp_path, name):
    write(tmp_path / name, SHAPES[name])
    assert (only_run(tmp_path).rival_metrics, opened(tmp_path).passed_over) == ((), [])
    assert list(bests(tmp_path).values()) == [(0.125, 3)]


def test_a_writer_is_recognised_in_any_case(tmp_path):
    header = "Epoch,Val/Box_Loss,Val/Cls_Loss,Metrics/Map50(B),Metrics/Map50-95(B),LR/PG0\n"
    write(tmp_path / "results.csv", header + "1,1,1,0.9,0.2,0.1\n2,2,2,0.5,0.3,0.1\n")
    assert (load(tmp_path).best().metric, bests(tmp_path)) == (
        "Metrics/Map50-95(B)",
        {".": (0.3, 2)},
    )


def test_lists_of_cocos_scores_and_of_rates_are_read_and_any_other_is_named(tmp_path):
    scores = [score / 16 for score in range(1, 13)]
    row = {"lr": [0.5, 0.25], "test_coco_eval_bbox": scores, "test_ap_of_class": [0.1, 0.2]}
    write(tmp_path / "log.txt", as_json_lines([{**row, "epoch": epoch} for epoch in range(3)]))
    run = only_run(tmp_path)
    assert (run.monitor, run.rival_metrics) == ("test_coco_eval_bbox/AP", ())
    assert run.metric("test_coco_eval_bbox/AP50").values.tolist() == [0.125] * 3
    assert {name: c.series().values[0] for name, c in run.rates.items()} == {
        "lr/0": 0.5,
        "lr/1": 0.25,
    }
    assert "'test_ap_of_class', is not read" in " ".join(run.notes)


def test_a_ray_trial_is_one_run_with_its_settings(tmp_path):
    rows = [
        {"val_loss": v, "training_iteration": i, "iterations_since_restore": i, "pid": 7}
        for i, v in enumerate(LOSSES, 1)
    ]
    write(tmp_path / "progress.csv", as_csv([{**row, "config/lr": 0.01} for row in rows]))
    write(
        tmp_path / "result.json", as_json_lines([{**row, "config": {"lr": 0.01}} for row in rows])
    )
    write(tmp_path / "params.json", '{"lr": 0.01, "net": {"depth": 3}}')
    run = only_run(tmp_path)
    assert (run.metric_names, run.rates, load(tmp_path).best().step) == (("val_loss",), {}, 3)
    assert run.hparams == {"lr": 0.01, "net/depth": 3}


def test_a_ray_trial_that_reports_only_a_score_can_be_ranked_by_it(tmp_path):
    rows = [{"mean_accuracy": 1 - v, "training_iteration": i} for i, v in enumerate(LOSSES, 1)]
    write(tmp_path / "progress.csv", as_csv(rows))
    assert load(tmp_path).best("mean_accuracy").value == 0.875


def test_settings_beside_a_table_run_nothing_and_cannot_grow_without_end(tmp_path):
    write(tmp_path / "metrics.csv", CLEAN)
    laughs = "".join(
        f"l{n}: &l{n} {{{', '.join(f'k{k}: *l{n - 1}' for k in range(9))}}}\n" for n in range(1, 9)
    )
    text = f"lr: 1e-3\nwarm: true\nact: !!python/object/apply:os.abort []\nl0: &l0 1\n{laughs}"
    write(tmp_path / "hparams.yaml", text)
    hparams = only_run(tmp_path).hparams
    assert (hparams["lr"], hparams["warm"], len(hparams) <= 1000) == (0.001, True, True)


def test_catboosts_folders_and_tables_are_one_run(tmp_path):
    for part, values in (("learn", TRAINED), ("test", LOSSES)):
        log = Log(tmp_path)
        for step, value in enumerate(values):
            log.add(step, {"RMSE": value}, part)
        rows = [{"iter": step, "RMSE": value} for step, value in enumerate(values)]
        write(tmp_path / f"{part}_error.tsv", as_csv(rows).replace(",", "\t"))
    assert (only_run(tmp_path).monitor, load(tmp_path).best().value) == ("test/RMSE", 0.125)


@pytest.mark.parametrize(
    ("columns", "rivals"),
    [
        ("test_64_acc1 test_256_acc1 test_64_acc5", ["test_256_acc1"]),
        ("val_cats_loss val_dogs_loss", ["val_dogs_loss"]),
        ("val_acc val_f1", ["val_f1"]),
        ("val_acc1 val_acc5", []),
        ("val_loss val_cats_loss val_acc", []),
        ("val_iou val_iou_of_cats", []),
    ],
)
def test_metrics_that_could_also_be_the_main_one_are_named(tmp_path, columns, rivals):
    scores = dict.fromkeys(columns.split(), 0.5)
    write(tmp_path / "log.csv", as_csv([{"epoch": epoch, **scores} for epoch in (1, 2)]))
    assert list(only_run(tmp_path).rival_metrics) == rivals
    assert all(name in tb_lr("best", tmp_path) for name in rivals)
    assert "give --metric" not in tb_lr("best", tmp_path, "--metric", columns.split()[0])


#: By a file's name: its text, and a part of the reason.
NO_RUN = {
    "header.csv": ("epoch,lr,val_acc\n", "no row of numbers"),
    "empty.csv": ("", "it is empty"),
    "data.csv": ("time,x,y\n1,2,3\n", "name no step, epoch or loss"),
    "claims.csv": ("step,loss\n1,2\n2,3\n", "no column of learning rates or of validation"),
    "trials.csv": ("width,loss,val_loss\n8,0.5,0.6\n16,0.4,0.5\n", "'width' may be a setting"),
    "export.csv": ("name,epoch,val_loss\na,21,0.4\nb,26,0.2\nc,30,0.9\n", "table of results"),
    "last_epochs.csv": ("lr,epoch,val_loss\n0.1,9,0.5\n0.01,9,0.4\n", "all its rows have one"),
    "history.txt": (str(HISTORY), "free text is not read"),
    "results.json": ('{"epoch": 7, "val_loss": 0.5}\n', "no list of epochs"),
    "train.log": ("Epoch 1 - loss: 0.5\n" * 9, "free text is not read"),
    "history.pkl": ("", "pickles"),
    "mlflow.db": ("", "MLflow's database"),
    "csv.csv": ("Wall time,Step,Value\n1.5,0,0.5\n", "which metric it holds"),
    "metrics.csv": ("x," * MAX_HEAD_BYTES + "epoch,val_loss\n", "first line is longer"),
}


@pytest.mark.parametrize("name", NO_RUN)
def test_a_folder_with_no_run_names_the_file_and_the_cause(tmp_path, name):
    text, cause = NO_RUN[name]
    path = write(tmp_path / name, text)
    directory = opened(tmp_path)
    (sentence,) = directory.passed_over
    assert (directory.runs(), directory.problems) == ({}, [])
    assert sentence.startswith(f"{path} was passed over: ")
    assert cause in sentence
    assert sentence in tb_lr("runs", tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("val_loss.txt", "0.75\n0.5\n"),
        ("train_log.csv", "1,0.8,0.75\n2,0.6,0.5\n"),
        ("metrics.csv", "epoch,metric,value\n1,val_loss,0.75\n2,val_loss,0.5\n"),
        ("metrics.json", '{"1": {"val_loss": 0.75}, "2": {"val_loss": 0.5}}'),
        ("evals_result.json", '{"valid_1": {"l2": [0.75, 0.5]}}'),
        ("slurm-7.out", "Epoch 1: loss 0.8\n"),
        ("history.yaml", "val_loss: [0.75, 0.5]\n"),
        ("history.pt", "weights"),
        ("history.csv.gz", "packed"),
    ],
)
def test_a_log_of_an_unknown_shape_is_named_even_beside_runs(tmp_path, name, text):
    by_epoch(tmp_path / "a")
    path = write(tmp_path / "b" / name, text)
    (sentence,) = opened(tmp_path).passed_over
    assert sentence.startswith(f"{path} was passed over: ")


def test_a_validation_with_a_row_for_each_batch_is_their_mean(tmp_path):
    batches = {1: [0.125, 1.375], 2: [0.75, 0.25], 3: [0.5, 1.0]}
    rows = [
        {"epoch": epoch, "batch": batch, "phase": phase, "loss": loss if phase == "val" else 2}
        for epoch, losses in batches.items()
        for phase in ("train", "val")
        for batch, loss in enumerate(losses)
    ]
    write(tmp_path / "log.csv", as_csv(rows))
    best = load(tmp_path).best()
    assert (best.epoch, best.value) == (2, 0.5)
    assert any("mean of its batches" in note for note in only_run(tmp_path).notes)


@pytest.mark.parametrize(
    ("column", "values", "epoch"),
    [
        ("val_error", [0, 0.5, 0, 0.25], 4),
        ("val_error", [0.5, 0, 0.25, 0], 2),
        ("val_loss", [0.5, 0.01, 0, 0], 3),
    ],
)
def test_a_zero_is_the_best_only_where_it_can_be_true(tmp_path, column, values, epoch):
    write(tmp_path / "log.csv", as_csv([{"epoch": e, column: v} for e, v in enumerate(values, 1)]))
    assert load(tmp_path).best().epoch == epoch


def test_a_loss_that_is_truly_negative_may_be_minus_one(tmp_path):
    write(tmp_path / "log.csv", "epoch,val_loss\n1,-0.5\n2,-1\n3,-0.75\n")
    assert load(tmp_path).best().value == -1


def test_beside_runs_only_likely_logs_are_named(tmp_path):
    by_epoch(tmp_path / "a")
    for name in ("a/header.csv", "a/train.log", "b/train.log", "b/data.csv", "b/results.json"):
        write(tmp_path / name, NO_RUN[name[2:]][0])
    named = [sentence.partition(" was ")[0] for sentence in opened(tmp_path).passed_over]
    assert named == [str(tmp_path / "a" / "header.csv"), str(tmp_path / "b" / "train.log")]


def test_a_log_of_training_losses_is_a_run_unless_its_folder_has_a_fuller_one(tmp_path):
    path = write(tmp_path / "loss_history.csv", "epoch,loss\n1,2.5\n2,1.5\n")
    assert only_run(tmp_path).metric("loss").values.tolist() == [2.5, 1.5]
    write(tmp_path / "log.csv", CLEAN)
    directory = opened(tmp_path)
    assert [run.monitor for run in directory.runs().values()] == ["val_loss"]
    assert directory.passed_over[0].startswith(str(path))
