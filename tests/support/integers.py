"""Operands for the tests of integer kernels."""

import numpy as np

from tenon.ir import nn


def extreme(dtype, *shape):
    """Mostly the two ends of the dtype, which is where a saturating instruction goes wrong."""
    ends, random = np.iinfo(dtype), np.random.default_rng(shape)
    values = random.integers(ends.min, ends.max + 1, shape)
    return np.choose(random.choice(3, shape, p=[0.2, 0.6, 0.2]), [ends.min, ends.max, values]).astype(dtype)


def centred(x, zero):
    return nn.cast(x, "int32") - zero
