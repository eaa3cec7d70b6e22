"""Ops that combine the elements along axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon.ir.builder import emit
from tenon.ir.core import Op, Value
from tenon.ir.nn.movement import normalize_axis, reshape
from tenon.ir.types import BOOL, F64, Array, DType, TensorType, is_float, value_range

REDUCERS: dict[str, Any] = {"sum": np.add, "mean": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def identity(kind: str, dtype: DType) -> float:
    """What a reduction starts from."""
    low, high = value_range(dtype)
    return {"sum": 0, "mean": 0, "prod": 1, "max": low, "min": high}[kind]


def widened(x: Array) -> Array:
    """The interpreter sums floats in fp64, so that it is the more exact side of any comparison."""
    return x.astype(F64) if is_float(x.dtype) else x


@dataclass(frozen=True)
class Reduce(Op):
    """Reduces the axes to size 1. Only floats have a mean; bools have only `max` and `min`, which keep NaN."""

    name = "nn.reduce"
    kind: str
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        self.expect(self.kind in REDUCERS, f"unknown kind {self.kind!r}")
        self.expect(list(self.axes) == [a for a in range(x.rank) if a in self.axes], "the axes are invalid", x)
        defined = is_float(x.dtype) or self.kind in ("max", "min") or (x.dtype != BOOL and self.kind != "mean")
        self.expect(defined, f"{self.kind} is not defined for {x.dtype}")
        return TensorType(x.dtype, tuple(1 if axis in self.axes else d for axis, d in enumerate(x.shape)))

    def evaluate(self, x: Array) -> Array:
        wide, start = widened(x), identity(self.kind, x.dtype)
        result = REDUCERS[self.kind].reduce(wide, self.axes, wide.dtype, keepdims=True, initial=start)
        if self.kind == "mean":
            result = result / np.prod([x.shape[axis] for axis in self.axes])
        return np.asarray(result).astype(x.dtype)


@dataclass(frozen=True)
class Cumulative(Op):
    """The running `sum` or `prod` along an axis, each element included."""

    name = "nn.cumulative"
    kind: str
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        self.expect(self.kind in ("sum", "prod"), f"unknown kind {self.kind!r}")
        self.expect(0 <= self.axis < x.rank and x.dtype != BOOL, "needs numbers and one of their axes", x)
        return x

    def evaluate(self, x: Array) -> Array:
        return np.asarray(REDUCERS[self.kind].accumulate(widened(x), self.axis)).astype(x.dtype)


def reduce(kind: str, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
    chosen = tuple(sorted({normalize_axis(axis, x.rank) for axis in axes}))
    result = emit(Reduce(kind, chosen), x) if chosen else x
    return result if keepdims else reshape(result, [d for axis, d in enumerate(x.shape) if axis not in chosen])


def cumulative(kind: str, x: Value, axis: int) -> Value:
    return emit(Cumulative(kind, normalize_axis(axis, x.rank)), x)
