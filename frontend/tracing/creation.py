"""NumPy's functions that make arrays. Where NumPy would choose float64 for them, these choose float32."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenon.errors import ModelError
from tenon.frontend.tracing import trees
from tenon.frontend.tracing.operands import (
    array_function,
    as_array,
    as_dim,
    as_dims,
    as_dtype,
    as_value,
    is_traced,
    is_weak,
)
from tenon.ir import dims, nn
from tenon.ir.core import Value
from tenon.ir.types import F32, F64


def _chosen(x: Value, dtype: Any) -> Value:
    return nn.cast(x, as_dtype(dtype) if dtype is not None else F32 if x.dtype == F64 else x.dtype)


@array_function
def asarray(a: Any, dtype: Any = None) -> Value:
    x = as_value(a)
    return x if dtype is None and not all(map(is_weak, trees.flatten(a)[0])) else _chosen(x, dtype)


array = copy = asarray


@array_function
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Value:
    return nn.broadcast(asarray(fill_value, dtype).value, as_dims(shape))


def zeros(shape: Any, dtype: Any = None) -> Any:
    return full(shape, 0.0, dtype)


def ones(shape: Any, dtype: Any = None) -> Any:
    return full(shape, 1.0, dtype)


@array_function
def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Value:
    x = as_value(a)
    return nn.broadcast(asarray(fill_value, x.dtype if dtype is None else dtype).value, x.shape)


def zeros_like(a: Any, dtype: Any = None) -> Any:
    return full_like(a, 0, dtype)


def ones_like(a: Any, dtype: Any = None) -> Any:
    return full_like(a, 1, dtype)


@array_function
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Value:
    """Traced bounds must be integers."""
    start, stop = (0, start) if stop is None else (start, stop)
    if is_traced(step) or step == 0:
        raise ModelError(f"the step of arange must be a Python number other than 0, not {step!r}")
    if not is_traced([start, stop]):
        return _chosen(nn.constant(as_array(np.arange(start, stop, step))), dtype)
    first, end, stride = (as_dim(x, -dims.MAX_DIM) for x in (start, stop, step))
    count = dims.ceildiv((end - first) * int(np.sign(step)), abs(int(step)))
    return _chosen(nn.iota(dims.maximum(count, 0)) * stride + first, dtype)


@array_function
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None) -> Value:
    first, last, count = as_value(start, F64), as_value(stop, F64), as_dim(num)
    shares = nn.cast(nn.iota(count), F64) / dims.maximum(count - int(endpoint), 1)
    shares = nn.reshape(shares, (count, *[1] * max(first.rank, last.rank)))
    return _chosen(first * (1 - shares) + last * shares, dtype)


@array_function
def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = F32) -> Value:
    rows, columns = as_dim(N), as_dim(N if M is None else M)
    return _chosen(nn.equal(nn.reshape(nn.iota(rows), (rows, 1)) + k, nn.iota(columns)), dtype)
