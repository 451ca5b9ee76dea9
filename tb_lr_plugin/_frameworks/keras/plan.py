"""The rates that a Keras schedule is going to give, for a `fit` and for `preview`."""

import copy

import numpy as np

from tb_lr_plugin._analysis.series import Floats, Series, Steps
from tb_lr_plugin._frameworks import planning
from tb_lr_plugin._frameworks.keras import backends, optimizers
from tb_lr_plugin._frameworks.keras.protocols import KerasSchedule, Model
from tb_lr_plugin._frameworks.keras.rates import KerasRateReader
from tb_lr_plugin._frameworks.keras.steps import FitSteps
from tb_lr_plugin._record.faults import suppress


def of_fit(model: Model, steps: FitSteps, start: int, now: int, last: int) -> dict[str, Series]:
    """Returns each optimizer's scheduled rates for the steps after `start`, up to `last`.

    Call it once the first updates are recorded, which took the run to step `now`. By then the step
    is traced, so the plan is of the schedule as the step has it, and asks it nothing more. The
    result is empty where there is no plan. Raises `planning.NotPureError`.
    """
    counts = {
        reader: count for reader, count in zip(steps.readers, steps.counts, strict=True) if count
    }
    leaves = [reader.leaf for reader in counts]
    # How often other optimizers update is known only to the user's own `train_step`.
    own = [leaf.optimizer for leaf in optimizers.leaves(model.optimizer)]
    if not leaves or any(leaf.optimizer not in own for leaf in leaves):
        return {}
    pace = min(leaf.accumulation for leaf in leaves)
    if now - start > steps.calls * steps.batches_per_call or any(
        leaf.accumulation % pace for leaf in leaves
    ):
        return {}

    plan = {}
    for reader, count in counts.items():
        leaf, evaluator = reader.leaf, _evaluator(reader)
        if evaluator is None:
            continue
        # A schedule counts micro-steps: the update of step s comes at `(s + lead) * pace - 1`.
        lead, every = count // pace - now, leaf.accumulation // pace
        first = start + 1 + -(start + 1 + lead) % every
        at = first + every * planning.spread((last - first) // every + 1)
        if len(at):
            asked = (at + lead) * pace - 1
            plan[leaf.name] = Series(at, leaf.effective(asked, evaluator.evaluate(asked)))
    return plan


def of_schedule(schedule: KerasSchedule, counts: Steps) -> Floats:
    """A schedule's rates at these counts. Raises ValueError if asking would change it."""
    backend = backends.name_of(schedule)
    dtype = "int64" if backend == "tensorflow" else "int32"
    # A copy's variables are its own, so it may assign them.
    try:
        copied, is_deep = copy.deepcopy(schedule), True
    except Exception:
        copied, is_deep = copy.copy(schedule), False
    # What cannot be traced, as with an `if` on the step, can still be called.
    with suppress(TypeError, backends.UnknowableError):
        return backends.freeze(backend, copied, dtype).evaluate(counts)
    if not is_deep:
        raise ValueError(f"A {type(schedule).__name__} can be neither traced nor copied.")
    copied = copy.deepcopy(schedule)
    return np.array(
        [backends.rate_of(copied(optimizers.as_count(backend, c, dtype))) for c in counts]
    )


def _evaluator(reader: KerasRateReader) -> backends.Evaluator | None:
    """Returns an evaluator of future rates, or None unless they depend on the step alone."""
    source = reader.leaf.source
    if not optimizers.is_schedule(source):
        return None
    # A trace is a graph with no effects, and evaluating it runs none of the schedule's Python.
    if traced := reader.traced:
        return None if traced.live else traced
    if any(map(backends.is_variable, vars(source).values())):
        return None
    planning.require_pure(source)
    return backends.freeze(reader.leaf.backend, copy.copy(source), reader.leaf.count_dtype)
