"""Ops, nodes, values, blocks and graphs: what all dialects share."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from tenon.errors import InputError, ModelError
from tenon.ir import dims
from tenon.ir.choices import Choice
from tenon.ir.dims import Dim, Expr, Shape
from tenon.ir.operators import Operators
from tenon.ir.types import Array, DType, Type

_T = TypeVar("_T")

OPS: dict[str, type[Op]] = {}
"""Each op class by its name in the text form."""


@dataclass(frozen=True)
class Op:
    """What a node does. An op is a frozen dataclass of its attributes.

    An attribute is None, a bool, int, float, str, dim, dtype, type or array, or a tuple of those.
    """

    name: ClassVar[str]
    pure: ClassVar[bool] = True
    """A pure op may be merged with its equal, folded, or dropped when unused."""
    isolated: ClassVar[bool] = False
    """Whether its regions are kept from using values defined outside them."""
    region_count: ClassVar[int] = 0

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            OPS[cls.name] = cls

    @property
    def label(self) -> str:
        """What messages call the op."""
        return self.name.partition(".")[2]

    def infer(self, *inputs: Any) -> Type | Sequence[Type]:
        """The result types for these operand types. Raises ModelError if the operands do not fit."""
        raise NotImplementedError(self.name)

    def evaluate(self, *inputs: Any) -> Array | Sequence[Array]:
        """The op's meaning in NumPy. Every dim in its attributes has been given its value."""
        raise NotImplementedError(self.name)

    def verify(self, node: Node) -> None:
        """Checks what `infer` cannot see, such as regions."""

    @property
    def binds(self) -> tuple[Expr, ...]:
        """The symbols that get their value here, for the nodes after this one."""
        return ()

    @property
    def region_binds(self) -> tuple[Expr, ...]:
        """The symbols that get their value on entry to the op's regions."""
        return ()

    def expect(self, condition: object, problem: str, *operands: Type) -> None:
        if not condition:
            got = f" (got {' and '.join(map(str, operands))})" if operands else ""
            raise ModelError(f"{self.label}: {problem}{got}")


class Value(Operators):
    """A result of a node, or an argument of a block if `producer` is None."""

    __slots__ = ("producer", "type")
    __match_args__ = ("producer",)

    def __init__(self, type: Type, producer: Node | None = None) -> None:
        self.type = type
        self.producer = producer

    def __repr__(self) -> str:
        return f"<{self.producer.op.name if self.producer else 'argument'}: {self.type}>"

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)


class Node:
    """One use of an op. `sources` names the nodes of the user's model that it came from."""

    __slots__ = ("choice", "inputs", "op", "outputs", "regions", "sources")
    __match_args__ = ("op", "inputs")

    def __init__(
        self,
        op: Op,
        inputs: Sequence[Value],
        types: Sequence[Type],
        regions: Sequence[Block] = (),
        sources: Sequence[str] = (),
    ) -> None:
        self.op = op
        self.inputs = list(inputs)
        self.outputs = [Value(t, self) for t in types]
        self.regions = list(regions)
        self.sources = tuple(sources)
        self.choice: Choice | None = None

    def __repr__(self) -> str:
        return f"<{self.op} from {list(self.sources)}>"

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def has_effects(self) -> bool:
        return not self.op.pure or any(node.has_effects for region in self.regions for node in region.nodes)

    def operands(self) -> Iterator[Value]:
        """Every use of a value by this node or inside its regions."""
        yield from self.inputs
        if not self.op.isolated:
            for region in self.regions:
                for node in region.nodes:
                    yield from node.operands()
                yield from region.results

    def symbols(self) -> tuple[Expr, ...]:
        """Every symbol in the node's attributes, types and regions."""
        found = [*dims_in(self.op), *(d for value in (*self.inputs, *self.outputs) for d in value.shape)]
        for region in self.regions:
            found += [d for value in (*region.args, *region.results) for d in value.shape]
            found += [s for node in region.nodes for s in node.symbols()]
        return dims.symbols(*found)


