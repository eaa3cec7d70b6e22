"""Checks a graph of any dialect: types, dominance, and the scope of values and symbols."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tenon.errors import ModelError, TenonError
from tenon.ir import dims
from tenon.ir.core import Block, Graph, Node, Op, Value, dims_in, result_types
from tenon.ir.dims import Dim, Expr
from tenon.ir.types import Type


class InvalidIRError(ModelError):
    def __init__(self, message: str, node: Node | None = None) -> None:
        super().__init__(message)
        self.node = node
        """The node at fault, if it is one."""


def verify(graph: Graph) -> None:
    """Raises an InvalidIRError that names the first fault."""
    body = graph.body
    if (len(graph.input_names), len(graph.output_names)) != (len(body.args), len(body.results)):
        raise InvalidIRError("invalid IR: the graph needs one name for each input and output")
    if any(len(set(names)) != len(names) for names in (graph.input_names, graph.output_names)):
        raise InvalidIRError("invalid IR: two inputs or two outputs have the same name")
    inputs = dict(zip(graph.input_names, body.args, strict=True))
    for name, default in graph.defaults.items():
        if name not in inputs or (default.dtype, default.ndim) != (inputs[name].dtype, inputs[name].rank):
            raise InvalidIRError(f"invalid IR: the default {name!r} fits no input")
    verifier = _Verifier()
    try:
        verifier.block(body, graph.input_symbols)
    except TenonError as error:
        raise InvalidIRError(f"invalid IR: {error}", verifier.inside[-1] if verifier.inside else None) from None


def checked_result_types(op: Op, inputs: Sequence[Value]) -> list[Type]:
    """`result_types` for an op and operands that no builder has vouched for."""
    try:
        types = result_types(op, inputs)
    except TypeError:
        raise ModelError(f"{op.name}: does not take these {len(inputs)} operand(s)") from None
    for result in types:
        op.expect(all(dims.bounds(d)[1] >= 0 for d in result.shape), "a dim of the result is negative", result)
    return types


class _Verifier:
    def __init__(self) -> None:
        self.defined: set[Value] = set()
        self.values: set[Value] = set()
        self.symbols: set[Expr] = set()
        self.inside: list[Node] = []

    def block(self, block: Block, symbols: Sequence[Expr]) -> None:
        bound = [symbol for symbol in symbols if symbol not in self.symbols]
        self.symbols.update(bound)
        self.define(block.args, None)
        for node in block.nodes:
            self.inside.append(node)
            self.node(node)
            self.inside.pop()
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
        inferred = checked_result_types(op, node.inputs)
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
