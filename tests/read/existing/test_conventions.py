"""Each writer's tags, as its source logs them. test_real_writers.py runs those that we can."""

import pytest

from tb_lr_plugin import load
from tests.read.logs import LOSSES, Log, by_epoch, notes, only_run, opened, touch

SCORES = [1 - loss for loss in LOSSES]
EPOCHS = list(enumerate(zip(LOSSES, SCORES, strict=True), 1))


def estimator(root):
    log = Log(root)
    for epoch, (loss, score) in EPOCHS:
        log.add(epoch * 100 - 49, {"learning_rate": 0.1, "loss": 0.0, "global_step/sec": 9})
        log.add(epoch * 100, {"loss": loss, "accuracy": 1 - score}, "eval")
        touch(root, *(f"model.ckpt-{epoch * 100}.{end}" for end in ("index", "data-0-of-1")))
    return "eval/loss", "min", 300, None, "model.ckpt-300", ["learning_rate"]


def object_detection(root):
    log = Log(root)
    for epoch, (loss, _) in EPOCHS:
        log.add(epoch * 1000, {"learning_rate": 0.1, "Loss/total_loss": 0.0}, "train")
        scalars = {"Loss/localization_loss": 1 - loss, "Loss/total_loss": loss, "learning_rate": 0}
        log.add(epoch * 1000, scalars, "eval")
        touch(root, f"ckpt-{epoch + 1}.index")
    return "eval/Loss/total_loss", "min", 3000, None, None, ["learning_rate"]


def model_garden(root):
    log = Log(root)
    for epoch, (loss, _) in EPOCHS:
        scalars = {"learning_rate": 0.1, "training_loss": 0.0, "steps_per_second": 9}
        log.add(epoch * 100, scalars, "train")
        log.add(epoch * 100, {"validation_loss": loss, "steps_per_second": 9}, "validation")
        touch(root, f"ckpt-{epoch * 100}.index")
    return "validation_loss", "min", 300, None, "ckpt-300", ["learning_rate"]


def keras_on_tensorflow_1(root):
    log = Log(root)
    for epoch, (loss, _) in EPOCHS:
        log.add(epoch - 1, {"epoch_loss": 0.0, "epoch_val_loss": loss, "epoch_lr": 0.1})
        touch(root, f"weights.{epoch:02}-{loss:.2f}.hdf5")
    return "val_loss", "min", 3, 3, "weights.03-0.12.hdf5", ["epoch_lr"]


def ultralytics(root):
    log = Log(root / "train")
    for epoch, (loss, score) in EPOCHS:
        log.add(epoch, {"train/box_loss": 0.0, "lr/pg0": 0.1, "lr/pg1": 0.1})
        scalars = {"metrics/precision(B)": loss, "metrics/mAP50(B)": loss}
        log.add(epoch, {**scalars, "metrics/mAP50-95(B)": score})
        log.add(epoch, {"val/box_loss": score, "val/cls_loss": score})
        touch(root, f"train/weights/epoch{epoch - 1}.pt")
    log.add(6, {"metrics/mAP50-95(B)": 0.9})  # best.pt, evaluated again.
    return "metrics/mAP50-95(B)", "max", 3, 3, "epoch2.pt", ["lr/pg0", "lr/pg1"]


def yolov5(root):
    log = Log(root)
    for epoch, (loss, score) in EPOCHS:
        scalars = {"metrics/mAP_0.5": loss, "metrics/mAP_0.5:0.95": score, "x/lr0": 0.1}
        log.add(epoch - 1, {**scalars, "val/box_loss": score, "val/obj_loss": score})
        touch(root, f"weights/epoch{epoch - 1}.pt")
    return "metrics/mAP_0.5:0.95", "max", 3, 3, "epoch2.pt", ["x/lr0"]


