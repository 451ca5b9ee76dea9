from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tb_lr_plugin._analysis.thinning import BLOCK, outline_indices, thin


def noise(seed, count):
    random = np.random.default_rng(seed)
    values = random.normal(size=count)
    values[random.random(count) < 0.01 * (seed % 2)] = np.nan
    return values


@given(
    st.integers(0, 99), st.integers(1, 3000), st.integers(1, 40), st.floats(0, 1), st.floats(0, 1)
)
def test_every_pixel_keeps_its_extremes(seed, count, width, start, share):
    x, y = np.arange(count) * 1.0, noise(seed, count)
    low = start * (count - 1)
    high = low + share * (count - 1 - low)
    picked = thin(x, y, low, high, width)
    assert len(picked) <= 5 * width + 2
    assert x[picked[0]] <= low
    assert x[picked[-1]] >= high
    edges = np.linspace(low, high, width + 1)
    for left, right in pairwise(edges):
        inside = np.flatnonzero((x >= left) & (x < right) & np.isfinite(y))
        if len(inside):
            assert {inside[y[inside].argmin()], inside[y[inside].argmax()]} <= set(picked)


@given(st.integers(0, 99), st.integers(1, 1000))
def test_an_outline_keeps_the_ends_and_each_blocks_extremes(seed, count):
    values = noise(seed, count)
    picked = set(outline_indices(values))
    assert {0, count - 1} <= picked
    for start in range(0, count, BLOCK):
        if np.isfinite(block := values[start : start + BLOCK]).any():
            assert {start + np.nanargmin(block), start + np.nanargmax(block)} <= picked
