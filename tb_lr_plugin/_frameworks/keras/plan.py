"""The rates that a Keras schedule is going to give, for a `fit` and for `preview`."""

import contextlib
import copy
from typing import Any

import numpy as np

from tb_lr_plugin._analysis.series import Floats, Series, Steps
from tb_lr_plugin._frameworks.keras import backends, optimizers
from tb_lr_plugin._frameworks.keras.rates import RateReader
from tb_lr_plugin._frameworks.keras.steps import Steps as StepCounter

#: A longer `fit` is planned at its first `HEAD` steps, and evenly after them.
MAX_POINTS, HEAD = 1000, 200


def of_fit(model: Any, steps: StepCounter, start: int, now: int, last: int) -> dict[str, Series]:
    """The plan for the steps after `start`, up to `last`.

    Call it after the first call that made updates, which took the run to step `now`. By then the
    step is traced, so the plan is of the schedule as the step has it, and asks it nothing more.
    """
    counts = {
        reader: count for reader, count in zip(steps.readers, steps.counts, strict=True) if count
    }
    leaves = [reader.leaf for reader in counts]
    # How often other optimizers update is known only to the user's own `train_step`.
    own = [leaf.optimizer for leaf in optimizers.leaves(model.optimizer)]
    per_call = backends.rate_of(getattr(model, "steps_per_execution", None) or 1)
    if not leaves or any(leaf.optimizer not in own for leaf in leaves):
        return {}
    pace = min(leaf.accumulation for leaf in leaves)
    if now - start > per_call or any(leaf.accumulation % pace for leaf in leaves):
        return {}

    plan = {}
    for reader, count in counts.items():
        leaf, evaluator = reader.leaf, _evaluator(reader)
        if evaluator is None:
            continue
        # A schedule counts micro-steps: the update of step s comes at `(s + lead) * pace - 1`.
        lead, every = count // pace - now, leaf.accumulation // pace
        first = start + 1 + -(start + 1 + lead) % every
        at = first + every * _spread((last - first) // every + 1)
        if len(at):
            asked = (at + lead) * pace - 1
            plan[leaf.name] = Series(at, leaf.effective(asked, evaluator.evaluate(asked)))
    return plan


def of_schedule(schedule: Any, counts: Steps) -> Floats:
    """Raises ValueError for a schedule that cannot be asked without changing it."""
    backend = backends.name_of(schedule)
    dtype = "int64" if backend == "tensorflow" else "int32"
    # A copy's variables are its own, so it may assign them.
    try:
        twin, private = copy.deepcopy(schedule), True
    except Exception:
        twin, private = copy.copy(schedule), False
    # What cannot be traced, as with an `if` on the step, can still be called.
    with contextlib.suppress(TypeError, backends.UnknowableError):
        return backends.freeze(backend, twin, dtype).evaluate(counts)
    if not private:
        raise ValueError(f"A {type(schedule).__name__} can be neither traced nor copied.")
    twin = copy.deepcopy(schedule)
    return np.array(
        [backends.rate_of(twin(optimizers.as_count(backend, c, dtype))) for c in counts]
    )


def _evaluator(reader: RateReader) -> backends.Evaluator | None:
    """None where something other than the step's number may have a say in the rate."""
    source = reader.leaf.source
    if not optimizers.is_schedule(source):
        return None
    if traced := reader.traced:
        return None if traced.live else traced
    # Without a trace, a user's own schedule could keep state anywhere, so it is not asked.
    stock = type(source).__module__.startswith(("keras.", "tf_keras."))
    if not stock or any(hasattr(value, "assign") for value in vars(source).values()):
        return None
    return backends.freeze(reader.leaf.backend, copy.copy(source), reader.leaf.count_dtype)


def _spread(count: int) -> Steps:
    """At most `MAX_POINTS` of the numbers below `count`, with the first ones and the last."""
    if count <= MAX_POINTS:
        return np.arange(count)
    rest = np.linspace(HEAD, count - 1, MAX_POINTS - HEAD).round().astype(np.int64)
    return np.append(np.arange(HEAD), rest)
