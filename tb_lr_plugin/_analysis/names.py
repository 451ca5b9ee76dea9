"""What a metric's name says: its direction, its split and which other names mean the same."""

import re
from functools import lru_cache
from itertools import pairwise

from tb_lr_plugin._format.records import Mode

_LOSS = frozenset(["loss", "losses"])
_REGRESSION = frozenset("mae mse rmse mape smape msle rmsle".split())
#: Measures without an upper bound, which a model can be trained on.
_DISTANCES = _REGRESSION | frozenset(
    "perplexity ppl crossentropy xent bce nll hinge huber logcosh poisson divergence kld".split()
)
#: These can also be what a score is about, as in "error_detection_f1".
_ERROR = frozenset(["error", "errors", "err", "cost"])
_LOWER_IS_BETTER = _LOSS | _DISTANCES | _ERROR | frozenset(["wer", "cer", "fid", "lpips"])
_ACCURACY = frozenset(["accuracy", "acc"])
_CLASS_SCORES = _ACCURACY | frozenset(
    "auc auroc auprc aucpr rocauc f1 fbeta fscore precision recall sensitivity specificity "
    "mcc".split()
)
_REWARD = frozenset(["reward", "rewards", "rew", "return", "returns"])
#: Scores that also lend their name to a loss, as in "loss/dice".
_TRAINABLE = _REWARD | frozenset("iou jaccard dice ssim correlation similarity".split())
_HIGHER_IS_BETTER = (
    _CLASS_SCORES
    | _TRAINABLE
    | frozenset("map ap miou bleu rouge rougel psnr r2 kappa ndcg mrr pearson spearman".split())
)
#: scikit-learn negates an error so that higher is better: "neg_mean_squared_error".
_NEGATED = re.compile(
    r"(?<!false )(?<!true )(?<!hard )(?<!pos )\b(?:neg|negative|negated|minus) "
    r"((?:(?:root|mean|median|squared|absolute|abs|percentage|log) )*)(\w+)"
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


@lru_cache(maxsize=4096)
def direction(name: str) -> Mode | None:
    """None for a name that we do not know, or that can be read either way."""
    spelled = words(name)
    if not spelled:
        return None
    known = _stems(spelled)
    if negated := _NEGATED.search(" ".join(spelled)):
        qualified, measure = negated.groups()
        if measure in ("likelihood", "elbo") or (spelled[-1] in _LOSS and measure not in _LOSS):
            return "min"
        if measure in _REGRESSION or (qualified and measure in _LOWER_IS_BETTER):
            return "max"
        # "neg_loss" is as often the loss on negative pairs, and "neg_dice" is often a loss.
        if measure in _LOWER_IS_BETTER or (measure in _TRAINABLE and known.isdisjoint(_LOSS)):
            return None
    # "dice_loss" and "loss_iou" are losses, while "error_type_accuracy" is an accuracy.
    if spelled[-1] in _ACCURACY and spelled[0] != "loss":
        return "max"
    lower = known & _LOWER_IS_BETTER | {word for word in spelled if word.endswith("loss")}
    if not lower:
        return "max" if known & _HIGHER_IS_BETTER else None
    if lower <= _ERROR:
        last = next((w for w in reversed(spelled) if w in _ERROR | _CLASS_SCORES), None)
        threshold = "at" in spelled or "@" in name  # "error_at_95_recall"
        return "max" if last in _CLASS_SCORES and not threshold else "min"
    # Whatever was logged ends up in a group called "losses", a top-1 accuracy too.
    own = tuple(word for word in _grouped_as_loss(name) if not word.isdigit())
    scored = len(own) == 1 and _stems(own) & ({"top"} | _HIGHER_IS_BETTER - _TRAINABLE)
    return None if scored else "min"


def is_weak(name: str) -> bool:
    """Whether its direction is only likely, as those of "losses/test_1" and "loss_iou" are."""
    spelled = words(name)
    if not spelled or is_overall_loss(name) or spelled[-1].endswith("loss"):
        return False
    known = _stems(spelled)
    mixed = known & (_LOSS | _ERROR) and known & _HIGHER_IS_BETTER
    ranked = known & _LOSS and "top" in known
    return bool(_grouped_as_loss(name) or mixed or ranked or _NEGATED.search(" ".join(spelled)))


def is_loss(name: str) -> bool:
    spelled = words(name)
    named = _stems(spelled) & (_LOSS | _DISTANCES) or {"squared", "absolute"} & set(spelled)
    return direction(name) == "min" and (bool(named) or any(w.endswith("loss") for w in spelled))


def is_reward(name: str) -> bool:
    """Whether it is what an agent earned."""
    return direction(name) == "max" and _stems(words(name)) & _HIGHER_IS_BETTER <= _REWARD


def _stems(spelled: tuple[str, ...]) -> set[str]:
    """The words, also without their digits and joined in pairs: "ap50", "f_1"."""
    joined = (first + second for first, second in pairwise(spelled))
    return {*spelled, *(word.rstrip("0123456789") for word in spelled), *joined}


def _grouped_as_loss(name: str) -> set[str]:
    """Where only its group says that it is a loss: its own words, other than a split's."""
    group, _, leaf = name.rpartition("/")
    own = set(words(leaf)) - _VALIDATION - _TRAINING - _TEST - _FILLERS - _OVERALL
    says_so = _stems(words(leaf)) & _LOWER_IS_BETTER or any(word.endswith("loss") for word in own)
    return set() if says_so or _LOSS.isdisjoint(words(group)) else own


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
    """Sorts the overall validation loss first, then validation scores, then training metrics.

    Among those, "loss" comes before "batch_loss", which has one word more.
    """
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
