"""Scores of a model's answers on the validation samples. Higher is better."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tenon.array_files import Arrays
from tenon.errors import InputError
from tenon.ir.types import Array

Metric = str | Callable[[list[Arrays]], float]
"""The name of an agreement with fp32, or a function of the outputs for all the samples, in order."""


def cosine(actual: Array, expected: Array) -> float:
    """Over the elements that are finite in `expected`. It is 0 for another shape, or for a new NaN."""
    if actual.shape != expected.shape:
        return 0.0
    a, b = (x.astype(np.float64)[np.isfinite(expected)] for x in (actual, expected))
    with np.errstate(all="ignore"):
        return 1.0 if np.array_equal(a, b) else float(np.nan_to_num(a @ b / np.sqrt((a @ a) * (b @ b)), nan=0.0))


def _mean_cosine(outputs: Sequence[Arrays], reference: Sequence[Arrays]) -> float:
    pairs = zip(outputs, reference, strict=True)
    return float(np.mean([min((cosine(a[name], b[name]) for name in b), default=1) for a, b in pairs]))


def _top1(outputs: Sequence[Arrays], reference: Sequence[Arrays]) -> float:
    """Along the last axis of the first output."""
    same, count = 0, 0
    for pair in zip(outputs, reference, strict=True):
        a, b = (np.atleast_1d(next(iter(each.values()))) for each in pair)
        count += math.prod(b.shape[:-1])
        same += int(np.sum(a.argmax(-1) == b.argmax(-1))) if a.shape == b.shape and b.size else 0
    return same / max(count, 1)


AGREEMENTS = {"cosine": _mean_cosine, "top1": _top1}


def score(metric: Metric, outputs: list[Arrays], reference: list[Arrays]) -> float:
    if isinstance(metric, str):
        return AGREEMENTS[metric](outputs, reference)
    result = metric(outputs)
    if not isinstance(result, int | float | np.number):
        raise InputError(f"the metric must return a number, not {type(result).__name__}")
    return float(result) if math.isfinite(result) else -math.inf
