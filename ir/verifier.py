"""Checks a graph of any dialect: types, dominance, and the scope of values and symbols."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tenon.errors import ModelError
from tenon.ir import dims
from tenon.ir.core import Block, Graph, Node, Value, dims_in, result_types
from tenon.ir.dims import Dim, Expr


def verify(graph: Graph) -> None:
    """Raises a ModelError that names the first fault."""
    body = graph.body
    if (len(graph.input_names), len(graph.output_names)) != (len(body.args), len(body.results)):
        raise ModelError("invalid IR: the graph needs one name for each input and output")
    if not set(graph.defaults) <= set(graph.input_names):
        raise ModelError("invalid IR: a default belongs to no input")
    try:
        _Verifier().block(body, graph.input_symbols)
    except ModelError as error:
        raise ModelError(f"invalid IR: {error}") from None


class _Verifier:
    def __init__(self) -> None:
        self.defined: set[Value] = set()
        self.values: set[Value] = set()
        self.symbols: set[Expr] = set()

    def block(self, block: Block, symbols: Sequence[Expr]) -> None:
        bound = [symbol for symbol in symbols if symbol not in self.symbols]
        self.symbols.update(bound)
        self.define(block.args, None)
        for node in block.nodes:
            self.node(node)
            bound += node.op.binds
        self.use(block.results, "a region's result")
        self.values.difference_update(block.args, (v for node in block.nodes for v in node.outputs))
        self.symbols.difference_update(bound)

    def node(self, node: Node) -> None:
        op = node.op
        self.use(node.inputs, f"an operand of {op.name}")
        op.expect(len(node.regions) == op.region_count, f"needs {op.region_count} region(s)")
        op.expect(all(map(dims.is_symbol, op.binds)), "binds only plain symbols")
        op.expect(not self.symbols.intersection(op.binds), "binds a symbol that already has a value")
        try:
            inferred = result_types(op, node.inputs)
        except TypeError:
            raise ModelError(f"{op.name}: does not take these {len(node.inputs)} operand(s)") from None
        declared = [v.type for v in node.outputs]
        op.expect(inferred == declared, f"should give {', '.join(map(str, inferred)) or 'nothing'}", *declared)
        op.verify(node)

        outer = self.values
        for region in node.regions:
            self.values = set() if op.isolated else outer
            self.block(region, op.region_binds)
        self.values = outer
        self.symbols.update(op.binds)
        self.in_scope((d for d in dims_in(op) if d not in op.region_binds), op.name)
        self.define(node.outputs, node)

    def define(self, values: Sequence[Value], producer: Node | None) -> None:
        for value in values:
            if value in self.defined or value.producer is not producer:
                raise ModelError(f"{value} is defined twice")
            self.in_scope(value.shape, f"the type {value.type}")
            self.defined.add(value)
            self.values.add(value)

    def use(self, values: Sequence[Value], user: str) -> None:
        for value in values:
            if value not in self.values:
                problem = "outside its region" if value in self.defined else "before its definition"
                raise ModelError(f"{user} uses {value} {problem}")

    def in_scope(self, used: Iterable[Dim], user: str) -> None:
        for symbol in dims.symbols(*used):
            if symbol not in self.symbols:
                raise ModelError(f"{user} uses the symbol {symbol}, which has no value there")
