"""The habits that a user's job may have, and a seeded mix of them."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Habits:
    """What one job does besides training."""

    #: "every epoch", "rotation", "rename" (from a temporary name) or "overwrite".
    saving: str = "every epoch"
    #: Its checkpoints, or the folder that holds them, have links to other files of the user's.
    links: bool = False
    #: The disk holds two and a half checkpoints, and the job itself needs room for two.
    tight_disk: bool = False
    #: What a signal does in mid-run: None, "raises", "exits", "goes on" or "ctrl-c".
    signal: str | None = None
    #: The signal is due from this hook of the second epoch on: "after_step" or "after_save".
    signal_from: str = "after_step"
    #: It strikes at this call within our package, or else just before the next update.
    signal_at_call: int = 1
    #: None, "trains on a thread" or "logs from a thread".
    threads: str | None = None
    spawned_workers: bool = False
    pickles: bool = False
    mixed_precision: bool = False


_CHOICES = {
    "saving": ["every epoch", "rotation", "rename", "overwrite"],
    "links": [True, False],
    "tight_disk": [True, False, False],
    "signal": [None, "raises", "exits", "goes on", "ctrl-c"],
    "signal_from": ["after_step", "after_save"],
    "threads": [None, "logs from a thread"],
    "spawned_workers": [True, False, False, False, False],
    "pickles": [True, True, False],
    "mixed_precision": [True, False],
}
#: With this many jobs in a mix, each choice above comes up.
FEWEST_JOBS = max(map(len, _CHOICES.values()))


def mix(seed, count):
    """Deals each habit's choices out to `count` jobs, in an order that the seed decides."""
    source = random.Random(seed)
    dealt = {
        name: source.sample([choices[i % len(choices)] for i in range(count)], count)
        for name, choices in _CHOICES.items()
    }
    jobs = []
    for index in range(count):
        chosen = {name: values[index] for name, values in dealt.items()}
        if chosen["tight_disk"] and chosen["saving"] == "every epoch":
            chosen["saving"] = "rotation"
        if chosen["signal"] is None:  # Python runs a handler on the main thread only.
            chosen["threads"] = "trains on a thread"
        jobs.append(Habits(**chosen, signal_at_call=int(2 ** source.uniform(0, 6))))
    return jobs
