"""A third-party log gives the right best, or a question."""

import pickle
import zipfile

import pytest

from tb_lr_plugin import load
from tb_lr_plugin._analysis.names import direction, preference
from tests.read.logs import LOSSES, Log, by_epoch, notes, only_run, touch

RISING = [4.0, 20.0, 50.0, 70.0, 76.0, 75.0]


def logged(folder, columns, first=1):
    log = Log(folder)
    for step, row in enumerate(zip(*columns.values(), strict=True), first):
        log.add(step, dict(zip(columns, row, strict=True)))
    return log


@pytest.mark.parametrize(
    ("mode", "names"),
    [
        ("max", "val_neg_mse val_neg_mean_squared_error neg_log_loss val_error_detection_f1"),
        ("max", "val_negative_recall cost_sensitive_auc losses/val_acc rollout/ep_rew_mean"),
        ("min", "val_f1_error loss/val_dice losses/val_box neg_log_likelihood_loss hard_neg_loss"),
        ("min", "val_false_negative_error val_reward_mse val_mse_return val_neg_dice_loss"),
        ("min", "val_error_at_95_recall loss/val_heat_map val_negative_log_likelihood"),
        (None, "val_neg_error val_neg_loss val_neg_dice losses/val_top1 losses/val_auc"),
    ],
)
def test_a_name_with_words_of_both_directions(mode, names):
    assert {name: direction(name) for name in names.split()} == dict.fromkeys(names.split(), mode)


def test_the_loss_of_an_epoch_is_preferred_to_that_of_a_batch():
    assert min(["batch_loss", "loss"], key=preference) == "loss"


@pytest.mark.parametrize(
    ("metric", "values"),
    [("losses/test_1", RISING), ("val_error", RISING), ("val_acc", [100 - v for v in RISING])],
)
def test_a_direction_that_the_curve_contradicts_is_asked_for(tmp_path, metric, values):
    logged(tmp_path, {"loss": [1 / e for e in range(1, 7)], metric: values})
    with pytest.raises(ValueError, match=f"{metric}.*went from"):
        load(tmp_path).best()
    assert load(tmp_path).best(mode="max" if values is RISING else "min").epoch == 5


@pytest.mark.parametrize(
    ("columns", "epoch"),
    [
        ({"losses/test_1": RISING[::-1]}, 6),
        ({"Loss/val": RISING}, 1),
        ({"val_error": RISING, "loss": RISING}, 1),
    ],
    ids=["borne out", "overfitted", "diverged"],
)
def test_a_direction_that_the_curve_allows_is_not_asked_for(tmp_path, columns, epoch):
    logged(tmp_path, columns)
    assert load(tmp_path).best().epoch == epoch


@pytest.mark.parametrize("scores", [{}, {"val_acc": [0, 0.5, 0, 0.75, 0]}])
def test_zeros_in_place_of_a_validation_are_no_score(tmp_path, scores):
    logged(tmp_path, {"lr": [0.1] * 5, "val_loss": [0, 0.5, 0, 0.25, 0], **scores})
    assert load(tmp_path).best().value == 0.25
    assert "Zeros" in notes(tmp_path)


@pytest.mark.parametrize("scores", [{}, {"val_acc": [0.5, 0.75, 1, 1]}])
def test_a_loss_that_truly_reaches_zero_is_the_best(tmp_path, scores):
    logged(tmp_path, {"val_loss": [0.5, 0.25, 0, 0], **scores})
    assert load(tmp_path).best().epoch == 3


def test_a_run_with_only_a_training_reward_is_ranked_by_it_and_says_so(tmp_path):
    others = dict.fromkeys(["episode_reward_max", "Extrinsic Reward", "value_loss"], RISING[::-1])
    logged(tmp_path, {**others, "episode_reward_mean": RISING})
    best = load(tmp_path).best()
    assert (best.metric, best.step, best.epoch) == ("episode_reward_mean", 5, None)
    assert "the reward of its training episodes" in notes(tmp_path)


