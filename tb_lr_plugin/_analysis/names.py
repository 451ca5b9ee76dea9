"""The one reading of a metric's name. `parse` makes it, and the other functions are views of it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from tb_lr_plugin._analysis import vocabulary as known
from tb_lr_plugin._format.records import Mode

Split = Literal["training", "validation", "test"]

_SPLITS: dict[str, Split] = {
    **dict.fromkeys(known.TRAINING, "training"),
    **dict.fromkeys(known.VALIDATION, "validation"),
    **dict.fromkeys(known.TEST, "test"),
}
#: How many names are remembered. A pass over more names than this would miss every time.
_REMEMBERED = 1 << 16
_MEASURES = known.LOWER_IS_BETTER | known.HIGHER_IS_BETTER
_RUN_TOGETHER = re.compile(r"\b(val|valid|validation|eval|train|test)(?=loss|acc)")
#: The 1 of "top1" counts guesses, so without a measure beside it the name is an accuracy's.
_TOP_K = re.compile(r"top[0-9]+")
#: scikit-learn negates an error so that higher is better: "neg_mean_squared_error".
_NEGATED = re.compile(
    r"(?<!false )(?<!true )(?<!hard )(?<!pos )\b(?:neg|negative|negated|minus) "
    r"((?:(?:root|mean|median|squared|absolute|abs|percentage|log) )*)(\w+)"
)


@dataclass(frozen=True)
class MetricName:
    """What a metric's name says. "eval/bleu_en_de" is validation, "bleu" and ("en", "de")."""

    #: The data that it was measured on; None if the name does not say.
    split: Split | None
    #: What is measured, such as "loss" or "accuracy"; None if no word of the name is known.
    measure: str | None
    #: The other words, in their order.
    qualifiers: tuple[str, ...]
    #: Whether lower or higher is better; None if that is unknown, or can be read either way.
    direction: Mode | None
    #: The direction is only likely, as those of "losses/test_1" and "loss_iou" are.
    doubtful: bool

    @property
    def quantity(self) -> tuple[str, ...]:
        """The name without its split, so equal for "val_acc" and "Accuracy/train"."""
        return (self.measure, *self.qualifiers) if self.measure else self.qualifiers


@lru_cache(maxsize=_REMEMBERED)
def words(name: str) -> tuple[str, ...]:
    """Splits a name into lower-case words: "valLoss" and "Val/loss" give "val" and "loss"."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", name)
    return tuple(re.findall(r"[^\W_]+", _RUN_TOGETHER.sub(r"\1 ", spaced.lower())))


@lru_cache(maxsize=_REMEMBERED)
def parse(name: str) -> MetricName:
    """Reads a metric's name, whatever its case, its separators and the place of its split."""
    terms = _terms(name)
    measure = _measure(name, terms)
    qualifiers = [term for term in terms if term != measure]
    if measure == "loss" and known.OVERALL.issuperset(qualifiers):
        qualifiers = []
    direction, doubtful = _direction(name, terms, measure)
    return MetricName(_split(name), measure, tuple(qualifiers), direction, doubtful)


def identity(name: str) -> tuple[Split, tuple[str, ...]]:
    """Returns a key that is equal for a metric's spellings, such as "val_loss" and "Loss/valid"."""
    parsed = parse(name)
    return parsed.split or "training", parsed.quantity or (name,)


def spelled_in(candidates: Collection[str], name: str) -> str | None:
    """Returns the candidate that is this name or another spelling of it; None if none is."""
    if name in candidates:
        return name
    return next((other for other in candidates if identity(other) == identity(name)), None)


def direction(name: str) -> Mode | None:
    """Returns "min" or "max", for whether lower or higher is better, if the name says."""
    return parse(name).direction


def is_validation(name: str) -> bool:
    """Returns whether a metric's name says that it was measured on the validation data."""
    return parse(name).split == "validation"


def is_held_out(name: str) -> bool:
    """Whether the metric was measured on validation or test data."""
    return parse(name).split in ("validation", "test")


def is_loss(name: str) -> bool:
    """Whether the metric is a loss, a part of one, or a distance that can serve as one."""
    parsed = parse(name)
    trainable = parsed.measure == "loss" or parsed.measure in known.DISTANCES
    spelled_out = not {"squared", "absolute"}.isdisjoint(parsed.qualifiers)
    return parsed.direction == "min" and (trainable or spelled_out)


def is_overall_loss(name: str) -> bool:
    """Whether the metric is the whole loss, as "val_loss" and "batch_loss" are, and not a part."""
    parsed = parse(name)
    harmless = frozenset() if is_held_out(name) else known.PER_BATCH
    return parsed.measure == "loss" and harmless.issuperset(parsed.qualifiers)


def is_reward(name: str) -> bool:
    """Whether the metric is what an agent earned."""
    return parse(name).measure == "reward" and direction(name) == "max"


def is_bookkeeping(name: str) -> bool:
    """Whether the metric measures the run and not the model, or is only the best value so far."""
    spelled = words(name)
    if "best" in spelled or "min" in spelled[:1] or "std" in spelled:
        return True
    return direction(name) is None and not known.BOOKKEEPING.isdisjoint(spelled)


