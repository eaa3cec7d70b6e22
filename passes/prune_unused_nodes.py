"""Removes nodes that no result, effect or symbol depends on."""

from tenon.ir.core import Block, Graph, Value
from tenon.ir.dims import Expr
from tenon.passes.manager import Changes, Options


def prune_unused_nodes(graph: Graph, options: Options) -> Changes:
    return Changes(removed=_prune(graph.body, set(), set()))


def _prune(block: Block, live: set[Value], symbols: set[Expr]) -> int:
    live.update(block.results)
    kept, removed = [], 0
    for node in reversed(block.nodes):
        if not (node.has_effects or live.intersection(node.outputs) or symbols.intersection(node.op.binds)):
            removed += 1
            continue
        kept.append(node)
        live.update(node.inputs)
        for region in () if node.op.isolated else node.regions:
            removed += _prune(region, live, symbols)
        symbols.update(node.symbols())
    block.nodes = kept[::-1]
    return removed
