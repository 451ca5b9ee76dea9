"""Builds what the overview says about sweeps and range tests."""

from collections.abc import Collection, Mapping

from tb_lr_plugin._analysis import rate_finder, sweeps
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.sweeps.settings import varying
from tb_lr_plugin._format.rate_finder import RangeTest
from tb_lr_plugin._format.records import Mode
from tb_lr_plugin._server import schema


def comparison(
    runs: Collection[RunData],
    metric: str | None,
    mode: Mode | None,
    range_tests: Mapping[str, RangeTest],
) -> schema.Comparison:
    """Builds the overview's part on these runs' sweeps, differing settings and range tests."""
    found, remarks = sweeps.compare_with_remarks(runs, metric, mode)
    return schema.Comparison(
        sweeps=[_sweep(sweep, remarks) for sweep in found],
        conclusion=found[0].conclusion if found else None,
        settings=_settings(runs),
        range_tests=[_range_test(name, test) for name, test in range_tests.items()],
    )


def _sweep(sweep: sweeps.Sweep, remarks: Mapping[str, str]) -> schema.ShownSweep:
    """Converts a learning-rate sweep to a response's form. `remarks` has notes by run name."""

    def point(each: sweeps.Point) -> schema.SweepPoint:
        diverged, unfinished = set(each.diverged), set(each.unfinished)
        runs = [
            schema.SweepRun(
                name,
                value,
                name in diverged,
                name in unfinished,
                remarks.get(name),
                each.outcomes[name],
            )
            for name, value in each.values.items()
        ]
        return schema.SweepPoint(each.rate, runs, each.mean, each.spread)

    return schema.ShownSweep(
        label=sweep.label,
        points=list(map(point, sweep.points)),
        verdict=sweep.verdict,
        best_rate=sweep.best_rate,
        tied=sweep.tied,
        next_rates=sweep.next_rates,
        varying=sweep.varying,
        message=sweep.message,
        swept=sweep.swept,
    )


def _settings(runs: Collection[RunData]) -> list[schema.RunSettings]:
    """The settings in which the runs differ, as text, since JavaScript would round a long seed."""
    settings = [dict(run.hparams) for run in runs]
    for run, own in zip(runs, settings, strict=True):
        if run.overall and (optimizer := run.groups[run.overall].optimizer):
            own.setdefault("optimizer", optimizer)
    if not (names := set(varying(settings))):
        return []
    return [
        schema.RunSettings(
            run.name, sweeps.peak_rate(run), {k: str(v) for k, v in own.items() if k in names}
        )
        for run, own in zip(runs, settings, strict=True)
    ]


def _range_test(name: str, test: RangeTest) -> schema.ShownRangeTest:
    """Converts a learning-rate range test to a response's form, with a sentence on its result."""
    message = rate_finder.sentence(test)
    return schema.ShownRangeTest(
        name, test.rates, test.losses, test.smoothed, test.suggestion, message
    )