def mmengine_by_epoch(root):
    log = Log(root / "20240101_000000" / "vis_data")
    for epoch, (loss, score) in EPOCHS:
        for step in (epoch * 16 - 11, epoch * 16 - 6, epoch * 16 - 1):
            log.add(step, {"base_lr": 0.1, "lr": 0.1, "loss": 0.0, "epoch": epoch, "time": 1})
        log.add(epoch, {"coco/bbox_mAP_50": loss, "coco/bbox_mAP": score, "time": 1})
        touch(root, f"epoch_{epoch}.pth")
    return "coco/bbox_mAP", "max", 48, 3, "epoch_3.pth", ["lr", "base_lr"]


def mmengine_by_step(root):
    log = Log(root / "20240101_000000" / "vis_data")
    for epoch, (loss, score) in EPOCHS:
        for step in (epoch * 100 - 50, epoch * 100):
            log.add(step, {"lr": 0.1, "data_time": 1, "loss": 0.0, "decode.acc_seg": loss})
        log.add(epoch * 100, {"aAcc": loss, "mIoU": score, "mAcc": loss})
        touch(root, f"iter_{epoch * 100}.pth")
    return "mIoU", "max", 300, None, "iter_300.pth", ["lr"]


def detectron2(root):
    log = Log(root)
    for epoch, (loss, score) in EPOCHS:
        scalars = {"lr": 0.1, "total_loss": 0.0, "fast_rcnn/cls_accuracy": loss, "eta_seconds": 1}
        log.add(epoch * 100 - 1, {**scalars, "bbox/AP50": loss, "bbox/AP": score})
        touch(root, f"model_{epoch * 100 - 1:07}.pth")
    return "bbox/AP", "max", 300, None, "model_0000299.pth", ["lr"]


def fairseq(root, template="checkpoint_{0}_{0}00.pt"):
    log = Log(root / "tensorboard")
    for epoch, (loss, score) in EPOCHS:
        for step in (epoch * 100 - 50, epoch * 100):
            log.add(step, {"lr": 0.1, "loss": 0.0, "wpb": 9}, "train_inner")
        scalars = {"best_loss": min(LOSSES[:epoch]), "nll_loss": score, "loss": loss}
        log.add(epoch * 100, scalars, "valid")
        log.add(epoch * 100, {"lr": 0.1, "loss": 0.0, "wpb": 9}, "train")
        touch(root, "checkpoints/" + template.format(epoch))
    return "valid/loss", "min", 300, 3, template.format(3), ["lr"]


def fairseq_by_epoch(root):
    return fairseq(root, "checkpoint{}.pt")


def stable_baselines3(root):
    log = Log(root / "logs" / "PPO_1")
    for epoch, (loss, _) in EPOCHS:
        log.add(epoch * 500, {"eval/mean_ep_length": loss, "eval/mean_reward": -loss})
        log.add(epoch * 500 + 12, {"train/value_loss": 0.0, "train/learning_rate": 0.1})
        touch(root, f"logs/rl_model_{epoch * 500}_steps.zip")
    return "eval/mean_reward", "max", 1500, None, "rl_model_1500_steps.zip", ["train/learning_rate"]


def early_lightning(root):
    log = Log(root / "version_0")
    for epoch, (_, score) in EPOCHS:
        log.add(epoch - 1, {"lr-SGD": 0.1, "lr-SGD-momentum": 0.9, "hp_metric": -1})
        log.add(epoch * 70 - 21, {"train_loss": 0.0, "epoch": epoch - 1})
        log.add(epoch * 70 - 1, {"val_acc": score, "epoch": epoch - 1})
        touch(root, f"version_0/checkpoints/epoch={epoch - 1}-step={epoch * 70 - 1}.ckpt")
    return "val_acc", "max", 210, 3, "epoch=2-step=209.ckpt", ["lr-SGD"]


