"""Index arithmetic. It works alike on dims and on TVM's integer expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenon.ir import dims
from tenon.ir.dims import Dim, Shape

Index = Sequence[Any]


def flatten(index: Index, shape: Index) -> Any:
    flat = 0
    for position, size in zip(index, shape, strict=True):
        flat = flat * size + position
    return flat


def unflatten(flat: Any, shape: Index) -> list[Any]:
    index: list[Any] = []
    for size in reversed(shape[1:]):
        outer = 0 if isinstance(size, int) and size == 0 else flat // size
        index.append(flat - outer * size)
        flat = outer
    return [flat, *reversed(index)] if shape else []


def place(index: Index, shape: Index, axes: Sequence[int], flat: Dim) -> list[Dim]:
    """The index, with these axes set from one flat position among them."""
    positions = dict(zip(axes, unflatten(flat, [shape[axis] for axis in axes]), strict=True))
    return [positions.get(axis, old) for axis, old in enumerate(index)]


def reshape(index: Index, source: Shape, target: Shape, size: Callable[[Dim], Any] = lambda dim: dim) -> list[Any]:
    """The index in `target` of the element at `index` in `source`. Axes that the two share keep their index."""
    result: list[Any] = [0] * len(target)
    if 0 in (*source, *target):
        return result
    for old, new in _matching_axes(source, target):
        flat = flatten([index[a] for a in old], [size(source[a]) for a in old])
        for axis, position in zip(new, unflatten(flat, [size(target[a]) for a in new]), strict=True):
            result[axis] = position
    return result


def _matching_axes(source: Shape, target: Shape) -> list[tuple[list[int], list[int]]]:
    """Splits the axes larger than 1 into the shortest runs that hold the same number of elements."""
    old = [axis for axis, dim in enumerate(source) if dim != 1]
    new = [axis for axis, dim in enumerate(target) if dim != 1]
    runs = []
    while old and new:
        sizes = {dims.product(target[a] for a in new[:n]): n for n in range(1, len(new))}
        matches = ((m, sizes.get(dims.product(source[a] for a in old[:m]))) for m in range(1, len(old)))
        m, n = next(((m, n) for m, n in matches if n), (len(old), len(new)))
        runs.append((old[:m], new[:n]))
        old, new = old[m:], new[n:]
    return runs
