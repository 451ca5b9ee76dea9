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
_SYNONYMS = {"acc": "accuracy", "losses": "loss"}


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """ "valLoss", "Loss/val" and "val loss" all come to "val" and "loss"."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", name)
    return tuple(re.findall(r"[^\W_]+", spaced.lower()))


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


@lru_cache(maxsize=4096)
def meaning(name: str) -> tuple[bool, tuple[str, ...]]:
    """Equal for two spellings of one metric: whether it is of validation, and what it measures."""
    rest = [word for word in words(name) if word not in _VALIDATION | _TRAINING | _FILLERS]
    return is_validation(name), tuple(sorted(_SYNONYMS.get(word, word) for word in rest)) or (name,)


def preference(name: str) -> tuple[int, int]:
    """Sorts the overall validation loss first, then validation scores, then training metrics."""
    validation, measured = meaning(name)
    overall_loss = set(measured) in ({"loss"}, {"loss", "total"})
    kind = 0 if overall_loss else {"max": 1, "min": 2, None: 3}[direction(name)]
    return (kind if validation else 4 + kind), len(measured)
