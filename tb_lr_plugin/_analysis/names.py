"""What a metric's name says: its direction, its split and which other names mean the same."""

import re
from functools import lru_cache
from itertools import pairwise

from tb_lr_plugin._format.records import Mode

_LOWER_IS_BETTER = frozenset(
    "loss losses cost error errors err mae mse rmse mape smape msle rmsle perplexity ppl wer cer "
    "crossentropy xent bce nll hinge huber logcosh poisson divergence kld fid lpips".split()
)
_ACCURACY = frozenset(["accuracy", "acc"])
_HIGHER_IS_BETTER = _ACCURACY | frozenset(
    "auc auroc auprc aucpr rocauc f1 fbeta fscore map ap iou miou jaccard dice reward rewards "
    "return precision recall sensitivity specificity bleu rouge rougel psnr ssim r2 mcc kappa "
    "ndcg mrr pearson spearman correlation similarity".split()
)
_VALIDATION = frozenset(["val", "valid", "validation", "eval", "evaluation", "dev"])
_TRAINING = frozenset(["train", "training"])
_FILLERS = frozenset(["epoch", "metrics", "metric"])
_TEST = frozenset(["test", "testing"])
_OVERALL = frozenset(["total", "overall", "avg", "average", "mean", "per"])
_SYNONYMS = {"acc": "accuracy", "losses": "loss", "ppl": "perplexity"}
_HEADLINES = _ACCURACY | frozenset("auc auroc f1 map ap iou miou dice reward bleu psnr".split())
_BOOKKEEPING = frozenset(
    "runtime time second seconds sec fps length len samples steps step count size memory flos "
    "wps wpb bsz ups updates tokens duration".split()
)
_RUN_TOGETHER = re.compile(r"\b(val|valid|validation|eval|train|test)(?=loss|acc)")
_RATE = frozenset(["lr", "lrs", "lrate", "learningrate"])
_NOT_A_RATE = frozenset(
    "momentum beta betas eps wd factor mult multiplier scale ratio gamma patience norm time".split()
)


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """ "valLoss", "Loss/val" and "val loss" all come to "val" and "loss"."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", name)
    return tuple(re.findall(r"[^\W_]+", _RUN_TOGETHER.sub(r"\1 ", spaced.lower())))


def direction(name: str) -> Mode | None:
    """None for a name that we do not know."""
    spelled = words(name)
    if not spelled:
        return None
    known = {*spelled, *(word.rstrip("0123456789") for word in spelled)}
    known.update(first + second for first, second in pairwise(spelled))
    # "dice_loss" and "loss_iou" are losses, while "error_type_accuracy" is an accuracy.
    if spelled[-1] in _ACCURACY and spelled[0] != "loss":
        return "max"
    if known & _LOWER_IS_BETTER or any(word.endswith("loss") for word in spelled):
        return "min"
    return "max" if known & _HIGHER_IS_BETTER else None


def is_validation(name: str) -> bool:
    return not _VALIDATION.isdisjoint(words(name))


def is_held_out(name: str) -> bool:
    """Whether it is of validation or of a test."""
    return is_validation(name) or not _TEST.isdisjoint(words(name))


def is_bookkeeping(name: str) -> bool:
    """Whether it measures the run and not the model, or is only the best value so far."""
    spelled = words(name)
    if "best" in spelled or "min" in spelled[:1] or "std" in spelled:
        return True
    return direction(name) is None and not _BOOKKEEPING.isdisjoint(spelled)


@lru_cache(maxsize=4096)
def is_rate(name: str) -> bool:
    """ "lr/pg0", "Learning Rate" and "lr-Adam/no_decay" are; "lr-Adam-momentum" is not."""
    if name.startswith("lr-"):  # Lightning, where the user's name for the group follows.
        return not name.endswith(("-momentum", "-weight_decay"))
    spelled = {word.rstrip("0123456789") for word in words(name)}
    if not (spelled & _RATE or {"learning", "rate"} <= spelled or {"learn", "rate"} <= spelled):
        return False
    decays = "decay" in spelled and "no" not in spelled and words(name)[-1] in ("decay", "rate")
    return not (decays or spelled & _NOT_A_RATE or direction(name))


def is_overall_loss(name: str) -> bool:
    return set(meaning(name)[1]) - _TEST == {"loss"}


@lru_cache(maxsize=4096)
def meaning(name: str) -> tuple[bool, tuple[str, ...]]:
    """Equal for two spellings of one metric: whether it is of validation, and what it measures."""
    rest = {_SYNONYMS.get(word, word) for word in words(name)} - _VALIDATION - _TRAINING - _FILLERS
    if "loss" in rest and rest - _OVERALL - _TEST == {"loss"}:
        rest -= _OVERALL
    return is_validation(name), tuple(sorted(rest)) or (name,)


@lru_cache(maxsize=4096)
def preference(name: str) -> tuple[int, int, int]:
    """Sorts the overall validation loss first, then validation scores, then training metrics."""
    validation, measured = meaning(name)
    stems = {word.rstrip("0123456789") for word in measured}
    if is_bookkeeping(name) or direction(name) is None:
        kind = 5
    elif direction(name) == "max":
        kind = 1 if stems & _HEADLINES else 2
    else:
        kind = 0 if is_overall_loss(name) else 4 if "loss" in stems else 3
    # "AP" comes before "AP50", and "top1" before "top5".
    number = sum(int(digits) for digits in re.findall(r"[0-9]{1,6}", name))
    return (kind if validation else 6 + kind), len(measured), number
