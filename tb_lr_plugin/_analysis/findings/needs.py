"""What a log must have for several of the rules to run. Other needs stand beside their rule."""

from tb_lr_plugin._analysis.findings.rule import Need

RATE = Need("a rate", "the log has no learning rate", lambda checked: checked.courses)
END = Need(
    "the run's end",
    "the log does not show where the run ends",
    lambda checked: any(course.complete for course in checked.courses),
    after=RATE,
)
OWN_LOG = Need(
    "our own log",
    "a third-party log has only rates and metrics",
    lambda checked: not checked.run.as_logged,
)
OPTIMIZER = Need(
    "a watched optimizer",
    "no optimizer was watched",
    lambda checked: (
        checked.optimizers
        or any(group.optimizer or group.schedule for group in checked.last.groups.values())
    ),
    after=OWN_LOG,
)
SCHEDULER = Need(
    "a watched scheduler",
    "the optimizer's scheduler was not found (pass it to `watch`)",
    lambda checked: (
        not checked.optimizers or not all(o.latest.scheduler_unseen for o in checked.optimizers)
    ),
    after=OPTIMIZER,
)
STATE = Need(
    "the optimizer's state",
    "the log has no record of the optimizer's and the scheduler's state",
    lambda checked: checked.optimizers,
    after=OPTIMIZER,
)