def test_the_rewards_of_preference_tuning_rank_no_run(tmp_path):
    logged(tmp_path, {"train/rewards/chosen": RISING, "train/rewards/margins": RISING})
    assert only_run(tmp_path).monitor is None


def test_tags_over_samples_are_no_axis(tmp_path):
    log = Log(tmp_path)
    for index, loss in enumerate(LOSSES, 1):
        values = {"learning-rate": 0.5, "lm loss validation": loss}
        log.add(index * 100, values)
        log.add(index * 25600, {f"{tag} vs samples": value for tag, value in values.items()})
    assert (list(only_run(tmp_path).rates), load(tmp_path).best().step) == (["learning-rate"], 300)


#: mAP50-95 is highest at the second epoch, and its blend with mAP50 at the third.
MAP_50, MAP = [0.25, 0.5, 0.75, 0.5], [0.125, 0.5, 0.484375, 0.25]


def yolo(folder, names=("metrics/mAP50(B)", "metrics/mAP50-95(B)"), first=1):
    """It logs no rate, as early versions did not."""
    touch(folder, "weights/best.pt", "weights/last.pt")
    losses = {"train/box_loss": [4, 3, 2, 1], "val/box_loss": [1] * 4, "val/cls_loss": [1] * 4}
    return logged(folder, {**losses, names[0]: MAP_50, names[1]: MAP}, first)


def epochs_of_files(folder):
    return {saved.id.rpartition("/")[2]: saved.epoch for _, saved in only_run(folder).checkpoints()}


def test_yolov5s_best_file_is_that_of_its_fitness(tmp_path):
    yolo(tmp_path, ("metrics/mAP_0.5", "metrics/mAP_0.5:0.95"), first=0)
    assert epochs_of_files(tmp_path) == {"best.pt": 3, "last.pt": 4}


@pytest.mark.parametrize(("step", "scores", "epoch"), [(5, (0.6, 0.49), 2), (4, (0.75, MAP[2]), 3)])
def test_ultralytics_last_validation_tells_its_rule_and_that_it_stripped_the_files(
    tmp_path, step, scores, epoch
):
    yolo(tmp_path).add(step, {"metrics/mAP50(B)": scores[0], "metrics/mAP50-95(B)": scores[1]})
    assert epochs_of_files(tmp_path) == {"best.pt": epoch, "last.pt": 4}
    for saved in load(tmp_path).runs["."].checkpoints:
        with pytest.raises(LookupError, match="took the optimizer out"):
            saved.snippet("resume")


def test_a_best_file_on_which_the_rules_disagree_is_named_with_both_epochs(tmp_path):
    yolo(tmp_path)
    (saved,) = only_run(tmp_path).unmatched
    assert saved.id.endswith("best.pt")
    assert "epoch 2 or 3" in saved.locate().note


def test_of_equally_fit_epochs_the_last_wrote_the_best_file(tmp_path):
    touch(tmp_path, "weights/best.pt")
    logged(tmp_path, {"metrics/accuracy_top1": [0.5, 1, 1, 0.75], "metrics/accuracy_top5": [1] * 4})
    assert epochs_of_files(tmp_path) == {"best.pt": 3}


@pytest.mark.parametrize("optimizer", [None, {"param_groups": []}])
def test_a_yolo_file_resumes_only_if_it_has_an_optimizer(tmp_path, optimizer):
    yolo(tmp_path)
    with zipfile.ZipFile(tmp_path / "weights" / "last.pt", "w") as archive:
        archive.writestr("last/data.pkl", pickle.dumps({"optimizer": optimizer}, 2))
        archive.writestr("last/version", "3")
    last = load(tmp_path).runs["."].checkpoints[-1]
    if optimizer:
        assert "resume=True" in last.snippet("resume")
    else:
        with pytest.raises(LookupError, match="took the optimizer out"):
            last.snippet("resume")


def test_the_hidden_files_of_macos_are_no_checkpoints(tmp_path):
    by_epoch(tmp_path, first=1)
    touch(tmp_path, "._epoch_3.pt", "epoch_3.pt")
    assert (epochs_of_files(tmp_path), only_run(tmp_path).unmatched) == ({"epoch_3.pt": 3}, ())
