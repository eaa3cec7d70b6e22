"""Gives dense convolutions an input that their inner loop can read straight through."""

from dataclasses import replace

from tenon.ir import nn
from tenon.ir.builder import emit
from tenon.ir.core import Graph, Node, Value
from tenon.ir.kernel import WinogradWeights
from tenon.ir.rewrite import rewrite
from tenon.passes.manager import Changes, Options
from tenon.passes.patterns import only_widens


def prepare_convolution_inputs(graph: Graph, options: Options) -> Changes:
    return rewrite(graph, [pad_first, subsample_first])


def pad_first(node: Node) -> Value | None:
    """conv(x, pads) -> conv(pad(x)), since the inner loop has no room for a test of the border"""
    match node:
        case Node(nn.Conv() as op, [x, w]) if not op.is_depthwise(w) and any(a != 0 for a in op.before + op.after):
            if w.producer is not None and isinstance(w.producer.op, WinogradWeights):
                return None  # its input transform pads as it reads
            none = (0,) * len(op.before)
            return emit(replace(op, before=none, after=none), emit(op.padding, x, nn.constant(0, x.dtype)), w)
    return None


def subsample_first(node: Node) -> Value | None:
    """conv(x, 1x1, strides) -> conv(x[::strides], 1x1), since spaced-out rows use only part of a cache's sets"""
    match node:
        case Node(nn.Conv() as op, [x, w]) if set(w.shape[2:]) == {1} and set(op.strides) != {1}:
            # A narrower input is copied row by row anyway, as it is widened.
            if any(amount != 0 for amount in op.before + op.after) or (x.producer and only_widens(x.producer)):
                return None
            batch, channels, _ = op.split(x.shape)
            sizes = op.join(batch, channels, op.split(node.output.shape)[2])
            kept = nn.strided_slice(x, [0] * x.rank, sizes, op.join(1, 1, op.strides))
            return emit(replace(op, strides=(1,) * len(op.strides)), kept, w)
    return None
