"""What a metric's name says."""

import pytest

from tb_lr_plugin._analysis import names


@pytest.mark.parametrize(
    ("name", "split", "measure", "qualifiers"),
    [
        ("eval/bleu_en_de", "validation", "bleu", ("en", "de")),
        ("eval_train_loss", "training", "loss", ()),
        ("train_eval/loss", "training", "loss", ()),
        ("eval_validation_loss", "validation", "loss", ()),
        ("train/val_loss", "validation", "loss", ()),
        ("eval_test_acc", "test", "accuracy", ()),
        ("Loss/total_loss", None, "loss", ()),
        ("val/box_loss", "validation", "loss", ("box",)),
        ("bbox/AP50", None, "ap", ("bbox", "50")),
        ("val_top_1", "validation", "accuracy", ("top1",)),
        ("loss_scale", None, None, ("loss", "scale")),
    ],
)
def test_the_parts_of_a_name(name, split, measure, qualifiers):
    parsed = names.parse(name)
    assert (parsed.split, parsed.measure, parsed.qualifiers) == (split, measure, qualifiers)


@pytest.mark.parametrize(
    "spellings",
    [
        "val_loss Loss/valid valLoss validation/total_loss val_loss_epoch",
        "eval_top1 val_top1_acc val/acc_top1",
        "val_f1_macro eval/macro_F1",
        "loss train_loss Loss/train",
    ],
)
def test_spellings_of_one_metric(spellings):
    assert len(set(map(names.identity, spellings.split()))) == 1


def test_different_metrics_are_kept_apart():
    different = (
        "val_bleu_en_de val_bleu_de_en val_loss test_loss loss val_top1 val_top5 "
        "val_recall_image_to_text val_recall_text_to_image val_map_50_95 val_map_50"
    ).split()
    assert len(set(map(names.identity, different))) == len(different)


@pytest.mark.parametrize(
    ("mode", "listed"),
    [
        ("max", "top1 eval_top5 eval_exact_match val_EM prec1 eval_rougeLsum val_success_rate"),
        ("min", "top1_error val_top5_err val_bpb val_eer val_logloss"),
        (None, "top_p topk loss_scale kl_weight top1_gating_time"),
    ],
)
def test_common_scores_have_a_direction(mode, listed):
    found = {name: names.direction(name) for name in listed.split()}
    assert found == dict.fromkeys(listed.split(), mode)


def test_which_metrics_are_losses():
    whole = ["loss", "batch_loss", "train_loss_step", "test_loss", "eval/loss"]
    parts = ["box_loss", "val_mse", "multi_scale_loss", "val_loss_step", "val_cross_entropy"]
    others = ["loss_scale", "val_wer", "val_neg_mse", "val_acc"]
    assert list(filter(names.is_overall_loss, whole + parts + others)) == whole
    assert list(filter(names.is_loss, whole + parts + others)) == whole + parts
