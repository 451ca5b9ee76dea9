"""Gives each run its place in the tab's palette, whatever the user filters or ranks by."""

from collections.abc import Iterable

from tb_lr_plugin._server.schema import ShownSweep


class Palette:
    """The assignment of colour indices to runs. An index, once assigned, is never reused."""

    def __init__(self) -> None:
        #: By run: how many runs were seen before it.
        self.order: dict[str, int] = {}
        self._first_repeat: dict[str, str] = {}
        self._swatches: dict[str, int] = {}

    def add(self, runs: Iterable[str]) -> None:
        """Records the order in which runs were first seen. Known runs keep their place."""
        for name in runs:
            self.order.setdefault(name, len(self.order))

    def hand_out(self, sweeps: Iterable[ShownSweep]) -> None:
        """Assigns each known run a colour. Repeats of one setting in a sweep share theirs."""
        points = [point for sweep in sweeps if not sweep.varying for point in sweep.points]
        first_repeat: dict[str, str] = {}
        for point in points:
            repeats = sorted((run.name for run in point.runs), key=self.order.__getitem__)
            first_repeat.update((name, repeats[0]) for name in repeats)
        # By name, since the order in which runs were seen depends on how fast the logs were read.
        for name in sorted(self.order):
            self._swatches.setdefault(first_repeat.get(name, name), len(self._swatches))
        self._first_repeat = first_repeat

    def swatch(self, run: str) -> int:
        """The run's colour. Until `hand_out` has seen the run, it borrows one that is free."""
        borrowed = len(self._swatches) + self.order[run]
        return self._swatches.get(self._first_repeat.get(run, run), borrowed)
