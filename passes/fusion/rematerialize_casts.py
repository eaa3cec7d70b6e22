"""Gives each reader of a widened tensor a copy of the widening, so that the tensor stays narrow in memory."""

from tenon.ir.builder import emit
from tenon.ir.core import Graph, Node, Value
from tenon.ir.rewrite import rewrite, use_count
from tenon.ir.weights.blocks import DequantizeBlocks
from tenon.passes.manager import Changes, Options
from tenon.passes.patterns import is_widening, only_widens, stored_constant, widened_again


def rematerialize_casts(graph: Graph, options: Options) -> Changes:
    nodes = list(graph.body.walk())
    rules = [own_copy] * any(map(is_widening, nodes)) + [own_weights] * any(map(_is_block_weights, nodes))
    return rewrite(graph, rules) if rules else Changes()


def own_weights(node: Node) -> Value | None:
    shared = [x for x in node.inputs if _is_block_weights(x.producer) and use_count(x) > 1]
    if not shared or node.regions or len(node.outputs) != 1:
        return None
    copies = {x: emit(x.producer.op, *x.producer.inputs) for x in shared if x.producer}
    return emit(node.op, *(copies.get(x, x) for x in node.inputs))


def _is_block_weights(node: Node | None) -> bool:
    return node is not None and isinstance(node.op, DequantizeBlocks)


def own_copy(node: Node) -> Value | None:
    if node.regions or len(node.outputs) != 1 or only_widens(node) or not any(map(_is_shared, node.inputs)):
        return None
    return emit(node.op, *(widened_again(x) if _is_shared(x) else x for x in node.inputs))


def _is_shared(value: Value) -> bool:
    if value.producer is None or not only_widens(value.producer) or stored_constant(value) is not None:
        return False
    return use_count(value) > 1 or (not is_widening(value.producer) and _is_shared(value.producer.inputs[0]))
