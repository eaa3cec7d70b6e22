"""The Reduce ops."""

from collections.abc import Callable, Sequence

import numpy as np

from tenon.frontend.node import OnnxNode
from tenon.frontend.registry import converts
from tenon.ir import dims, nn
from tenon.ir.core import Value
from tenon.ir.types import F64, I64, U64, compute_type, is_float

Axes = Sequence[int]


def _mean(x: Value, axes: Axes) -> Value:
    if is_float(x.dtype):
        return nn.reduce("mean", x, axes)
    wide = nn.cast(x, U64 if x.dtype == U64 else I64)
    return nn.reduce("sum", wide, axes) / dims.maximum(dims.product(x.shape[axis] for axis in axes), 1)


def _as_float(x: Value) -> Value:
    return nn.cast(x, compute_type(x.dtype) if is_float(x.dtype) else F64)


def _sum_of_squares(x: Value, axes: Axes) -> Value:
    wide = nn.cast(x, compute_type(x.dtype))
    return nn.reduce("sum", wide * wide, axes)


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    x = _as_float(x)
    peak = nn.reduce("max", x, axes)
    # Shifting by an infinite peak would make NaN of a result that is infinite.
    shift = nn.select(nn.elementwise("abs", peak) < np.inf, peak, 0)
    return nn.elementwise("log", nn.reduce("sum", nn.elementwise("exp", x - shift), axes)) + shift


_REDUCTIONS: dict[str, Callable[[Value, Axes], Value]] = {
    "ReduceSum": lambda x, axes: nn.reduce("sum", x, axes),
    "ReduceProd": lambda x, axes: nn.reduce("prod", x, axes),
    "ReduceMax": lambda x, axes: nn.reduce("max", x, axes),
    "ReduceMin": lambda x, axes: nn.reduce("min", x, axes),
    "ReduceMean": _mean,
    "ReduceSumSquare": _sum_of_squares,
    "ReduceL1": lambda x, axes: nn.reduce("sum", nn.elementwise("abs", x), axes),
    "ReduceL2": lambda x, axes: nn.elementwise("sqrt", _sum_of_squares(_as_float(x), axes)),
    "ReduceLogSum": lambda x, axes: nn.elementwise("log", nn.reduce("sum", _as_float(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
}
"""Each keeps the reduced axes, and may give a wider dtype."""


@converts(*_REDUCTIONS)
def reduce(node: OnnxNode) -> Value:
    x = node.input(0)
    given = node.ints("axes", 1) or (() if node.attribute("noop_with_empty_axes") else range(x.rank))
    axes = sorted({nn.normalize_axis(axis, x.rank) for axis in given})
    result = nn.cast(_REDUCTIONS[node.op_type](x, axes), x.dtype)
    if node.attribute("keepdims"):
        return result
    return nn.reshape(result, [size for axis, size in enumerate(result.shape) if axis not in axes])
