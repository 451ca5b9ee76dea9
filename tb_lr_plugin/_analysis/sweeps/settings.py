"""Which of the users' settings make two runs different experiments.

The rate and the seed are what a sweep varies, and a run's name or folder only labels it.
"""

import contextlib
from collections import defaultdict
from collections.abc import Sequence

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.sweeps.trials import Trial
from tb_lr_plugin._format.records import Setting

_SEEDS = frozenset("seed seeds rng prng repeat repetition replicate rep fold".split())
#: A name of only these words labels a run, or says where and when it ran. "model_name" does not.
_LABELS = frozenset(
    "run exp experiment job task trial sweep session array slurm wandb tb tensorboard id uid uuid "
    "idx index no number name tag tags label title comment note notes description version log "
    "logs logging logdir out outdir output outputs result results save savedir work workdir "
    "working default root checkpoint checkpoints ckpt dir directory folder path file filename "
    "prefix suffix start started created at time timestamp date datetime host hostname node pid "
    "master port gpu cuda device local rank".split()
)
#: Alone, each of these can be a real setting, as the rank of LoRA is.
_NO_LABEL_ALONE = frozenset("task rank checkpoint ckpt label prefix index root output".split())
#: With this many runs, a text that no two of them share is a label too.
MIN_UNIQUE = 4


def differences(trials: Sequence[Trial]) -> list[dict[str, Setting]]:
    """For each trial, those of its settings that tell experiments apart."""
    given: dict[str, list[tuple[Setting, float]]] = defaultdict(list)
    for trial in trials:
        for name, value in trial.hparams.items():
            given[name].append((value, trial.peak))
    telling = {name for name, values in given.items() if _tells_apart(name, values, len(trials))}
    return [
        {**trial.traits, **{k: v for k, v in trial.hparams.items() if k in telling}}
        for trial in trials
    ]


def varying(settings: Sequence[dict[str, Setting]]) -> list[str]:
    listed = dict.fromkeys(name for each in settings for name in each)
    return [name for name in listed if len({each.get(name) for each in settings}) > 1]


def _tells_apart(name: str, given: Sequence[tuple[Setting, float]], runs: int) -> bool:
    """`given` has each run's value, with that run's peak rate."""
    values = {value for value, _ in given}
    if len(values) == 1 and len(given) == runs:
        return False
    if names.is_rate(name) or _is_seed(name) or _is_label(name):
        return False
    if len(values) == len(given) >= MIN_UNIQUE and all(isinstance(v, str) for v in values):
        return False
    # The rate under a name such as "eta". A run that died in its warm-up never came to it.
    return len(values) == 1 or sum(_is_near(*pair) for pair in given) < 0.75 * len(given)


def _is_seed(name: str) -> bool:
    spelled = [word.rstrip("0123456789") for word in names.words(name)]
    if "".join(spelled).endswith(("seed", "randomstate", "randomkey")):
        return True
    return not _SEEDS.isdisjoint(spelled) and {"penalty", "num", "n", "k"}.isdisjoint(spelled)


def _is_label(name: str) -> bool:
    # Nested settings are flattened, as in "trainer/default_root_dir". "model/name" is no label.
    *section, last = name.replace(".", "/").split("/")
    spelled = set(names.words(last))
    if len(spelled) == 1:
        spelled.update(names.words("".join(section[-1:])))
    return spelled <= _LABELS and not (len(spelled) == 1 and spelled <= _NO_LABEL_ALONE)


def _is_near(value: Setting, peak: float) -> bool:
    """A log that has only every so many steps can miss the peak by a little."""
    with contextlib.suppress(ValueError, OverflowError):
        return value is not None and 0.99 * peak <= float(value) <= 1.1 * peak
    return False
