"""Tells the role of an object in a torch checkpoint: by its keys or, failing that, by its name."""

import re
from collections.abc import Collection, Iterable
from typing import Literal

#: An "average" is a validated entry that is no module's state, such as that of an EMA helper.
Role = Literal["model", "average", "optimizer", "scheduler", "scaler"]

#: What people call the entry of each role, the most usual first.
USUAL_KEYS = {
    "model": ["model", "state_dict", "model_state_dict", "net"],
    "optimizer": ["optimizer", "optimizer_state_dict", "optim"],
    "scheduler": ["scheduler", "scheduler_state_dict", "lr_scheduler"],
}

# By a key of the state dict, or an attribute of the object. A scheduler's "last_epoch" is left
# out, since a user's own dict may have one beside the model.
_BY_KEY: dict[str, Role] = {
    "_modules": "model",
    "param_groups": "optimizer",
    "_last_lr": "scheduler",
    "base_lrs": "scheduler",
    "num_bad_epochs": "scheduler",
    "_schedulers": "scheduler",
    "growth_factor": "scaler",
}
# By a whole word of a name, so that "optimal" is no optimizer. The first row that fits wins.
_BY_WORD = {
    "model": r"models?",
    "optimizer": r"opt|optims?|optimi[sz]ers?",
    "scheduler": r"sched|schedulers?",
    "scaler": r"scaler",
    "data": r"replay|buffer|history|rng|vecnormalize",
}
# Only alone do these name an optimizer: "resnet_adam.pt" is a model that Adam trained.
_OPTIMIZERS = re.compile(r"adamw?|sgd|rmsprop")
_OF_A_MODEL = re.compile(r"models?|net(work)?|module|weights|params")
_OF_AN_AVERAGE = re.compile(r"ema|swa|avg|averaged?")
# These say when or in what form something was saved, and not what it is.
_GENERIC = frozenset(
    "checkpoint ckpt chkpt epoch ep step iter last latest best final "
    "state dict sd weights params".split()
)
_SUFFIX = re.compile(r"\.(pt|pth|pth\.tar|tar|ckpt|bin|safetensors)(\.index\.json)?$")
_WRAPPERS = re.compile(r"(module\.|_orig_mod\.)*")
# PEFT leaves the adapter's name, such as ".default", out of the names that it saves.
_SAVED_BY_PEFT = re.compile(
    r"base_model\..*\.((lora|ia3|hada|lokr|oft|vera)_\w+)(\.weight)?|prompt_embeddings"
)


def role_of_keys(keys: Collection[object]) -> Role | None:
    """Tells from an object's keys or attributes if it is a module, optimizer, scheduler or scaler.

    The result is None for anything else, which includes a model's state dict.
    """
    return next((role for key, role in _BY_KEY.items() if key in keys), None)


def role_by_name(name: str) -> str:
    """Guesses from a file's name or a dict key what it holds, with "model" as the default.

    The other answers are "optimizer", "scheduler", "scaler" and "data".
    """
    subject = subject_of(name).lower()
    if _OPTIMIZERS.fullmatch(subject):
        return "optimizer"
    words = _words(subject)
    fits = (role for role, word in _BY_WORD.items() if any(re.fullmatch(word, w) for w in words))
    return next(fits, "model")


def names_state(word: str) -> bool:
    """Whether one word of a name stands for an optimizer, a scheduler or a scaler."""
    return word == "lr" or role_by_name(word) in ("optimizer", "scheduler", "scaler")


def names_a_model(key: str) -> bool:
    """Whether an entry's key says outright that it is a model, as "net" and "state_dict" do."""
    words = _words(key.lower())
    says_so = any(map(_OF_A_MODEL.fullmatch, words)) or words == ["state", "dict"]
    return says_so and _GENERIC.union(["model", "net", "network", "module"]).issuperset(words)


def names_an_average(name: str) -> bool:
    """Whether a name is one of a moving average of the weights, as "model_ema" is."""
    return any(map(_OF_AN_AVERAGE.fullmatch, _words(name.lower())))


def subject_of(name: str) -> str:
    """Returns a file's name or an entry's key without its suffix, counts and generic words.

    It is "generator" for "generator_epoch_7.pt", "ema" for "state_dict_ema", and "" for "last.pt".
    """
    pieces = re.findall(r"[^-_=. ]+", _SUFFIX.sub("", name))
    named = (piece for piece in pieces if not piece.isdigit())
    return "_".join(p for p in named if p.lower().rstrip("0123456789") not in _GENERIC)


def wrapping(names: Iterable[str]) -> str:
    """Returns the prefix that DDP and `torch.compile` put before all these names of weights."""
    return min(
        (match[0] for name in names if (match := _WRAPPERS.match(name))), key=len, default=""
    )


def has_layers(names: Iterable[str]) -> bool:
    """Whether any of these names of tensors is that of a layer's weight, such as "fc.bias"."""
    return any("." in name or name in ("weight", "bias") for name in names)


def is_adapter(names: Iterable[str]) -> bool:
    """Whether these are the names of a PEFT adapter's weights, saved without the base model."""
    return any(map(_SAVED_BY_PEFT.fullmatch, names))


def _words(name: str) -> list[str]:
    """Splits a lower-case name into its runs of letters."""
    return re.findall("[a-z]+", name)
