"""Which of the users' settings make two runs different experiments: all but those listed here."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

from tb_lr_plugin._analysis import names
from tb_lr_plugin._format.records import Setting

# A name, or the last part of a nested one, is matched by its letters: "maxLR" is "max_lr".

#: The peak rate, the likeliest name first.
PEAK_RATES = "learning_rate lr max_lr peak_lr base_lr lr0 init_lr initial_lr initial_learning_rate"
#: The ends of a schedule, which often scale with its peak. The curve shows any other change.
END_RATES = "min_lr end_lr final_lr eta_min warmup_lr"
SEEDS = (
    "seed random_seed manual_seed data_seed init_seed rng_seed seed_everything random_state "
    "fold repeat trial"
)
#: What names a run, or says where and when it ran.
LABELS = (
    "run run_name run_id wandb_run_name exp_name experiment_name job_id job_name trial_id "
    "trial_name output_dir out_dir log_dir logging_dir save_dir work_dir checkpoint_dir "
    "default_root_dir timestamp date hostname gpu device local_rank"
)
#: These label a run only at the top level. "model/name" is a real setting.
TOP_LEVEL_LABELS = "name id output comment"
#: A setting between these multiples of a run's peak rate is taken to be that rate.
NEAR_PEAK = 0.99, 1.1

_PEAK_RATES, _IGNORED, _IGNORED_AT_TOP = (
    listed.replace("_", "").split()
    for listed in (PEAK_RATES, f"{PEAK_RATES} {END_RATES} {SEEDS} {LABELS}", TOP_LEVEL_LABELS)
)


def differences(runs: Sequence[tuple[Mapping[str, Setting], float]]) -> list[dict[str, Setting]]:
    """Returns each run's hyperparameters without its learning rates, seeds and labels.

    Each run is given as all of its settings and its peak rate.
    """
    # The rate under a name such as "eta" has each of its values only at that peak. A weight decay
    # that equals one run's rate by chance comes with other rates too.
    real = {item for own, peak in runs for item in own.items() if not _is_near(item[1], peak)}
    return [
        {k: v for k, v in own.items() if (k, v) in real and not is_ignored(k)} for own, _ in runs
    ]


def varying(settings: Sequence[Mapping[str, Setting]]) -> list[str]:
    """Returns the names whose value is not the same in all of these settings."""
    listed = dict.fromkeys(name for each in settings for name in each)
    return [name for name in listed if len({each.get(name) for each in settings}) > 1]


@lru_cache(maxsize=4096)
def is_ignored(name: str) -> bool:
    """Whether a hyperparameter is a rate, a seed or a label, which may vary within a sweep."""
    whole = _letters(name)
    return whole in _IGNORED or whole in _IGNORED_AT_TOP or _letters(_last_part(name)) in _IGNORED


def configured_rate(hparams: Mapping[str, Setting]) -> float | None:
    """Returns the peak rate that a run's settings give; None if they give none, or several."""
    for wanted in _PEAK_RATES:
        given = {_number(v) for name, v in hparams.items() if _letters(_last_part(name)) == wanted}
        if rates := [rate for rate in given if 0 < rate < math.inf]:
            return rates[0] if len(rates) == 1 else None
    return None


def _letters(name: str) -> str:
    """Returns a setting's name in lower case and without separators: "maxLR" gives "maxlr"."""
    return "".join(names.words(name))


def _last_part(name: str) -> str:
    """Returns the last part of a nested name: "optimizer.lr" gives "lr"."""
    return name.replace(".", "/").rpartition("/")[2]


def _number(value: Setting) -> float:
    """Returns a setting as a number, or NaN. YAML reads 1e-3 as text."""
    try:
        return math.nan if value is None or isinstance(value, bool) else float(value)
    except (ValueError, OverflowError):
        return math.nan


def _is_near(value: Setting, peak: float) -> bool:
    """Whether a setting is this peak rate, which a log of only some steps can miss by a little."""
    return NEAR_PEAK[0] * peak <= _number(value) <= NEAR_PEAK[1] * peak