@dataclass(eq=False)
class Block:
    """Nodes in the order that they run. A region is one block."""

    args: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Node]:
        """Each node, followed by those in its regions."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    def blocks(self) -> Iterator[Block]:
        """This block and all that are nested in it."""
        yield self
        for node in self.nodes:
            for region in node.regions:
                yield from region.blocks()

    def copy(self, values: dict[Value, Value] | None = None) -> Block:
        """A copy that shares ops and weights. `values` maps captured values, and gains all that are copied."""
        values = {} if values is None else values
        block = Block([Value(arg.type) for arg in self.args])
        values.update(zip(self.args, block.args, strict=True))
        block.nodes = [copy_node(node, values) for node in self.nodes]
        block.results = [values.get(v, v) for v in self.results]
        return block

    def substitute(self, symbols: Mapping[Expr, Dim]) -> None:
        """Replaces symbols in every attribute and type, in place."""
        changed = functools.cache(lambda old: substitute(old, symbols))  # Many values have one type.
        for block in self.blocks() if symbols else ():
            for node in block.nodes:
                node.op = substitute(node.op, symbols)
            for value in (*block.args, *(v for node in block.nodes for v in node.outputs)):
                value.type = changed(value.type)


@dataclass(eq=False)
class Graph:
    """A model, at any level. Each symbol in its inputs stands alone as some input's dim, which binds it."""

    body: Block = field(default_factory=Block)
    input_names: list[str] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)
    name: str = "model"
    defaults: dict[str, Array] = field(default_factory=dict)
    """Values for the inputs that a run may leave out."""
    forms: str = ""
    """Which inputs and outputs hold strings, sequences, maps or optionals. It is JSON, for the module's manifest."""

    @property
    def input_symbols(self) -> tuple[Expr, ...]:
        return dims.symbols(*(d for arg in self.body.args for d in arg.shape if dims.is_symbol(d)))

    def copy(self) -> Graph:
        return self.with_body(self.body.copy())

    def with_body(self, body: Block) -> Graph:
        return Graph(body, [*self.input_names], [*self.output_names], self.name, dict(self.defaults), self.forms)

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Its one output, or a dict of several. On traced values, the graph joins the trace; on arrays it is run."""
        from tenon.ir.interpreter import interpret
        from tenon.ir.mapped_files import reading_weights

        given = {**self.defaults, **dict(zip(self.input_names, inputs)), **named}
        is_repeated = not named.keys().isdisjoint(self.input_names[: len(inputs)])
        if set(given) != set(self.input_names) or len(inputs) > len(self.input_names) or is_repeated:
            raise InputError(f"the graph takes {self.input_names}, but got {len(inputs)} by position and {list(named)}")
        traced = next((x for x in given.values() if hasattr(x, "__tenon_call__")), None)
        with reading_weights(self):
            outputs = interpret(self, given) if traced is None else traced.__tenon_call__(self, given)
        return outputs if len(outputs) != 1 else outputs[self.output_names[0]]

    def __str__(self) -> str:
        from tenon.ir.text.printer import print_graph

        return print_graph(self)


def copy_node(node: Node, values: dict[Value, Value]) -> Node:
    """A copy that reads its operands through `values`, and adds its results to them."""
    inputs = [values.get(v, v) for v in node.inputs]
    regions = [region.copy(values) for region in node.regions]
    copy = Node(node.op, inputs, [v.type for v in node.outputs], regions, node.sources)
    copy.choice = node.choice
    values.update(zip(node.outputs, copy.outputs, strict=True))
    return copy


def attributes(thing: Op | Type) -> dict[str, Any]:
    kind: type = type(thing)
    return {name: getattr(thing, name) for name in _field_names(kind)}


@functools.cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(f.name for f in dataclasses.fields(kind))


def dims_in(thing: object) -> Iterator[Expr]:
    """The symbolic dims in an op, a type or an attribute."""
    if isinstance(thing, Expr):
        yield thing
    elif isinstance(thing, tuple | Op | Type):
        for part in thing if isinstance(thing, tuple) else attributes(thing).values():
            yield from dims_in(part)


def map_dims(thing: _T, change: Callable[[Expr], Dim]) -> _T:
    """An op, a type or an attribute with each symbolic dim changed."""
    result: Any = thing
    if isinstance(thing, Expr):
        result = change(thing)
    elif isinstance(thing, tuple):
        result = tuple(map_dims(part, change) for part in thing)
    elif isinstance(thing, Op | Type) and any(True for _ in dims_in(thing)):
        result = type(thing)(**{key: map_dims(part, change) for key, part in attributes(thing).items()})
    return result


def substitute(thing: _T, symbols: Mapping[Expr, Dim]) -> _T:
    return map_dims(thing, lambda dim: dims.substitute(dim, symbols)) if symbols else thing


def result_types(op: Op, inputs: Sequence[Value]) -> list[Type]:
    types = op.infer(*(value.type for value in inputs))
    return [types] if isinstance(types, Type) else list(types)
