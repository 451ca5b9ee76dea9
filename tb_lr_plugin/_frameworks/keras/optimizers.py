"""Finds the optimizers that apply a rate, and hides how the three kinds of them differ."""

import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeGuard

import numpy as np

from tb_lr_plugin._analysis.series import Floats, Steps
from tb_lr_plugin._format.records import Group
from tb_lr_plugin._frameworks.classes import class_names, packages_and_classes
from tb_lr_plugin._frameworks.keras import backends, private
from tb_lr_plugin._frameworks.keras.protocols import KerasOptimizer, KerasSchedule, Model, Variable
from tb_lr_plugin._record.faults import suppress
from tb_lr_plugin._record.rates import DEFAULT_GROUP
from tb_lr_plugin._record.values import plain


def has_base(instance: object, *names: str) -> bool:
    """Whether an object is of one of these classes, be they of Keras 3 or of tf_keras."""
    return any(
        name in names and package in ("keras", "tf_keras")
        for package, name in packages_and_classes(instance)
    )


def is_optimizer(instance: object) -> TypeGuard[KerasOptimizer]:
    """Returns whether an object is an optimizer of Keras or tf_keras, legacy ones included."""
    return has_base(
        instance, "BaseOptimizer", "_BaseOptimizer", "OptimizerV2", "BaseLossScaleOptimizer"
    )


