"""Chooses Winograd's algorithm for the convolutions where it is faster, and as right."""

from typing import TypeGuard

from tenon.ir import nn
from tenon.ir.builder import emit
from tenon.ir.core import Graph, Node, Op, Value
from tenon.ir.rewrite import rewrite
from tenon.ir.types import F32, Array, is_float
from tenon.passes.fusion.groups import find_users
from tenon.passes.manager import Changes, Options
from tenon.passes.patterns import is_hand_made, stored_constant

_LEAST_DENSITY = 7 / 8


def suits_winograd(op: Op) -> TypeGuard[nn.Conv]:
    return isinstance(op, nn.Conv) and op.groups == 1 and op.channels_last and set(op.strides) == {1}


def choose_winograd(graph: Graph, options: Options) -> Changes:
    thresholded = _thresholded(graph) if any(suits_winograd(node.op) for node in graph.body.walk()) else set()

    def transformed_weights(node: Node) -> Value | None:
        match node:
            case Node(op, [x, w]) if suits_winograd(op) and node.output not in thresholded:
                array = stored_constant(w)
                # Weights that were made bytes to save memory stay so.
                if array is None or w.dtype != F32 or not is_float(array.dtype):
                    return None
                if options.layouts is None or node.output.type.size == 0:
                    return None
                layout = options.layouts.choosing(node.choice).winograd(op, array.shape, node.output.shape)
                if layout is None or is_hand_made(array) or _is_masked(array):
                    return None
                if (stored := layout.pack(array)) is not None:
                    direct, largest = map(nn.constant, stored)
                    return emit(op, x, emit(layout, emit(layout.transform, direct), direct, largest))
        return None

    return rewrite(graph, [transformed_weights])


def _is_masked(weights: Array) -> bool:
    """Whether zeros hide part of the window, or of the channels, from an output. The transforms would mix that in."""
    used = (weights != 0).reshape(*weights.shape[:2], -1)
    live = used[used.any((1, 2))][:, used.any((0, 2))]
    return bool(live.mean() < _LEAST_DENSITY or not live.any((0, 1)).all())


def _thresholded(graph: Graph) -> set[Value]:
    """The values that go straight, or by way of a bias, a scale or a ReLU, to an op with a step in it."""
    users, found = find_users(graph.body), set[Value]()
    for block in list(graph.body.blocks())[1:]:
        users |= {value: readers for value, readers in find_users(block).items() if value not in users}
    for node in reversed(list(graph.body.walk())):
        match node.op:
            case nn.Elementwise("lt" | "le" | "eq"):
                is_step = not all(_is_slope(user, node) for user in users[node.output])
            case nn.Elementwise("floor" | "ceil" | "round" | "rem") | nn.ArgSort():
                is_step = True
            case nn.Cast(dtype):
                is_step = not is_float(dtype) or node.output in found
            case nn.Elementwise("add" | "sub" | "mul" | "div" | "neg" | "abs" | "max" | "min"):
                is_step = node.output in found and sum(nn.constant_of(x) is None for x in node.inputs) == 1
            case nn.Reshape() | nn.Transpose() | nn.Slice() | nn.Broadcast() | nn.Concat():
                is_step = node.output in found
            case _:
                is_step = False
        found.update(node.inputs if is_step else ())
    return found


def _is_slope(user: Node | None, comparison: Node) -> bool:
    """Whether the comparison only chooses between a value and a function of it, as in PReLU and ELU."""
    match user:
        case Node(nn.Elementwise("select"), [_, a, b]):
            return any(x in comparison.inputs for x in (a, b)) and all(nn.constant_of(x) is None for x in (a, b))
    return False
