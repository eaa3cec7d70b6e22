"""Transforms the weights of the convolutions for which Winograd's algorithm is the faster one."""

from tenon.ir import nn
from tenon.ir.builder import emit
from tenon.ir.core import Graph, Node, Value
from tenon.ir.rewrite import rewrite
from tenon.ir.types import F32
from tenon.passes.manager import Changes, Options


def choose_winograd(graph: Graph, options: Options) -> Changes:
    def transformed_weights(node: Node) -> Value | None:
        match node:
            case Node(nn.Conv(groups=1, channels_last=True) as op, [x, w]) if set(op.strides) == {1}:
                array = nn.constant_of(w)
                if array is None or array.dtype != F32 or options.layouts is None or node.output.type.size == 0:
                    return None
                layout = options.layouts.choosing(node.choice).winograd(op, array.shape, node.output.shape)
                if layout is not None and (packed := layout.pack(array)) is not None:
                    return emit(op, x, emit(layout, nn.constant(packed)))
        return None

    return rewrite(graph, [transformed_weights])
