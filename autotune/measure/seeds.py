"""Arrays that stand for weights and inputs while kernels are timed.

Each is a short sequence from a seed, repeated. So is every layout of it, piece by piece, and a device that gets it
compressed makes it again from little more than that sequence.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon.ir import nn
from tenon.ir.core import Graph
from tenon.ir.types import Array, is_float, is_integer

WEIGHT_PERIODS = (61, 67, 71, 73, 79, 83, 89, 97, 101, 103, 107, 109, 113)
INPUT_PERIODS = (2003, 2011, 2017, 2027)
"""Primes, so that an index which is wrong by a row or a tile reads another value."""
_SAMPLED = 1 << 16


@dataclass(frozen=True)
class Noise:
    """Stands for a seeded array. Floats lie between `low` and 1; integers are safe as indices, or as bytes."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    low: float = -1.0

    def array(self, seed: int, periods: tuple[int, ...] = INPUT_PERIODS) -> Array:
        random = np.random.default_rng(seed)
        if is_float(self.dtype):
            return _repeated(lambda n: self.low + (1 - self.low) * random.random(n), self, seed, periods)
        # Bytes lie near their lowest value, as after a ReLU, since the time of some products depends on that.
        low, count = -128 if self.dtype == np.int8 else 0, 100 if self.dtype.itemsize == 1 else 1
        return _repeated(lambda n: random.integers(low, low + count, n), self, seed, periods)


def seed_weights(graph: Graph) -> None:
    """Replaces the large constants. Masks and tables of indices stay, since they steer the work."""
    for seed, node in enumerate(graph.body.walk()):
        if isinstance(node.op, nn.Constant) and (weights := node.op.value).size > max(WEIGHT_PERIODS):
            is_quantised = is_integer(weights.dtype) and max(-int(weights.min()), int(weights.max())) < 256
            if is_float(weights.dtype) or (is_quantised and weights.dtype.itemsize < 8):
                node.op = nn.Constant(_standing_for(weights, seed))


def _standing_for(weights: Array, seed: int) -> Array:
    """With the same spread of values, so that a model's activations keep their size."""
    ordered = np.sort(weights.flat[:: weights.size // _SAMPLED | 1].astype(np.float64))

    def quantiles(count: int) -> Array:
        return np.random.default_rng(seed).permutation(
            ordered[(2 * np.arange(count) + 1) * ordered.size // (2 * count)]
        )

    return _repeated(quantiles, Noise(weights.dtype, weights.shape), seed, WEIGHT_PERIODS)


def _repeated(draw: Callable[[int], Array], like: Noise, seed: int, periods: tuple[int, ...]) -> Array:
    size = math.prod(like.shape)
    # Passes judge weights by a sample at this stride.
    avoided = size * (size // 4096 | 1)
    fitting = [period for period in periods if avoided % period] or periods
    sequence = draw(fitting[seed % len(fitting)]).astype(like.dtype)
    return np.tile(sequence, size // sequence.size + 1)[:size].reshape(like.shape)
