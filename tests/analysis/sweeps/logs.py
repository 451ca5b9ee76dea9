"""Sweeps whose scores are known, as our recorder and as a third party write them."""

import math

from tb_lr_plugin import Recorder
from tests.read.logs import Log

EPOCHS, STEPS = 10, 10


def constant(step, peak):
    return peak


def cosine(step, peak, floor=0.0, warmup=15, length=EPOCHS * STEPS):
    if step <= warmup:
        return peak * step / warmup
    return (
        floor + (peak - floor) * (1 + math.cos(math.pi * (step - warmup) / (length - warmup))) / 2
    )


def falling(best, epochs=EPOCHS):
    """Validation losses that end on `best`."""
    return [best + 2 * (1 - epoch / epochs) ** 2 for epoch in range(1, epochs + 1)]


def recorded(folder, peak, losses, schedule=constant, metric="val_loss", **hparams):
    with Recorder(folder, monitor=metric, hparams=hparams) as recorder:
        for epoch, loss in enumerate(losses, 1):
            for step in range(STEPS * (epoch - 1) + 1, STEPS * epoch + 1):
                recorder.step(lr=schedule(step, peak))
            recorder.log_metrics({metric: loss}, epoch=epoch)


def third_party(folder, peak, losses, schedule=constant):
    log = Log(folder)
    for epoch, loss in enumerate(losses, 1):
        for step in range(STEPS * (epoch - 1) + 1, STEPS * epoch + 1):
            log.add(step, {"lr": schedule(step, peak)})
        log.add(STEPS * epoch, {"val_loss": loss})


def grid(folder, scores, write=recorded, **options):
    """`scores` has, by rate, each seed's best loss. NaN stands for a run that diverges."""
    for rate, bests in scores.items():
        for seed, best in enumerate(bests):
            losses = [2.5, *[best] * (EPOCHS - 1)] if math.isnan(best) else falling(best)
            own = {"seed": seed} if write is recorded else {}
            write(folder / f"{rate:g}_{seed}", rate, losses, **own, **options)


#: 36 runs. The best mean is at 3e-3, and the best single run is a lucky seed at 0.01.
LUCKY = {
    1e-5: [1.92, 1.95, 1.90, 1.94],
    3e-5: [1.12, 1.15, 1.10, 1.17],
    1e-4: [0.62, 0.60, 0.65, 0.63],
    3e-4: [0.45, 0.43, 0.47, 0.44],
    1e-3: [0.36, 0.35, 0.37, 0.38],
    3e-3: [0.31, 0.30, 0.32, 0.33],
    1e-2: [0.27, 0.36, 0.42, 0.35],
    3e-2: [0.55, math.nan, 0.71, math.nan],
    1e-1: [math.nan] * 4,
}
