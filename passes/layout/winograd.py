"""Chooses Winograd's algorithm for the convolutions where it is faster, and as right."""

from dataclasses import replace
from typing import TypeGuard

from tenon.ir import nn
from tenon.ir.builder import emit
from tenon.ir.core import Graph, Node, Op, Value
from tenon.ir.rewrite import rewrite
from tenon.ir.types import F32, is_float
from tenon.passes.layout.mixing import find_thresholded, is_masked
from tenon.passes.manager import Changes, Options
from tenon.passes.patterns import is_hand_made, stored_constant

_LONGEST_STRIDE = 2


def suits_winograd(op: Op, longest_stride: int = 1) -> TypeGuard[nn.Conv]:
    if not isinstance(op, nn.Conv) or op.groups != 1 or not op.channels_last:
        return False
    return all(s == 1 or (s <= longest_stride and d == 1) for s, d in zip(op.strides, op.dilations, strict=True))


def choose_winograd(graph: Graph, options: Options) -> Changes:
    has_any = any(suits_winograd(node.op, _LONGEST_STRIDE) for node in graph.body.walk())
    thresholded = find_thresholded(graph) if has_any else set()

    def transformed_weights(node: Node) -> Value | None:
        match node:
            case Node(op, [x, w]) if suits_winograd(op, _LONGEST_STRIDE) and node.output not in thresholded:
                array = stored_constant(w)
                # Weights that were made bytes to save memory stay so.
                if array is None or w.dtype != F32 or not is_float(array.dtype):
                    return None
                if options.layouts is None or node.output.type.size == 0:
                    return None
                layout = options.layouts.choosing(node.choice).winograd(op, array.shape, node.output.shape)
                if layout is None or is_hand_made(array) or is_masked(array):
                    return None
                layout = replace(layout, strides=op.strides)
                if (stored := layout.pack(array)) is not None:
                    direct, largest = map(nn.constant, stored)
                    return emit(op, x, emit(layout, emit(layout.transform, direct), direct, largest))
        return None

    return rewrite(graph, [transformed_weights])
