"""Computes nodes whose operands are all constants."""

from tenon.errors import InputError
from tenon.ir import nn
from tenon.ir.core import Graph, Node, Value, dims_in
from tenon.ir.interpreter import Interpreter
from tenon.ir.rewrite import rewrite, use_count
from tenon.ir.types import Array
from tenon.ir.weights.packed import KernelWeights
from tenon.passes.manager import Changes, Options

FREE_BYTES = 1 << 20
MAX_GROWTH = 4
"""A result larger than FREE_BYTES is folded only if it is at most this many times the size of its operands."""
SPARE_BYTES = 64 << 20
"""One run of the pass adds at most this, and the size of the graph's constants, to what the graph stores."""
_SMALL_BYTES = 256


def fold_constants(graph: Graph, options: Options) -> Changes:
    room = SPARE_BYTES + sum(node.op.value.nbytes for node in graph.body.walk() if isinstance(node.op, nn.Constant))

    def folded(node: Node) -> Value | None:
        nonlocal room
        if (operands := _foldable_operands(node)) is None or not isinstance(size := node.output.type.nbytes, int):
            return None
        if size > max(FREE_BYTES, MAX_GROWTH * sum(array.nbytes for array in operands)):
            return None
        freed = sum(array.nbytes for value, array in zip(node.inputs, operands, strict=True) if use_count(value) == 1)
        if size - freed > max(room, _SMALL_BYTES):
            return None
        try:
            (result,) = Interpreter().evaluate(node, operands)
        except InputError:
            return None  # the run reports it, if it gets there
        room -= size - freed
        return nn.constant(result)

    return rewrite(graph, [folded, drop_proved_guard])


def _foldable_operands(node: Node) -> list[Array] | None:
    op = node.op
    if isinstance(op, nn.Constant | KernelWeights) or not op.pure or node.regions or any(dims_in(op)):
        return None
    arrays = [array for value in node.inputs if (array := nn.constant_of(value)) is not None]
    return arrays if len(arrays) == len(node.inputs) else None


def drop_proved_guard(node: Node) -> list[Value] | None:
    match node:
        case Node(nn.Guard() as guard) if guard.is_proved:
            return []
        case Node(nn.Check(), [condition]) if (array := nn.constant_of(condition)) is not None and array.all():
            return []
    return None
