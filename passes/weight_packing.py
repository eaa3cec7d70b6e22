"""Stores constant weights in the panels that their schedule reads, so that no run has to pack them."""

from tenon.ir import dims, nn
from tenon.ir.builder import emit
from tenon.ir.core import Graph, Node, Value
from tenon.ir.kernel import Unpack
from tenon.ir.rewrite import rewrite
from tenon.ir.types import Array
from tenon.passes.manager import Changes, Options


def pack_weights(graph: Graph, options: Options) -> Changes:
    packed: dict[tuple[Value, Unpack], Array] = {}

    def packed_weights(node: Node) -> Value | None:
        if not isinstance(node.op, nn.MatMul | nn.Conv) or options.layouts is None:
            return None
        x, w = node.inputs
        array = nn.constant_of(w)
        if array is None or array.size == 0 or (layout := _layout(node, array.shape, options)) is None:
            return None
        if (w, layout) not in packed:
            packed[w, layout] = layout.pack(array)
        return emit(node.op, x, emit(layout, nn.constant(packed[w, layout])))

    return rewrite(graph, [packed_weights])


def _layout(node: Node, shape: tuple[int, ...], options: Options) -> Unpack | None:
    assert options.layouts is not None
    result, rank, layouts = node.output, len(shape), options.layouts.choosing(node.choice)
    if isinstance(op := node.op, nn.Conv):
        order = (*range(2, rank), 1)
        if op.is_depthwise(node.inputs[1]):
            return Unpack(shape, shape[0], 0, order) if op.channels_last else None
        batch, _, space = op.split(result.shape)
        problem = batch * dims.product(space), shape[0] // op.groups, dims.product(shape[1:])
        return Unpack(shape, layouts.panel_width(*problem, result.dtype), 0, order, op.groups)
    if any(dim != 1 for dim in shape[:-2]):
        return None
    width = layouts.panel_width(dims.product(result.shape[:-1]), shape[-1], shape[-2], result.dtype)
    return Unpack(shape, width, rank - 1, tuple(range(rank - 1)))
