"""Reads the text form of a graph, which is MLIR's generic syntax.

    "tenon.graph"() <{version = 1, name = "model", inputs = ["x"], outputs = ["y"]}> ({
    ^bb0(%x: tensor<?x4xf32, "n">):
      %0 = "nn.reshape"(%x) {shape = ["2 * n", 2]} : (tensor<?x4xf32, "n">) -> tensor<?x2xf32, "2 * n"> loc("halve")
      "tenon.yield"(%0) : (tensor<?x2xf32, "2 * n">) -> ()
    }) : () -> ()

An op's attributes are its dataclass fields, with dims as strings and None as `unit`. A location lists the node's
sources. Text written by hand may leave out more than MLIR allows: each `: (...) -> ...`, since types are inferred,
and any of the graph's properties. Inputs are then named as their values are, and outputs `output0`, `output1`, ...
"""

from __future__ import annotations

import dataclasses
import functools
import re
import typing
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import tenon.ir.exec
import tenon.ir.weights.blocks
import tenon.ir.weights.winograd  # noqa: F401  (these register their ops, and those that they build on)
from tenon.errors import TenonError
from tenon.ir.core import OPS, Block, Graph, Node, Op, Value
from tenon.ir.nn.elementwise import KINDS, Elementwise
from tenon.ir.text import FORMAT_VERSION, GRAPH, YIELD
from tenon.ir.text.attribute_parser import Attribute, AttributeParser
from tenon.ir.types import Array, Type
from tenon.ir.verifier import InvalidIRError, checked_result_types, verify

MAX_NESTING = 64

_VALUE = re.compile(r"%([\w$.-]+)", re.ASCII)
_USE = re.compile(r"%([\w$.-]+)(?:#(\d{1,9}))?", re.ASCII)
_RESULTS = re.compile(r"%([\w$.-]+)(?::(\d{1,9}))?", re.ASCII)
_LABEL = re.compile(r"\^[\w$.-]+", re.ASCII)
_LINE_AND_COLUMN = re.compile(r":\d+:\d+", re.ASCII)
_PROPERTIES: dict[str, Any] = {
    "version": int,
    "name": str,
    "inputs": tuple[str, ...],
    "outputs": tuple[str, ...],
    "defaults": tuple[tuple[str, Array], ...],
    "forms": str,
}


def parse_graph(text: str) -> Graph:
    """Returns a verified graph, or raises a ModelError that gives a line and a column."""
    parser = _Parser(text)
    try:
        return parser.file()
    except RecursionError:
        raise parser.error("the text is nested too deeply") from None