@lru_cache(maxsize=_REMEMBERED)
def is_rate(name: str) -> bool:
    """Whether the name is a learning rate's, as "lr/pg0" is and "lr-Adam-momentum" is not."""
    if name.startswith("lr-"):  # Lightning, where the user's name for the group follows.
        return not name.endswith(("-momentum", "-weight_decay"))
    spelled = {word.rstrip("0123456789") for word in words(name)}
    in_two_words = "rate" in spelled and not spelled.isdisjoint(["learning", "learn"])
    if not (spelled & known.RATE or in_two_words):
        return False
    decays = "decay" in spelled and "no" not in spelled and words(name)[-1] in ("decay", "rate")
    return not (decays or spelled & known.NOT_A_RATE or direction(name))


@lru_cache(maxsize=_REMEMBERED)
def preference(name: str) -> tuple[int, int, int]:
    """Returns a key that sorts the validation loss first, then validation scores, then the rest.

    Among equals the shorter name is first, so "loss" comes before "batch_loss".
    """
    parsed = parse(name)
    if is_bookkeeping(name) or parsed.direction is None:
        kind = 5
    elif parsed.direction == "max":
        kind = 1 if parsed.measure in known.HEADLINE_SCORES else 2
    else:
        kind = 0 if is_overall_loss(name) else 4 if parsed.measure == "loss" else 3
    # "AP" comes before "AP50", and "top1" before "top5".
    number = sum(int(digits) for digits in re.findall(r"[0-9]{1,6}", name))
    length = len(parsed.quantity) + (parsed.split == "test")
    return (kind if is_validation(name) else 6 + kind), length, number


def _split(name: str) -> Split | None:
    """Returns the data that a metric was measured on, if its name says.

    The last part of the name that gives a split decides, so "train/val_loss" is validation.
    """
    for part in reversed(name.split("/")):
        if named := [_SPLITS[word] for word in words(part) if word in _SPLITS]:
            return named[-1]
        if not known.EVALUATION.isdisjoint(words(part)):
            return "validation"
    return None


def _terms(name: str) -> list[str]:
    """Returns a name's words without its split and fillers, each measure in its one spelling."""
    terms: list[str] = []
    for word in words(name):
        if terms and (terms[-1] + word in _MEASURES or _TOP_K.fullmatch(terms[-1] + word)):
            word = terms.pop() + word
        stem = word if word in _MEASURES else word.rstrip("0123456789")
        measure = known.SYNONYMS.get(stem, stem)
        if measure in _MEASURES:
            terms += filter(None, [measure, word.removeprefix(stem)])  # "ap50"
        elif stem.endswith("loss"):
            terms += [word.replace("loss", ""), "loss"]  # "logloss"
        elif word not in _SPLITS and word not in known.EVALUATION | known.FILLERS:
            terms.append(word)
    return terms


def _measure(name: str, terms: Sequence[str]) -> str | None:
    """Returns the term that says what is measured, where several could: "dice_loss" is a loss."""
    if not terms or terms[-1] in known.COEFFICIENTS:
        return None
    if terms[-1] == "accuracy" and words(name)[0] != "loss":
        return "accuracy"
    found = [term for term in terms if term in _MEASURES]
    for kind in ({"loss"}, known.DISTANCES | known.FAULTS):
        if strong := [term for term in found if term in kind]:
            return strong[-1]
    if errors := [term for term in found if term in known.ERRORS]:
        # "error_detection_f1" is a score, but "error_at_95_recall" is an error.
        scored = found[-1] in known.CLASS_SCORES and "at" not in terms and "@" not in name
        return found[-1] if scored else errors[-1]
    if scores := [term for term in found if term != "reward"] or found:
        return scores[-1]
    return "accuracy" if _TOP_K.fullmatch(terms[-1]) else None


def _direction(name: str, terms: Sequence[str], measure: str | None) -> tuple[Mode | None, bool]:
    """Returns the direction that the name implies, and whether that is doubtful."""
    ends_in_loss = bool(terms) and terms[-1] == "loss" and "loss" in words(name)[-1]
    if negated := _NEGATED.search(" ".join(terms)):
        qualified, what = negated.groups()
        if what in ("likelihood", "elbo") or (ends_in_loss and what != "loss"):
            return "min", not ends_in_loss
        if what in known.REGRESSION or (qualified and what in known.LOWER_IS_BETTER):
            return "max", not ends_in_loss
        # "neg_loss" is as often the loss on negative pairs, and "neg_dice" is often a loss.
        if what in known.LOWER_IS_BETTER or (what in known.TRAINABLE_SCORES and measure != "loss"):
            return None, False
    if measure is None:
        return None, False
    scores = [term for term in terms if term in known.HIGHER_IS_BETTER or _TOP_K.fullmatch(term)]
    if measure in known.HIGHER_IS_BETTER:
        return "max", not known.LOWER_IS_BETTER.isdisjoint(terms)
    # Whatever was logged ends up in a group called "losses", a top-1 accuracy too.
    own = [term for term in _terms(name.rpartition("/")[2]) if term not in known.OVERALL]
    if measure == "loss" and own and known.LOWER_IS_BETTER.isdisjoint(own):
        only, *others = [term for term in own if not term.isdigit()] or own
        is_a_score = not others and only in scores and only not in known.TRAINABLE_SCORES
        return None if is_a_score else "min", True
    if measure in known.ERRORS:
        return "min", not known.HIGHER_IS_BETTER.isdisjoint(terms)
    return "min", measure == "loss" and bool(scores) and not ends_in_loss
