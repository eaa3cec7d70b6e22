"""Packs the weights of the products for which Strassen's algorithm is faster, and as right.

It adds one column to another before it multiplies. So that a small column is not lost in the rounding of a large one,
each is scaled by a power of two, which is exact, and the epilogue undoes that.
"""

import numpy as np

from tenon.ir import nn
from tenon.ir.builder import emit
from tenon.ir.core import Graph, Node, Value
from tenon.ir.rewrite import rewrite, use_count
from tenon.ir.types import F32, Array
from tenon.ir.weights.packed import StrassenWeights
from tenon.passes.layout.mixing import find_thresholded, is_masked
from tenon.passes.layout.weight_packing import as_product
from tenon.passes.manager import Changes, Options
from tenon.passes.patterns import is_hand_made

_SMALLEST, _LARGEST = 2.0**-100, 2.0**20


def choose_strassen(graph: Graph, options: Options) -> Changes:
    if (layouts := options.layouts) is None or "layout_optimizer" not in options.enabled:
        return Changes()
    thresholded = find_thresholded(graph)
    # The weights of a language model's last product are stored once, with its table of tokens.
    tables = {node.inputs[0].shape[::-1] for node in graph.body.walk() if node.op == nn.Gather(0)}

    def strassen_weights(node: Node) -> Value | None:
        match node:
            case Node(op, [x, Value(Node(nn.Constant(array))) as w]) if _is_matrix_product(node) and w.dtype == F32:
                product = as_product(node, array.shape)
            case _:
                return None
        if product is None or array.size == 0 or node.output in thresholded or w.shape in tables or use_count(w) > 1:
            return None
        if (width := layouts.choosing(node.choice).strassen_width(*product.sizes)) is None:
            return None
        columns = np.moveaxis(array, product.axis, 0).reshape(product.sizes[1], -1)
        if (scales := _scales(columns)) is None or is_hand_made(array) or is_masked(columns):
            return None
        array = array / scales.reshape([-1 if axis == product.axis else 1 for axis in range(w.rank)])
        layout, sizes = StrassenWeights(array.shape, width, product.axis, product.order), 1 / scales @ abs(columns)
        result = emit(op, x, emit(layout, nn.constant(layout.pack(array)), nn.constant(sizes / len(scales))))
        assert result.producer is not None
        result.producer.choice = node.choice
        return result * nn.constant(scales)

    return rewrite(graph, [strassen_weights])


def _is_matrix_product(node: Node) -> bool:
    if isinstance(op := node.op, nn.Conv):
        return op.groups == 1 and op.channels_last and set(node.inputs[1].shape[2:]) == {1}
    return op == nn.MatMul()


def _scales(columns: Array) -> Array | None:
    """Powers of two that bring each up to the largest. None if one is zero, huge or not finite."""
    with np.errstate(over="ignore"):
        sizes = abs(columns).mean(1)
    if not ((sizes > _SMALLEST) & (sizes < _LARGEST)).all():
        return None
    return np.exp2(-np.floor(np.log2(sizes.max() / sizes))).astype(F32)