def lightning_with_the_epoch_as_its_step(root):
    log = Log(root / "version_0")
    for epoch, (loss, _) in EPOCHS:
        log.add(epoch * 70 - 1, {"lr-Adam": 0.1, "epoch": epoch - 1})
        log.add(epoch - 1, {"val_loss": loss, "epoch": epoch - 1})
        touch(root, f"version_0/checkpoints/epoch={epoch - 1}-step={epoch * 70}.ckpt")
    return "val_loss", "min", 210, 3, "epoch=2-step=210.ckpt", ["lr-Adam"]


def a_loop_that_borrows_other_writers_tags(root):
    log = Log(root)
    for epoch, (loss, score) in EPOCHS:
        for step in range(epoch * 4 - 4, epoch * 4):
            log.add(step, {"lr": 0.1, "data_time": 1, "train/epoch": epoch - 1, "top/acc": loss})
        log.add(epoch - 1, {"val/acc": score})
        touch(root, f"{epoch}.ckpt")
    return "val/acc", "max", 12, 3, "3.ckpt", ["lr"]


def lightning_with_two_optimizers(root):
    log = Log(root / "version_0")
    for epoch, (loss, _) in EPOCHS:
        log.add(epoch * 70 - 1, {"lr-Adam": 0.1, "val_loss": loss, "epoch": epoch - 1})
        touch(root, f"version_0/checkpoints/epoch={epoch - 1}-step={epoch * 140}.ckpt")
    return "val_loss", "min", 210, 3, "epoch=2-step=420.ckpt", ["lr-Adam"]


@pytest.mark.parametrize(
    "writer",
    [
        estimator,
        object_detection,
        model_garden,
        keras_on_tensorflow_1,
        ultralytics,
        yolov5,
        mmengine_by_epoch,
        mmengine_by_step,
        detectron2,
        fairseq,
        fairseq_by_epoch,
        stable_baselines3,
        early_lightning,
        lightning_with_two_optimizers,
        lightning_with_the_epoch_as_its_step,
        a_loop_that_borrows_other_writers_tags,
    ],
)
def test_a_writer_gives_its_rate_its_best_and_that_checkpoint(tmp_path, writer):
    expected = writer(tmp_path)
    (run,) = load(tmp_path).runs.values()
    best = run.best()
    file = best.checkpoint and best.checkpoint.path.rpartition("/")[2]
    rates = list(run.learning_rates)
    assert (best.metric, best.mode, best.step, best.epoch, file, rates) == expected
    assert {rate for s in run.learning_rates.values() for rate in s.values.round(6)} == {0.1}
    if best.checkpoint:
        assert best.checkpoint.status == "inferred"
        snippet = best.checkpoint.snippet("restore")
        assert file in snippet
        compile(snippet, "snippet", "exec")


def test_detectron2s_final_evaluation_belongs_to_its_final_model(tmp_path):
    log = Log(tmp_path).add(99, {"lr": 0.1, "eta_seconds": 1, "bbox/AP": 1})
    log.add(199, {"lr": 0.1, "eta_seconds": 0}).add(200, {"bbox/AP": 2})
    touch(tmp_path, "model_final.pth")
    best = load(tmp_path).best()
    assert (best.step, best.checkpoint.path) == (200, str(tmp_path / "model_final.pth"))


RATES = (
    "lr,LR,Learning Rate,learning-rate,LearningRate,rate/learning,lr/group0,train/lr,Train/LR,"
    "optim.lr,lr_0,charts/learning_rate,backbone_lr,lr-Adam/no_decay,lr/no_decay,learningrate"
)
LOOK_ALIKES = (
    "lr-Adam-momentum,lr-Adam-weight_decay,lr-Adam/pg1-momentum,lr_decay,lr_scale,lr_psnr,"
    "error_rate,clr_loss,color,learning_progress"
)


@pytest.mark.parametrize("tag", RATES.split(","))
def test_a_rate_is_known_in_any_spelling(tmp_path, tag):
    by_epoch(tmp_path, rate=tag)
    assert list(only_run(tmp_path).rates) == [tag]


