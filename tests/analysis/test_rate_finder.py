import numpy as np
import pytest

from tb_lr_plugin._analysis.rate_finder import has_diverged, read

RATES = np.geomspace(1e-7, 100, 100).tolist()


def until_diverged(losses, rates=RATES):
    losses = [float(loss) for loss in losses]
    ends = (n for n in range(1, len(losses)) if has_diverged(rates, losses[:n]))
    return read(rates, losses[: next(ends, None)], momentum=False)


def descent(curvature, rates=RATES):
    """SGD on a noisy parabola, which is stable exactly below a rate of 2 / curvature."""
    rng, weights, losses = np.random.default_rng(0), np.ones(32), []
    for rate in rates:
        errors = np.clip(weights + rng.normal(0, 0.3, 32), -1e30, 1e30)
        losses.append(np.mean(errors**2))
        weights = weights - rate * curvature * errors
    return np.array(losses)


@pytest.mark.parametrize("curvature", [1, 30, 1000])
@pytest.mark.parametrize("steps", [50, 100, 400])
def test_the_suggestion_is_stable_and_not_far_below_the_limit(curvature, steps):
    rates = np.geomspace(1e-7, 100, steps).tolist()
    test = until_diverged(descent(curvature, rates), rates)
    assert 0.1 < test.suggestion * curvature < 2


@pytest.mark.parametrize(("scale", "shift"), [(1, -5), (1, -0.5), (1e-6, 0), (1e6, 0)])
def test_the_sign_and_scale_of_the_loss_do_not_matter(scale, shift):
    plain, moved = until_diverged(descent(30)), until_diverged(descent(30) * scale + shift)
    assert moved.suggestion == plain.suggestion is not None
    assert len(moved.losses) == len(plain.losses) < 100


def test_one_bad_batch_does_not_end_the_test():
    losses = descent(30)
    losses[30] = 5
    assert len(until_diverged(losses).losses) > 60


@pytest.mark.parametrize(
    ("losses", "words"),
    [
        ([np.nan] * 100, "before any update"),
        ([1, 2, np.inf, 1], "Lower `start`"),
        (np.ones(100), "never fell"),
        (np.random.default_rng(0).normal(size=100), "never fell"),
        (1 + np.array(RATES), "never fell"),
        (1 - np.array(RATES), "Raise `end`"),
    ],
)
def test_a_curve_that_tells_nothing_gives_the_reason(losses, words):
    test = until_diverged(losses)
    assert test.suggestion is None
    assert words in test.reason
    assert len(test.rates) == len(test.losses) == len(test.smoothed)
    assert np.isfinite(test.losses).all()
