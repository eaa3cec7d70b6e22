"""Finds the transposes that would make a kernel slower than its parts.

A kernel is fast while all that it reads lies together in memory along one axis: the last, or for a transpose in blocks,
another. If it must combine two such axes, or reduce across one, it reads a cache line for each element.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tenon.ir import dims, nn
from tenon.ir.core import Node, Value
from tenon.ir.traits import traits

_SHORTEST_AXIS = 8
"""Shorter axes are within a cache line either way."""
_CACHED_ELEMENTS = 4096


class _Turn(NamedTuple):
    """Of a value whose last axis is not the one along which memory runs."""

    axis: int | None
    """The one that is, unless a reshape has merged it."""
    transposes: frozenset[Node]


def crossing_transposes(members: Sequence[Node]) -> set[Node]:
    """Among one kernel's ops, in the order in which they run."""
    turns: dict[Value, _Turn | None] = {}
    found: set[Node] = set()
    for node in members:
        turned = [turn for x in node.inputs if (turn := turns.get(x))]
        if isinstance(node.op, nn.Transpose):
            turns[node.output] = _transposed(node, node.op, turned[0] if turned else None)
        elif turned and not isinstance(node.op, nn.MatMul | nn.Windowed):
            transposes = frozenset[Node]().union(*(turn.transposes for turn in turned))
            if _crosses(node, turns):
                found |= transposes
            else:
                turns[node.output] = _Turn(_axis_after(node, turned[0].axis), transposes)
    return found


def _transposed(node: Node, op: nn.Transpose, turn: _Turn | None) -> _Turn | None:
    (x,), axes = node.inputs, _long_axes(node.output)
    if turn is not None:
        axis = None if turn.axis is None else op.perm.index(turn.axis)
        return None if [axis] == axes[-1:] else _Turn(axis, turn.transposes | {node})
    if len(axes) < 2 or (grain := op.perm.index(_long_axes(x)[-1])) == axes[-1]:
        return None
    shortest = min(dims.bounds(node.output.shape[n])[1] for n in (grain, axes[-1]))
    is_cheap = shortest < _SHORTEST_AXIS or dims.bounds(x.type.size)[1] <= _CACHED_ELEMENTS
    return None if is_cheap else _Turn(grain, frozenset({node}))


def _crosses(node: Node, turns: dict[Value, _Turn | None]) -> bool:
    if not (traits(node.op).is_view or traits(node.op).is_elementwise):
        return True
    joined = node.inputs if isinstance(node.op, nn.Pointwise | nn.Concat) else node.inputs[:1]
    # A vector, such as a bias, suits either direction.
    axes = {turn.axis if (turn := turns.get(x)) else -1 for x in joined if len(_long_axes(x)) > 1}
    return len(axes) > 1


def _axis_after(node: Node, axis: int | None) -> int | None:
    if axis is None or (node.inputs[0].rank == node.output.rank and type(node.op) is not nn.Reshape):
        return axis
    if not isinstance(node.op, nn.Reshape):
        return axis if isinstance(node.op, nn.Pointwise) else None
    stride, shape = dims.product(node.inputs[0].shape[axis + 1 :]), node.output.shape
    return next((n for n in _long_axes(node.output) if dims.product(shape[n + 1 :]) == stride), None)


def _long_axes(value: Value) -> list[int]:
    return [axis for axis, dim in enumerate(value.shape) if dim != 1]
