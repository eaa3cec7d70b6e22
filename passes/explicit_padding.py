"""Takes the padding out of dense convolutions, whose inner loop has no room for a test of the border."""

from dataclasses import replace

from tenon.ir import nn
from tenon.ir.builder import emit
from tenon.ir.core import Graph, Node, Value
from tenon.ir.rewrite import rewrite
from tenon.passes.manager import Changes, Options


def make_padding_explicit(graph: Graph, options: Options) -> Changes:
    return rewrite(graph, [pad_first])


def pad_first(node: Node) -> Value | None:
    """conv(x, pads) -> conv(pad(x))"""
    match node:
        case Node(nn.Conv() as op, [x, w]) if not op.is_depthwise(w) and any(a != 0 for a in op.before + op.after):
            none = (0,) * len(op.before)
            return emit(replace(op, before=none, after=none), emit(op.padding, x, nn.constant(0, x.dtype)), w)
    return None