class Leaf:
    """A uniform view of one innermost Keras 3 optimizer: its counter, rate source and weights."""

    hook = private.RATE_HOOK

    def __init__(self, optimizer: KerasOptimizer, name: str, scaled: bool) -> None:
        if not backends.is_tf_keras(optimizer):
            backends.require_supported(sys.modules["keras"])
        self.optimizer, self.name = optimizer, name
        #: Under loss scaling, which skips an update whose gradients overflow.
        self.scaled = scaled
        self.backend = backends.name_of(optimizer)
        self.accumulation: int = getattr(optimizer, "gradient_accumulation_steps", None) or 1

    @property
    def counter(self) -> Variable:
        """The variable that a schedule is given. It counts micro-steps; `iterations` does not."""
        return private.counter(self.optimizer)

    @property
    def source(self) -> object:
        """The variable, schedule or callable from which the optimizer takes its rate."""
        return private.rate_source(self.optimizer)

    @property
    def count_dtype(self) -> str:
        """The type in which a schedule gets the count."""
        return backends.dtype_of(self.counter)

    def count(self) -> int:
        """Reads the counter's value, and waits for the device to do so."""
        return int(backends.rate_of(self.counter))

    def as_count(self, count: int) -> object:
        """Returns a count as the tensor that a schedule is given."""
        return as_count(self.backend, count, self.count_dtype)

    def hook_rate(self, result: object) -> object:
        """Returns the learning rate, given what the optimizer's rate method has returned."""
        return result

    def effective(self, counts: Steps, rates: Floats) -> Floats:
        """Returns `rates` after the optimizer's own warm-up or cap at these step counts."""
        optimizer = self.optimizer
        if has_base(optimizer, "ScheduleFreeAdamW") and optimizer.warmup_steps:
            updates = counts // self.accumulation + 1
            return np.asarray(rates * np.minimum(updates / optimizer.warmup_steps, 1))
        capped = has_base(optimizer, "Adafactor") and optimizer.relative_step
        if capped and not callable(self.source):
            return np.asarray(np.minimum(rates, 1 / np.sqrt(counts // self.accumulation + 1)))
        return rates

    def variables(self, model: Model | None = None) -> list[Variable]:
        """The weights that the optimizer trains. Empty where they are not known."""
        return private.trained_variables(self.optimizer)

    def weights(self, model: Model | None) -> int | None:
        """How many numbers the optimizer trains, if that is known."""
        return sum(math.prod(variable.shape) for variable in self.variables(model)) or None

    def limit(self) -> str | None:
        """Returns a caveat on what the recorded rate leaves out for this optimizer, or None."""
        if has_base(self.optimizer, "Muon") and getattr(self.optimizer, "adam_lr_ratio", 1) != 1:
            return "The weights that Muon leaves to AdamW get this rate times `adam_lr_ratio`."
        return None

    def describe(self, model: Model | None, source: object, note: str | None) -> Group:
        """Returns the log's record of this optimizer: its name, class, schedule and size."""
        schedule, settings = describe_source(source)
        kind = type(self.optimizer).__name__
        return Group(self.name, kind, schedule, settings, self.weights(model), note or self.limit())


class TfKerasLeaf(Leaf):
    """An optimizer of tf_keras that wraps no other."""

    hook = private.TF_KERAS_RATE_HOOK

    @property
    def counter(self) -> Variable:
        """The optimizer's `iterations` variable, which its schedule is given."""
        return self.optimizer.iterations

    def hook_rate(self, result: object) -> object:
        """Returns the optimizer's `learning_rate`, since its rate method returns nothing."""
        return self.optimizer.learning_rate

    def variables(self, model: Model | None = None) -> list[Variable]:
        """Returns those of the model's weights that this optimizer trains, if that is known."""
        weights = [] if model is None else model.trainable_weights
        own = self._trained_among(weights)
        return own if own is not None else weights if self.name == DEFAULT_GROUP else []

    def _trained_among(self, weights: list[Variable]) -> list[Variable] | None:
        """Returns those of `weights` that the optimizer trains, or None until it is built."""
        return private.trained_among(self.optimizer, weights)

    def limit(self) -> str | None:
        """Returns a caveat, under loss scaling, that skipped updates are shown with a rate."""
        if self.scaled:
            return "tf_keras counts an update that loss scaling skipped, so it shows with a rate."
        return None


class TfKerasLegacyLeaf(TfKerasLeaf):
    """An optimizer of `tf_keras.optimizers.legacy`, which may decay the rate by itself."""

    hook = private.LEGACY_RATE_HOOK

    @property
    def source(self) -> object:
        """The number, variable, schedule or callable that gives the optimizer its rate."""
        return private.legacy_rate_source(self.optimizer)

    @property
    def count_dtype(self) -> str:
        """The type in which a legacy optimizer gives its schedule the step count."""
        return "float32"

    def _trained_among(self, weights: list[Variable]) -> list[Variable] | None:
        """Returns None, since a legacy optimizer does not list the weights that it trains."""
        return None

    def hook_rate(self, result: object) -> object:
        """Returns `result`: a legacy optimizer's rate method returns the rate itself."""
        return result

    def effective(self, counts: Steps, rates: Floats) -> Floats:
        """Returns `rates` after the optimizer's own inverse-time `decay` at these step counts."""
        return np.asarray(rates / (1 + private.legacy_decay(self.optimizer) * counts))


def is_schedule(source: object) -> TypeGuard[KerasSchedule]:
    """Whether an object is a Keras `LearningRateSchedule`."""
    return has_base(source, "LearningRateSchedule")


def describe_source(source: object) -> tuple[str | None, dict[str, object]]:
    """The name and the settings of a schedule or a callable. A variable has neither."""
    settings = {}
    if is_schedule(source):
        with suppress(Exception):  # A custom schedule need not have a config.
            settings = plain({k: v for k, v in source.get_config().items() if k != "name"})
    name = getattr(source, "__name__", type(source).__name__) if callable(source) else None
    return name, settings


def as_count(backend: str, count: int, dtype: str) -> object:
    """Returns a step count as a tensor of the backend, to call a schedule with."""
    if backend == "tensorflow":
        return sys.modules["tensorflow"].constant(count, dtype)
    return sys.modules["keras"].ops.convert_to_tensor(count, dtype)


def leaves(
    optimizer: KerasOptimizer, name: str = DEFAULT_GROUP, scaled: bool = False
) -> Iterator[Leaf]:
    """The optimizers inside any wrappers. `name` is for one that the user has not named."""
    if hasattr(optimizer, "inner_optimizer"):
        yield from leaves(optimizer.inner_optimizer, name, scaled=True)
    elif has_base(optimizer, "MultiOptimizer"):
        mapping = private.optimizer_chooser(optimizer)
        mapped = private.patterns(mapping) if has_base(mapping, "OptimizerMap") else {}
        patterns = {id(inner): str(pattern) for pattern, inner in mapped.items()}
        patterns[id(getattr(mapping, "default_optimizer", None))] = DEFAULT_GROUP
        for index, inner in enumerate(optimizer.optimizers):
            if inner.built or not optimizer.built:
                yield from leaves(inner, patterns.get(id(inner), f"group_{index}"), scaled)
    else:
        yield _kind_of(optimizer)(optimizer, _given_name(optimizer) or name, scaled)


def leaves_of_model(model: Model) -> list[Leaf]:
    """All of a model's optimizers. A GAN keeps its own in attributes, beside an unused one."""
    named: list[tuple[str, object]] = [(DEFAULT_GROUP, getattr(model, "optimizer", None))]
    for attribute, value in list(vars(model).items()):
        if isinstance(value, Mapping):
            named += [
                (f"{attribute}/{key}", item) for key, item in value.items() if is_optimizer(item)
            ]
        elif isinstance(value, list | tuple):
            named += [(f"{attribute}/{index}", item) for index, item in enumerate(value)]
        elif has_base(value, "Model"):
            named.append((attribute, getattr(value, "optimizer", None)))
        else:
            named.append((attribute, value))
    # tf_keras also lists each attribute under a private name.
    named.sort(key=lambda pair: pair[0].startswith("_"))
    found = [leaf for name, item in named if is_optimizer(item) for leaf in leaves(item, name)]
    return distinct(found)


def distinct(found: Iterable[Leaf]) -> list[Leaf]:
    """Returns the optimizers without repeats, and renames those that share a name."""
    unique: dict[int, Leaf] = {}
    names: set[str] = set()
    for leaf in found:
        if id(leaf.optimizer) not in unique:
            stem, number = leaf.name, 1
            while leaf.name in names:
                number += 1
                leaf.name = f"{stem}_{number}"
            names.add(leaf.name)
            unique[id(leaf.optimizer)] = leaf
    return list(unique.values())


def new_among(found: Iterable[Leaf], known: list[Leaf]) -> list[Leaf]:
    """Returns the optimizers that are not yet `known`, each with a name of its own."""
    return [leaf for leaf in distinct([*known, *found]) if leaf not in known]


def moving_averages(model: Model) -> list[tuple[Variable, Variable]]:
    """Returns a pair of each averaged weight and its moving average."""
    return [
        (weight, average)
        for leaf in leaves(model.optimizer)
        if getattr(leaf.optimizer, "use_ema", False)
        for weight, average in zip(
            leaf.variables(), private.moving_averages(leaf.optimizer), strict=True
        )
        if average is not None
    ]


def _kind_of(optimizer: object) -> type[Leaf]:
    """Returns the class that gives a uniform view of this optimizer."""
    if has_base(optimizer, "OptimizerV2"):
        return TfKerasLegacyLeaf
    return TfKerasLeaf if backends.is_tf_keras(optimizer) else Leaf


def _given_name(optimizer: KerasOptimizer) -> str | None:
    """The name that the user gave. Keras's own, such as "adam_3", vary from run to run."""
    legacy = has_base(optimizer, "OptimizerV2")
    name = private.legacy_name(optimizer) if legacy else str(optimizer.name or "")
    automatic = {base.lower() for base in class_names(optimizer)}
    return None if re.sub(r"_\d+$|_", "", name).lower() in {"", *automatic} else name
