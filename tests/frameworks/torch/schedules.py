"""One of each of torch's schedulers, scaled to a run of `n` steps."""

from torch.optim import lr_scheduler as stock
from torch.optim.swa_utils import SWALR

SCHEDULERS = {
    "LambdaLR": lambda o, n: stock.LambdaLR(o, [lambda t: t + 1, lambda t: 1 / (t + 1)]),
    "MultiplicativeLR": lambda o, n: stock.MultiplicativeLR(o, lambda t: 1 - 1 / n),
    "StepLR": lambda o, n: stock.StepLR(o, n // 4, 0.5),
    "MultiStepLR": lambda o, n: stock.MultiStepLR(o, [n // 4, n // 2]),
    "ConstantLR": lambda o, n: stock.ConstantLR(o, 0.5, n // 2),
    "LinearLR": lambda o, n: stock.LinearLR(o, 0.1, 1, n // 2),
    "ExponentialLR": lambda o, n: stock.ExponentialLR(o, 1 - 1 / n),
    "PolynomialLR": lambda o, n: stock.PolynomialLR(o, n, 2),
    "CosineAnnealingLR": lambda o, n: stock.CosineAnnealingLR(o, n),
    "CosineAnnealingWarmRestarts": lambda o, n: stock.CosineAnnealingWarmRestarts(o, n // 4, 2),
    "CyclicLR": lambda o, n: stock.CyclicLR(o, 0.1, 1, n // 4, cycle_momentum=False),
    "OneCycleLR": lambda o, n: stock.OneCycleLR(o, 1, total_steps=n, cycle_momentum=False),
    "SequentialLR": lambda o, n: stock.SequentialLR(
        o, [stock.LinearLR(o, 0.1, 1, n // 2), stock.CosineAnnealingLR(o, n // 2)], [n // 2]
    ),
    "ChainedScheduler": lambda o, n: stock.ChainedScheduler(
        [stock.ConstantLR(o, 0.5, n // 2), stock.ExponentialLR(o, 1 - 1 / n)]
    ),
    "SWALR": lambda o, n: SWALR(o, 0.01, anneal_epochs=n // 2),
}
