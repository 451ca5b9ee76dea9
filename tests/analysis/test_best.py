import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_lr_plugin import load
from tb_lr_plugin._analysis.best import best_index, ranking
from tb_lr_plugin._analysis.names import direction
from tests.logs import record


@given(st.lists(st.floats() | st.sampled_from([0.0, 1.0])), st.sampled_from([min, max]))
def test_the_best_is_the_earliest_best_finite_value(values, pick):
    finite = [value for value in values if math.isfinite(value)]
    expected = values.index(pick(finite)) if finite else None
    assert best_index(values, pick.__name__) == expected
    assert next(iter(ranking(values, pick.__name__)), None) == expected


@pytest.mark.parametrize(
    ("mode", "names"),
    [
        (
            "min",
            "val_loss Loss/val valLoss val_mae val_root_mean_squared_error val_dice_loss loss_iou",
        ),
        ("min", "val_top1_error eval_perplexity val_categorical_crossentropy eval_wer"),
        (
            "max",
            "val_accuracy val_acc val_auc val_auc_1 val_AUC val_f1_score val_F1 val_mAP mAP50-95",
        ),
        ("max", "val_mean_io_u val_mIoU eval/mean_reward val_sparse_top_k_categorical_accuracy"),
        (None, "val_quality val_score epoch val_mapping_time"),
    ],
)
def test_the_direction_that_a_name_implies(mode, names):
    assert {name: direction(name) for name in names.split()} == dict.fromkeys(names.split(), mode)


def test_the_best_of_several_runs(tmp_path):
    record(tmp_path / "a", [3.0, 2.0], save=lambda epoch: tmp_path / f"{epoch}.pt")
    record(tmp_path / "deep" / "b", [4.0, 1.0])
    logs = load(tmp_path)
    assert (logs.best().run, logs.best().checkpoint) == ("deep/b", None)
    assert (logs.best(restorable=True).run, logs.best(restorable=True).value) == ("a", 2)
    assert logs.best(mode="max").value == 4
    with pytest.raises(LookupError, match="Did you mean 'val_loss'"):
        logs.best("val_los")
    with pytest.raises(ValueError, match="'min' or 'max'"):
        logs.best(mode="lowest")


def test_a_recorded_mode_counts_for_more_than_the_name(tmp_path):
    record(tmp_path, [1.0, 2.0], monitor="val_loss_gap", mode="max")
    assert load(tmp_path).best().value == 2


def test_an_empty_folder_has_no_best_and_a_missing_one_raises(tmp_path):
    assert load(tmp_path).best() is None
    with pytest.raises(FileNotFoundError, match="no folder"):
        load(tmp_path / "typo")
