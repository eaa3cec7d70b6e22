"""Stores constant weights in the panels that their schedule reads, so that no run has to pack them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tenon.ir import dims, nn
from tenon.ir.builder import emit
from tenon.ir.core import Graph, Node, Value
from tenon.ir.dims import Dim
from tenon.ir.rewrite import rewrite
from tenon.ir.types import Array
from tenon.ir.weights.blocks import DequantizeBlocks
from tenon.ir.weights.packed import Unpack
from tenon.passes.manager import Changes, Options
from tenon.passes.patterns import stored_constant


def pack_weights(graph: Graph, options: Options) -> Changes:
    packed: dict[tuple[Value, Unpack], Array] = {}

    def packed_weights(node: Node) -> Value | None:
        if not isinstance(node.op, nn.MatMul | nn.Conv) or options.layouts is None:
            return None
        x, w = node.inputs
        array = stored_constant(w)
        if array is None or array.size == 0 or (layout := _layout(node, array, options)) is None:
            return None
        layout = layout if array.dtype == w.dtype else replace(layout, dtype=w.dtype)
        if (w, layout) not in packed:
            packed[w, layout] = layout.pack(array)
        return emit(node.op, x, emit(layout, nn.constant(packed[w, layout])))

    def tied_table(node: Node) -> Value | None:
        """A language model looks tokens up in the weights of its last product, so one copy serves both."""
        match node:
            case Node(nn.Gather(0), [Value(Node(nn.Constant(table))), positions]) if table.ndim == 2:
                for (w, layout), panels in packed.items():
                    if w.shape == table.shape[::-1] and panels.dtype == table.dtype:
                        rows = Unpack(table.shape, layout.width, 0, (1,))
                        if rows.pack(table).tobytes() == panels.tobytes():
                            return emit(node.op, emit(rows, nn.constant(panels)), positions)
        return None

    in_blocks = [node for node in graph.body.walk() if isinstance(node.op, DequantizeBlocks)]

    def tied_blocks(node: Node) -> Value | None:
        """The same for weights in blocks, whose product has a column for each row of the table."""
        match node:
            case Node(nn.Gather(0), [Value(Node(DequantizeBlocks()) as table), positions]):
                for other in in_blocks:
                    if (stored := _stored_if_transposed(other, table)) is not None:
                        columns = nn.gather(emit(other.op, *map(nn.constant, stored)), positions, 1)
                        return nn.transpose(columns, [*range(1, columns.rank), 0])
        return None

    return rewrite(graph, [packed_weights, tied_table, tied_blocks])


def _stored_if_transposed(weights: Node, table: Node) -> list[Array] | None:
    op, other = weights.op, table.op
    if not isinstance(op, DequantizeBlocks) or not isinstance(other, DequantizeBlocks):
        return None
    if (op.shape, op.block) != (other.shape[::-1], other.block[::-1]):
        return None
    ours, theirs = ([a for x in node.inputs if (a := nn.constant_of(x)) is not None] for node in (weights, table))
    if (len(ours), len(theirs)) != (len(weights.inputs), len(table.inputs)):
        return None
    # The codes come last, since they take longest.
    is_same = (
        len(ours) == len(theirs)
        and all(map(np.array_equal, ours[3:], theirs[3:]))
        and all(np.array_equal(op.by_block(a).T, other.by_block(b)) for a, b in zip(ours[1:3], theirs[1:3]))
        and np.array_equal(op.codes(ours[0]).T, other.codes(theirs[0]))
    )
    return ours if is_same else None


def _layout(node: Node, weights: Array, options: Options) -> Unpack | None:
    assert options.layouts is not None
    if isinstance(op := node.op, nn.Conv) and op.is_depthwise(node.inputs[1]):
        return Unpack(weights.shape, len(weights), 0, (*range(2, weights.ndim), 1)) if op.channels_last else None
    if (product := as_product(node, weights.shape)) is None:
        return None
    width = options.layouts.choosing(node.choice).panel_width(*product.sizes, weights.dtype)
    return Unpack(weights.shape, width, product.axis, product.order, product.groups)


class Product(NamedTuple):
    """A dense convolution or a matrix product, as `Unpack` sees its weights."""

    sizes: tuple[Dim, int, int]
    """Rows, columns and depth."""
    axis: int
    order: tuple[int, ...]
    groups: int


def as_product(node: Node, shape: tuple[int, ...]) -> Product | None:
    result, rank = node.output, len(shape)
    if isinstance(op := node.op, nn.Conv):
        batch, _, space = op.split(result.shape)
        sizes = batch * dims.product(space), shape[0] // op.groups, math.prod(shape[1:])
        return Product(sizes, 0, (*range(2, rank), 1), op.groups)
    if any(dim != 1 for dim in shape[:-2]):
        return None
    return Product((dims.product(result.shape[:-1]), shape[-1], shape[-2]), rank - 1, tuple(range(rank - 1)), 1)
