"""Builds an `nn` graph from an ONNX model, node by node. Only the inputs' shape annotations are trusted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx

import tenon.frontend.ops  # noqa: F401  (fills the registry)
from tenon.errors import ModelError, TenonError, UnsupportedError
from tenon.frontend.inputs import Constants, Shapes, check_option, declare_input, dim_names
from tenon.frontend.loader import LoadedModel, ModelSource, load_model
from tenon.frontend.node import NeedsConstantsError, OnnxNode
from tenon.frontend.registry import CONVERTERS, canonical_domain, why_unsupported
from tenon.frontend.scope import Imported, Scope
from tenon.frontend.tensors import to_array
from tenon.frontend.topology import all_nodes, as_text, in_dependency_order, node_name
from tenon.ir import nn
from tenon.ir.builder import GraphBuilder, source
from tenon.ir.core import Graph, Value
from tenon.ir.types import Array

_FIRST_IR_WITH_DEFAULTS = 4
_NODES_LISTED = 3


def import_onnx(model: ModelSource, shapes: Shapes | None = None, constants: Constants | None = None) -> Graph:
    """`shapes` fixes (with an int) or names (with a str) inputs' dims. `constants` replaces inputs by values."""
    importer = Importer(load_model(model))
    return importer.model_graph({} if shapes is None else shapes, {} if constants is None else constants)


class Importer:
    def __init__(self, model: LoadedModel) -> None:
        self.model = model

    def model_graph(self, shapes: Shapes, constants: Constants) -> Graph:
        proto = self.model.proto
        opsets = {canonical_domain(entry.domain): entry.version for entry in proto.opset_import}
        input_names = [info.name for info in proto.graph.input]
        check_option("shapes", shapes, input_names)
        check_option("constants", constants, input_names)
        _refuse_unsupported(proto.graph.node, opsets)

        arrays = self._initializers(proto.graph)
        defaults = {name: arrays[name] for name in input_names if name in arrays}
        fixed = dict(constants)
        frozen = set(defaults) if proto.ir_version < _FIRST_IR_WITH_DEFAULTS else set()
        while True:
            try:
                return self._build(Scope(opsets), arrays, frozen - set(fixed), shapes, fixed)
            except NeedsConstantsError as error:
                # An input that decides a rank or an axis cannot vary, so its default becomes its value.
                needed = set(error.inputs).intersection(defaults) - frozen
                if not needed:
                    raise
                frozen |= needed

    def subgraph(self, graph: onnx.GraphProto, outer: Scope, args: Sequence[Imported]) -> list[Imported]:
        """Builds a graph attribute in the current block, and returns its outputs."""
        arrays = self._initializers(graph)
        if len(args) > len(graph.input) or any(info.name not in arrays for info in graph.input[len(args) :]):
            raise ModelError(f"its subgraph takes {len(graph.input)} inputs, but is given {len(args)}")
        scope = outer.child()
        for info, arg in zip(graph.input, args, strict=False):
            scope.define(info.name, arg)
        _define_constants(scope, arrays)
        self.nodes(graph.node, scope)
        return [scope.lookup(info.name) for info in graph.output]

    def nodes(self, nodes: Sequence[onnx.NodeProto], scope: Scope) -> None:
        """Builds the nodes in the current block, and defines their outputs in the scope."""
        for proto in in_dependency_order(nodes):
            name = node_name(proto)
            with _speaking_of(f"node {name!r} ({proto.op_type})"), source(name):
                self._node(proto, scope)

    def _node(self, proto: onnx.NodeProto, scope: Scope) -> None:
        node = OnnxNode(proto, scope, self)
        returned = CONVERTERS[node.domain, proto.op_type](node)
        results = returned if isinstance(returned, Sequence) else [returned]
        for position, name in enumerate(proto.output):
            result = results[position] if position < len(results) else None
            if name and result is None:
                raise ModelError(f"it has no output {position} to give the name {name!r}")
            if name and result is not None:
                scope.define(name, result)

    def _build(
        self, scope: Scope, arrays: dict[str, Array], frozen: set[str], shapes: Shapes, constants: Constants
    ) -> Graph:
        graph = self.model.proto.graph
        taken_names = dim_names(graph)
        with GraphBuilder(as_text(self.model.name)) as builder:
            for info in graph.input:
                if info.name not in frozen:
                    with _speaking_of(f"input {info.name!r}"):
                        value = declare_input(builder, info, arrays.get(info.name), shapes, constants, taken_names)
                        scope.define(info.name, value)
            _define_constants(scope, arrays)
            self.nodes(graph.node, scope)
            for name in dict.fromkeys(info.name for info in graph.output):
                with _speaking_of(f"output {name!r}"):
                    result = scope.lookup(name)
                    if not isinstance(result, Value):
                        raise UnsupportedError("only tensors can be outputs")
                    builder.output(as_text(name), result)
        return builder.graph

    def _initializers(self, graph: onnx.GraphProto) -> dict[str, Array]:
        named: list[tuple[str, onnx.TensorProto | onnx.SparseTensorProto]] = []
        named += [(tensor.name, tensor) for tensor in graph.initializer]
        named += [(tensor.values.name, tensor) for tensor in graph.sparse_initializer]
        arrays = {}
        for name, tensor in named:
            with _speaking_of(f"initializer {name!r}"):
                if name in arrays:
                    raise ModelError("it is defined twice")
                arrays[name] = to_array(tensor, self.model.path)
        return arrays


def _define_constants(scope: Scope, arrays: dict[str, Array]) -> None:
    """Defines the initializers that no input of the same graph has taken the place of."""
    for name, array in arrays.items():
        if name not in scope.values.maps[0]:
            scope.define(name, nn.constant(array))


def _refuse_unsupported(nodes: Sequence[onnx.NodeProto], opsets: dict[str, int]) -> None:
    users: dict[str, list[str]] = defaultdict(list)
    for node in all_nodes(nodes):
        domain = canonical_domain(node.domain)
        reason = why_unsupported(domain, node.op_type, opsets.get(domain))
        if reason is not None:
            users[f"{domain or 'ai.onnx'}::{node.op_type}{reason}"].append(node_name(node))
    lines = []
    for op, names in sorted(users.items()):
        more = f" and {len(names) - _NODES_LISTED} more" if len(names) > _NODES_LISTED else ""
        lines.append(f"\n  {op} (node {', '.join(map(repr, names[:_NODES_LISTED]))}{more})")
    if lines:
        raise UnsupportedError(f"the model uses ops that are not supported:{''.join(lines)}")


@contextmanager
def _speaking_of(subject: str) -> Iterator[None]:
    """Puts the subject in front of any error's message, keeping the error's class and fields."""
    try:
        yield
    except TenonError as error:
        error.args = (f"{subject}: {error}",)
        raise
