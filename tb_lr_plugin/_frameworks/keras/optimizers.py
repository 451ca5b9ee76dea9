"""Finds the optimizers that apply a rate, and hides how the three kinds of them differ.

All that we use of their private attributes is here.
"""

import contextlib
import math
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tb_lr_plugin._analysis.series import Floats, Steps
from tb_lr_plugin._format.records import Group
from tb_lr_plugin._frameworks.keras import backends
from tb_lr_plugin._record.rates import DEFAULT_GROUP
from tb_lr_plugin._record.values import plain


def has_base(instance: object, *names: str) -> bool:
    return derives(type(instance), *names)


def derives(kind: type, *names: str) -> bool:
    """Goes by name, so that one test serves Keras 3 and tf_keras and imports neither."""
    return any(
        base.__name__ in names and base.__module__.startswith(("keras.", "tf_keras."))
        for base in kind.__mro__
    )


def is_optimizer(instance: object) -> bool:
    return has_base(
        instance, "BaseOptimizer", "_BaseOptimizer", "OptimizerV2", "BaseLossScaleOptimizer"
    )


class Leaf:
    """An optimizer of Keras 3 that wraps no other."""

    #: The method that works out the rate for each update. It takes no part in anything else.
    hook = "_get_current_learning_rate"

    def __init__(self, optimizer: Any, name: str, scaled: bool) -> None:
        if not backends.is_legacy(optimizer):
            backends.require_supported(sys.modules["keras"])
        self.optimizer, self.name = optimizer, name
        #: Under loss scaling, which skips an update whose gradients overflow.
        self.scaled = scaled
        self.backend = backends.name_of(optimizer)
        self.accumulation: int = getattr(optimizer, "gradient_accumulation_steps", None) or 1

    @property
    def counter(self) -> Any:
        """The variable that a schedule is given. It counts micro-steps; `iterations` does not."""
        return self.optimizer._iterations

    @property
    def source(self) -> Any:
        """A variable, a schedule or a callable."""
        return self.optimizer._learning_rate

    @property
    def count_dtype(self) -> str:
        """The type in which a schedule gets the count."""
        return str(getattr(self.counter.dtype, "name", self.counter.dtype))

    def as_count(self, count: int) -> Any:
        return as_count(self.backend, count, self.count_dtype)

    def hook_rate(self, result: Any) -> Any:
        return result

    def effective(self, counts: Steps, rates: Floats) -> Floats:
        """Applies what the optimizer itself does to the rate that it is given."""
        optimizer = self.optimizer
        if has_base(optimizer, "ScheduleFreeAdamW") and optimizer.warmup_steps:
            updates = counts // self.accumulation + 1
            return np.asarray(rates * np.minimum(updates / optimizer.warmup_steps, 1))
        capped = has_base(optimizer, "Adafactor") and optimizer.relative_step
        if capped and not callable(self.source):
            return np.asarray(np.minimum(rates, 1 / np.sqrt(counts // self.accumulation + 1)))
        return rates

    def weights(self, model: Any) -> int | None:
        return sum(math.prod(variable.shape) for variable in self.optimizer._trainable_variables)

    def limit(self) -> str | None:
        if has_base(self.optimizer, "Muon") and getattr(self.optimizer, "adam_lr_ratio", 1) != 1:
            return "The weights that Muon leaves to AdamW get this rate times `adam_lr_ratio`."
        return None

    def describe(self, model: Any, source: Any, note: str | None) -> Group:
        schedule, settings = describe_source(source)
        kind = type(self.optimizer).__name__
        return Group(self.name, kind, schedule, settings, self.weights(model), note or self.limit())


class TfKerasLeaf(Leaf):
    """An optimizer of tf_keras that wraps no other."""

    hook = "_compute_current_learning_rate"

    @property
    def counter(self) -> Any:
        return self.optimizer.iterations

    def hook_rate(self, result: Any) -> Any:
        return self.optimizer.learning_rate

    def weights(self, model: Any) -> int | None:
        if model is None:
            return None
        known = getattr(self.optimizer, "_index_dict", None)
        own = [
            v for v in model.trainable_weights if not known or self.optimizer._var_key(v) in known
        ]
        return sum(math.prod(v.shape) for v in own) if known or self.name == DEFAULT_GROUP else None

    def limit(self) -> str | None:
        if self.scaled:
            return "tf_keras counts an update that loss scaling skipped, so it shows with a rate."
        return None


class TfKerasLegacyLeaf(TfKerasLeaf):
    """An optimizer of `tf_keras.optimizers.legacy`, which may decay the rate by itself."""

    hook = "_get_hyper"

    @property
    def source(self) -> Any:
        return self.optimizer._hyper["learning_rate"]

    @property
    def count_dtype(self) -> str:
        return "float32"

    def hook_rate(self, result: Any) -> Any:
        return result

    def effective(self, counts: Steps, rates: Floats) -> Floats:
        return np.asarray(rates / (1 + self.optimizer._initial_decay * counts))


def is_schedule(source: object) -> bool:
    return has_base(source, "LearningRateSchedule")


def describe_source(source: Any) -> tuple[str | None, dict[str, Any]]:
    """The name and the settings of a schedule or a callable."""
    settings = {}
    if is_schedule(source):
        with contextlib.suppress(Exception):  # A custom schedule need not have a config.
            settings = plain({k: v for k, v in source.get_config().items() if k != "name"})
    name = getattr(source, "__name__", type(source).__name__) if callable(source) else None
    return name, settings


def as_count(backend: str, count: int, dtype: str) -> Any:
    if backend == "tensorflow":
        return sys.modules["tensorflow"].constant(count, dtype)
    return sys.modules["keras"].ops.convert_to_tensor(count, dtype)


def leaves(optimizer: Any, name: str = DEFAULT_GROUP, scaled: bool = False) -> Iterator[Leaf]:
    """`name` is for an optimizer that the user has not named."""
    if hasattr(optimizer, "inner_optimizer"):
        yield from leaves(optimizer.inner_optimizer, name, scaled=True)
    elif has_base(optimizer, "MultiOptimizer"):
        mapping = optimizer._optimizer_map
        patterns = {id(v): str(k) for k, v in getattr(mapping, "_optimizer_map", {}).items()}
        patterns[id(getattr(mapping, "default_optimizer", None))] = DEFAULT_GROUP
        for index, inner in enumerate(optimizer.optimizers):
            if inner.built or not optimizer.built:
                yield from leaves(inner, patterns.get(id(inner), f"group_{index}"), scaled)
    else:
        legacy = has_base(optimizer, "OptimizerV2")
        kind = (
            TfKerasLegacyLeaf if legacy else TfKerasLeaf if backends.is_legacy(optimizer) else Leaf
        )
        yield kind(optimizer, _given_name(optimizer) or name, scaled)


def leaves_of_model(model: Any) -> list[Leaf]:
    """A GAN keeps its optimizers in attributes, and `model.optimizer` is then never used."""
    named: list[tuple[str, Any]] = [(DEFAULT_GROUP, getattr(model, "optimizer", None))]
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


def distinct(found: list[Leaf], taken: frozenset[str] = frozenset()) -> list[Leaf]:
    """Each optimizer once, and under a name of its own."""
    unique: dict[int, Leaf] = {}
    names = set(taken)
    for leaf in found:
        if id(leaf.optimizer) not in unique:
            stem, number = leaf.name, 1
            while leaf.name in names:
                number += 1
                leaf.name = f"{stem}_{number}"
            names.add(leaf.name)
            unique[id(leaf.optimizer)] = leaf
    return list(unique.values())


def moving_averages(model: Any) -> list[tuple[Any, Any]]:
    """Each weight that has a moving average, with it."""
    return [
        pair
        for leaf in leaves(model.optimizer)
        if getattr(leaf.optimizer, "use_ema", False)
        for pair in zip(
            leaf.optimizer._trainable_variables,
            leaf.optimizer._model_variables_moving_average,
            strict=True,
        )
        if pair[1] is not None
    ]


def _given_name(optimizer: Any) -> str | None:
    """Keras's own names, such as "adam_3", depend on what else the process has made."""
    name = str(getattr(optimizer, "name", None) or getattr(optimizer, "_name", ""))
    automatic = {base.__name__.lower() for base in type(optimizer).__mro__}
    return None if re.sub(r"_\d+$|_", "", name).lower() in {"", *automatic} else name
