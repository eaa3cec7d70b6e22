"""Ops that select, reorder and join elements."""

from tenon.errors import ModelError
from tenon.frontend.node import OnnxNode
from tenon.frontend.registry import converts
from tenon.ir import dims, nn
from tenon.ir.core import Value
from tenon.ir.dims import MAX_DIM, Dim


@converts("Transpose")
def transpose(node: OnnxNode) -> Value:
    x = node.input(0)
    return nn.transpose(x, node.attribute("perm", range(x.rank)[::-1]))


@converts("Concat")
def concat(node: OnnxNode) -> Value:
    return nn.concat(node.inputs, node.attribute("axis"))


@converts("Gather")
def gather(node: OnnxNode) -> Value:
    return nn.gather(node.input(0), node.input(1), node.attribute("axis"))


@converts("Slice")
def slice_(node: OnnxNode) -> Value:
    def indices(name: str, position: int) -> list[Dim]:
        if node.opset < 10:
            return list(node.attribute(name))
        return node.dims(node.input(position), name, -MAX_DIM - 1, MAX_DIM, clamp=True)

    x, axes = node.input(0), node.ints("axes", 3)
    starts, ends = indices("starts", 1), indices("ends", 2)
    steps = [1] * len(starts) if node.optional(4) is None else indices("steps", 4)
    axes = [nn.normalize_axis(axis, x.rank) for axis in (range(len(starts)) if axes is None else axes)]
    if not len(starts) == len(ends) == len(steps) == len(axes) == len(set(axes)):
        raise ModelError("it needs one start, end and step for each of its axes, and no axis twice")
    ranges: list[tuple[Dim, Dim, Dim]] = [(0, size, 1) for size in x.shape]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        ranges[axis] = (*_first_and_count(x.shape[axis], start, end, step), step)
    return nn.strided_slice(x, *([bounds[part] for bounds in ranges] for part in range(3)))


def _first_and_count(size: Dim, start: Dim, end: Dim, step: Dim) -> tuple[Dim, Dim]:
    stride = dims.maximum(step, -step)
    nn.require_at_most(1, stride, "a step is 0")
    backward = dims.less(step, 0)
    first = _position(start, size, 0, size - backward)
    stop = _position(end, size, -backward, size - backward)
    distance = dims.maximum((stop - first) * (1 - 2 * backward), 0)
    return first, dims.ceildiv(distance, dims.maximum(stride, 1))


def _position(index: Dim, size: Dim, low: Dim, high: Dim) -> Dim:
    """An index counted from the front, and clamped."""
    # Exporters write "to the end" as a huge number. No dim is that large, though a product's bounds allow it.
    if isinstance(index, int) and index >= MAX_DIM:
        return high
    if isinstance(index, int) and index < -MAX_DIM:
        return dims.minimum(low, high)
    return dims.clamp(index + dims.less(index, 0) * size, low, high)