class _Parser(AttributeParser):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.scope: ChainMap[str, Sequence[Value]] = ChainMap()
        self.starts: dict[Node, int] = {}
        self.arg_names: dict[Value, str] = {}

    def file(self) -> Graph:
        self.read_resources()
        in_module = self.take("module")  # as `mlir-opt` wraps what it prints
        if in_module:
            self.expect("{")
        start = self.position
        graph = self.graph()
        if in_module:
            self.expect("}")
            self.location()
        if self.position != self.end_of_ops:
            raise self.expected("the end of the graph")
        try:
            verify(graph)
        except InvalidIRError as error:
            raise self.error(str(error), start if error.node is None else self.starts[error.node]) from None
        return graph

    def graph(self) -> Graph:
        self.expect(f'"{GRAPH}"', "(", ")")
        start = self.position
        given = self.properties()
        # Before the body, where a newer format may have ops that are unknown here.
        version = self.typed("version", given["version"], int) if "version" in given else 1
        if not 1 <= version <= FORMAT_VERSION:
            raise self.error(f"the text has format version {version}, and this Tenon reads {FORMAT_VERSION}", start)
        header = self.all_typed(GRAPH, given, _PROPERTIES)
        self.expect("(")
        body = self.block()
        self.expect(")")
        if self.signature([]):
            raise self.error("a graph has no results of its own", start)
        self.location()
        inputs = header.get("inputs", [self.arg_names[arg] for arg in body.args])
        outputs = header.get("outputs", [f"output{position}" for position in range(len(body.results))])
        name, defaults = header.get("name", "model"), dict(header.get("defaults", ()))
        return Graph(body, list(inputs), list(outputs), name, defaults, header.get("forms", ""))

    def block(self) -> Block:
        if len(self.scope.maps) > MAX_NESTING:
            raise self.error(f"regions are nested more than {MAX_NESTING} deep, which is the limit")
        self.expect("{")
        self.scope = self.scope.new_child()
        block = Block()
        if self.match(_LABEL):
            block.args = self.items("(", self.argument, ")") if self.at("(") else []
            self.expect(":")
        while not self.take(f'"{YIELD}"'):
            if not self.at("%") and not self.at('"'):
                raise self.expected(f'an op or "{YIELD}"')
            block.nodes.append(self.node())
        start = self.position
        block.results = self.items("(", self.use, ")")
        if self.signature(block.results):
            raise self.error("a yield has no results of its own", start)
        self.location()
        self.expect("}")
        self.scope = self.scope.parents
        return block

    def argument(self) -> Value:
        name = self.require(_VALUE, "an argument such as %x")
        self.expect(":")
        value = Value(self.type())
        self.location()
        self.define(name, [value])
        self.arg_names[value] = name[1]
        return value

    def node(self) -> Node:
        start = self.position
        names = self.items("", lambda: self.require(_RESULTS, "a result such as %0"), "=") if self.at("%") else []
        name_start = self.position
        name = self.string()
        inputs = self.items("(", self.use, ")")
        attributes = self.properties()
        regions = self.items("(", self.block, ")") if self.at("(") else []
        if self.at("{") and not self.at("{-#"):
            attributes |= self.dictionary()
        op = self.op(name, attributes, name_start)
        types = self.signature(inputs)
        if types is None:
            try:
                types = checked_result_types(op, inputs)
            except TenonError as error:
                raise self.error(str(error), start) from None
        node = Node(op, inputs, types, regions, self.location())
        self.starts[node] = start
        counts = [int(result[2] or 1) for result in names]
        if sum(counts) != len(types):
            raise self.error(f"{name} has {len(types)} result(s), but {sum(counts)} are named", start)
        outputs = iter(node.outputs)
        for result, count in zip(names, counts, strict=True):
            self.define(result, [next(outputs) for _ in range(count)])
        return node

    def op(self, name: str, attributes: dict[str, Attribute], start: int) -> Op:
        dialect, _, kind = name.partition(".")
        if dialect == "nn" and kind in KINDS:
            self.all_typed(name, attributes, {})
            return Elementwise(kind)
        if name not in OPS:
            raise self.error(f"there is no op {name!r}", start)
        values = self.all_typed(name, attributes, _field_hints(name))
        for field in dataclasses.fields(OPS[name]):
            if field.name not in values and field.default is field.default_factory is dataclasses.MISSING:
                raise self.error(f"{name} needs the attribute {field.name!r}", start)
        return OPS[name](**values)

    def properties(self) -> dict[str, Attribute]:
        if not self.take("<"):
            return {}
        entries = self.dictionary()
        self.expect(">")
        return entries

    def all_typed(self, owner: str, attributes: dict[str, Attribute], hints: dict[str, Any]) -> dict[str, Any]:
        for key, attribute in attributes.items():
            if key not in hints:
                raise self.error(f"{owner} has no attribute {key!r}; it has {list(hints)}", attribute.position)
        return {key: self.typed(key, attribute, hints[key]) for key, attribute in attributes.items()}

    def signature(self, operands: Sequence[Value]) -> list[Type] | None:
        """The result types, if they are written."""
        if not self.take(":"):
            return None
        start = self.position
        actual = [value.type for value in operands]
        if self.items("(", self.type, ")") != actual:
            raise self.error(f"the operands' types are ({', '.join(map(str, actual))})", start)
        self.expect("->")
        return self.items("(", self.type, ")") if self.at("(") else [self.type()]

    def location(self) -> list[str]:
        if not self.take("loc"):
            return []
        self.expect("(")
        sources = self.sources()
        self.expect(")")
        return sources

    def sources(self) -> list[str]:
        if self.take("unknown"):
            return []
        if self.take("fused"):
            return [name for part in self.items("[", self.sources, "]") for name in part]
        name = self.string()
        return [] if self.match(_LINE_AND_COLUMN) else [name]  # a place in a file is no node of a model

    def define(self, name: re.Match[str], values: Sequence[Value]) -> None:
        if name[1] in self.scope:
            raise self.error(f"%{name[1]} is defined twice", name.start())
        self.scope[name[1]] = values

    def use(self) -> Value:
        name = self.require(_USE, "a value such as %0")
        values, position = self.scope.get(name[1], ()), int(name[2] or 0)
        if position >= len(values):
            raise self.error(f"{name[0]} is not defined here", name.start())
        return values[position]


@functools.cache
def _field_hints(name: str) -> dict[str, Any]:
    op_class = OPS[name]
    hints = typing.get_type_hints(op_class)
    return {field.name: hints[field.name] for field in dataclasses.fields(op_class)}