@pytest.mark.parametrize("tag", LOOK_ALIKES.split(","))
def test_a_look_alike_is_no_rate(tmp_path, tag):
    by_epoch(tmp_path, rate=tag)
    assert only_run(tmp_path).rates == {}
    assert "No learning rate was found" in notes(tmp_path)


def test_runs_that_spell_the_validation_loss_differently_are_compared(tmp_path):
    spellings = "Loss/val,val loss,valid_loss,VAL-LOSS,valLoss,valloss,Validation/Total Loss,"
    spellings += "avg_val_loss,val_loss_epoch,eval/loss,losses/dev"
    for index, tag in enumerate(spellings.split(",")):
        by_epoch(tmp_path / str(index), [9.0, 1.0 + index], metric=tag)
    by_epoch(tmp_path / "unlike", [0.0], metric="val_mae")
    logs = load(tmp_path)
    assert (logs.best().run, logs.best().value, logs.best(mode="max").value) == ("0", 1, 11)
    for index in range(11):
        assert logs.runs[str(index)].best("val_loss").value == min(9, 1 + index)


@pytest.mark.parametrize(
    ("tags", "main", "mode"),
    [
        ("val_acc val_kl_loss val_loss", "val_loss", "min"),
        ("val_precision val_top5_acc val_top1_acc", "val_top1_acc", "max"),
        ("val_box_loss val_cls_loss val_mAP", "val_mAP", "max"),
        ("val_acc val_ce_loss", "val_ce_loss", "min"),
        ("eval/runtime eval/samples_per_second eval/wer", "eval/wer", "min"),
        ("best_val_loss val_f1", "val_f1", "max"),
        ("Loss/train Loss/test", "Loss/test", "min"),
        ("Loss/test Accuracy/val", "Accuracy/val", "max"),
    ],
)
def test_the_default_is_the_overall_loss_else_the_main_score(tmp_path, tags, main, mode):
    for step in (1, 2):
        Log(tmp_path).add(step, dict.fromkeys(tags.split(), 1.0))
    best = load(tmp_path).best()
    assert (best.metric, best.mode) == (main, mode)


@pytest.mark.parametrize(
    "tag",
    "train/value_loss hp_metric eval/runtime eval/steps_per_second eval/mean_ep_length best_loss "
    "fast_rcnn/cls_accuracy loss interval_loss".split(),
)
def test_a_look_alike_chooses_no_best(tmp_path, tag):
    by_epoch(tmp_path, metric=tag)
    assert load(tmp_path).best() is None
    assert "No validation metric" in notes(tmp_path)


def test_the_rate_the_metric_and_the_direction_can_be_overridden(tmp_path):
    by_epoch(tmp_path / "odd", metric="quality", rate="eta")
    by_epoch(tmp_path / "usual")
    logs = load(tmp_path, rate_tag="eta")
    assert logs.runs["odd"].learning_rates["eta"].values.tolist() == [0.5**n for n in range(5)]
    assert list(logs.runs["usual"].learning_rates) == ["lr"]
    assert logs.best("quality", "max").value == 0.75
    assert set(opened(tmp_path).rate_tags) == {"eta", "quality", "lr", "val_loss"}
    with pytest.raises(LookupError, match="Did you mean 'eta'"):
        load(tmp_path, rate_tag="etta")


def test_tensorboardx_subfolders_join_their_run(tmp_path):
    log = by_epoch(tmp_path / "run", metric="other")
    for epoch, loss in enumerate(LOSSES):
        log.add(epoch, {"data/loss": loss}, "data/loss/val")
    assert only_run(tmp_path).monitor == "data/loss/val"


def test_whole_runs_that_are_named_like_parts_stay_runs(tmp_path):
    for name in ("train", "train2", "test", "eval_every_2"):
        by_epoch(tmp_path / name)
    assert list(opened(tmp_path).runs()) == ["eval_every_2", "test", "train", "train2"]
