"""Samples Keras weights, to tell whether they have changed."""

import math
import zlib
from collections.abc import Sequence

from tb_lr_plugin._frameworks.keras.protocols import Variable

# How many weights are read at a validation, and how many numbers one may have. Chosen by eye.
_SAMPLED_VARIABLES = 8
_LARGEST_SAMPLED = 1 << 20


def sample(weights: Sequence[Variable]) -> list[int]:
    """Returns checksums of a few small weights, spread over the model."""
    small = [weight for weight in weights if math.prod(weight.shape) <= _LARGEST_SAMPLED]
    spread = small[:: max(len(small) // _SAMPLED_VARIABLES, 1)]
    return [zlib.crc32(weight.numpy().tobytes()) for weight in (*spread, *small[-1:])]
