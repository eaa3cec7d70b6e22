"""Transforms the weights of the convolutions for which Winograd's algorithm is the faster one."""

from typing import TypeGuard

import numpy as np

from tenon.ir import nn
from tenon.ir.builder import emit
from tenon.ir.core import Graph, Node, Op, Value
from tenon.ir.rewrite import rewrite
from tenon.ir.types import F32, is_float
from tenon.passes.manager import Changes, Options
from tenon.passes.patterns import stored_constant


def suits_winograd(op: Op) -> TypeGuard[nn.Conv]:
    return isinstance(op, nn.Conv) and op.groups == 1 and op.channels_last and set(op.strides) == {1}


def choose_winograd(graph: Graph, options: Options) -> Changes:
    def transformed_weights(node: Node) -> Value | None:
        match node:
            case Node(op, [x, w]) if suits_winograd(op):
                array = stored_constant(w)
                # Weights that were made bytes to save memory stay so.
                if array is None or w.dtype != F32 or not is_float(array.dtype):
                    return None
                if options.layouts is None or node.output.type.size == 0:
                    return None
                layout = options.layouts.choosing(node.choice).winograd(op, array.shape, node.output.shape)
                if layout is not None and (packed := layout.pack(np.asarray(array, F32))) is not None:
                    return emit(op, x, emit(layout, nn.constant(packed)))
        return None

    return rewrite(graph, [transformed_weights])
