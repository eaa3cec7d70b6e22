"""Computes nodes whose operands are all constants."""

from tenon.errors import InputError
from tenon.ir import nn
from tenon.ir.core import Graph, Node, Value, dims_in
from tenon.ir.interpreter import Interpreter
from tenon.ir.kernel import PackedWeights
from tenon.ir.rewrite import rewrite
from tenon.passes.manager import Changes, Options

FREE_BYTES = 1 << 20
MAX_GROWTH = 4
"""A result larger than FREE_BYTES is folded only if it is at most this many times the size of its operands."""


def fold_constants(graph: Graph, options: Options) -> Changes:
    return rewrite(graph, [folded, drop_proved_guard])


def folded(node: Node) -> Value | None:
    op = node.op
    if isinstance(op, nn.Constant | PackedWeights) or not op.pure or node.regions or any(dims_in(op)):
        return None
    arrays = [array for value in node.inputs if (array := nn.constant_of(value)) is not None]
    if len(arrays) != len(node.inputs) or not isinstance(size := node.output.type.nbytes, int):
        return None
    if size > max(FREE_BYTES, MAX_GROWTH * sum(array.nbytes for array in arrays)):
        return None
    try:
        (result,) = Interpreter().evaluate(node, arrays)
    except InputError:
        return None  # the run reports it, if it gets there
    return nn.constant(result)


def drop_proved_guard(node: Node) -> list[Value] | None:
    match node:
        case Node(nn.Guard() as guard) if guard.is_proved:
            return []
        case Node(nn.Check(), [condition]) if (array := nn.constant_of(condition)) is not None and array.all():
            return []
    return None
