"""Puts channels last in convolutions and pooling, and keeps them there for as long as it can.

Each such op is wrapped in two transposes. The one after it sinks through the ops that follow until it
meets, and cancels, the one before the next.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from tenon.ir import nn
from tenon.ir.builder import emit
from tenon.ir.core import Graph, Node, Op, Value
from tenon.ir.rewrite import rewrite
from tenon.passes.manager import Changes, Options
from tenon.passes.simplify.movement_rules import merge_transposes

_T = TypeVar("_T")
_LONG_ROW = 16


def choose_layouts(graph: Graph, options: Options) -> Changes:
    # Only these transposes sink, so no two can push each other back and forth.
    feeding = _feeding_windows(graph)
    restoring = {v for v in feeding if v.producer and v.producer.op == nn.Transpose(_first(v.rank))}

    def restore(x: Value) -> Value:
        restoring.add(result := nn.transpose(x, _first(x.rank)))
        return result

    def channels_last(node: Node) -> Value | None:
        if not isinstance(node.op, nn.Windowed) or node.op.channels_last:
            return None
        x, *weights = node.inputs
        if isinstance(node.op, nn.Pool) and x not in restoring and node.output not in feeding and _has_long_rows(node):
            return None  # Alone, it takes less time than the two transposes would.
        return restore(emit(replace(node.op, channels_last=True), _move(x, x.rank), *weights))

    def sink_transpose(node: Node) -> Value | None:
        """op(transpose(x)) -> transpose(op(x))"""
        moved = [x for x in node.inputs if x in restoring]
        if not moved or len(node.outputs) != 1 or (op := _for_channels_last(node)) is None:
            return None
        if type(op) is nn.Reshape:
            return restore(emit(op, _move(moved[0], moved[0].rank)))
        rank = node.output.rank
        if any(x.rank != rank for x in moved):
            return None
        if isinstance(op, nn.Pointwise) and all(x.shape != node.output.shape for x in moved):
            return None  # something small, broadcast against a tensor in the other layout
        count = 1 if isinstance(op, nn.Gather | nn.Pad) else len(node.inputs)
        return restore(emit(op, *(_move(x, rank) for x in node.inputs[:count]), *node.inputs[count:]))

    return rewrite(graph, [channels_last, sink_transpose, merge_transposes])


def _feeding_windows(graph: Graph) -> set[Value]:
    """The values that reach a convolution or pooling through ops that work in either layout."""
    found: set[Value] = set()
    for node in reversed(list(graph.body.walk())):
        if isinstance(node.op, nn.Windowed):
            found.add(node.inputs[0])
        elif len(node.outputs) == 1 and node.output in found and _for_channels_last(node) is not None:
            found.update(node.inputs)
    return found


def _has_long_rows(node: Node) -> bool:
    """Whether its vectors can run along the last axis of space, with few of them at a border."""
    assert isinstance(node.op, nn.Pool)
    size, is_padded = node.output.shape[-1], (node.op.before[-1], node.op.after[-1]) != (0, 0)
    is_long = size >= _LONG_ROW if isinstance(size, int) else not is_padded
    return is_long and node.op.strides[-1] <= 2 and node.output.dtype.kind == "f"


def _first(rank: int) -> tuple[int, ...]:
    """The transpose from channels last to channels first."""
    return (0, rank - 1, *range(1, rank - 1))


def _last(items: Sequence[_T]) -> tuple[_T, ...]:
    return (items[0], *items[2:], items[1])


def _move(x: Value, rank: int) -> Value:
    return x if x.rank == 0 else nn.transpose(nn.with_rank(x, rank), _last(range(rank)))


def _for_channels_last(node: Node) -> Op | None:
    """The op that does to channels-last operands what this one does to channels-first ones."""
    if (rank := node.output.rank) < 3:
        return None
    new_axis = _last(range(rank)).index
    match node.op:
        case nn.Pointwise() as op:
            return op
        case nn.Retype(shape) | nn.Broadcast(shape):
            return type(node.op)(_last(shape))
        case nn.Reshape(shape) if node.inputs[0].rank >= 3 and node.inputs[0].shape[:2] == shape[:2]:
            return nn.Reshape(_last(shape))  # as between an image and a sequence of its pixels
        case nn.Slice(starts, sizes, steps):
            return nn.Slice(_last(starts), _last(sizes), _last(steps))
        case nn.Pad(before, after):
            return nn.Pad(_last(before), _last(after))
        case nn.Reduce(kind, axes):
            return nn.Reduce(kind, tuple(sorted(map(new_axis, axes))))
        case nn.Concat(axis) | nn.Softmax(axis):
            return type(node.op)(new_axis(axis))
        case nn.Gather(axis) if node.inputs[1].rank == 1:
            return nn.Gather(new_axis(axis))
    return None
