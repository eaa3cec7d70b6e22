"""Cuts a model down to what some of its outputs need. Its inputs stay as they are."""

import difflib
from collections.abc import Collection, Sequence

import onnx

from tenon.errors import ModelError
from tenon.frontend.loader import LoadedModel, ModelSource, load_model
from tenon.frontend.topology import all_nodes, as_text, used_names
from tenon.ir.core import Graph
from tenon.passes.manager import Options
from tenon.passes.prune_unused_nodes import prune_unused_nodes


def load_part(source: ModelSource, outputs: Sequence[str] | None) -> LoadedModel:
    """The model without the nodes that `outputs` do not need, so that those need not be supported.

    Any node's result in the main graph may be named.
    """
    model = load_model(source)
    if outputs is None:
        return model
    if model.proto is source:
        model = LoadedModel(onnx.ModelProto(), model.path)
        model.proto.CopyFrom(source)
    graph = model.proto.graph
    list(all_nodes(graph.node))  # Refuses deep nesting, which `used_names` would recurse into.
    declared = {info.name: info for info in graph.output}
    producers = {name: position for position, node in enumerate(graph.node) for name in node.output if name}
    _check_names(outputs, [as_text(name) for name in declared], [as_text(name) for name in producers])

    needed, pending = set[int](), list(outputs)
    while pending:
        position = producers.get(pending.pop())
        if position is not None and position not in needed:
            needed.add(position)
            pending += used_names(graph.node[position])
    for position in reversed(range(len(graph.node))):
        if position not in needed:
            del graph.node[position]
    chosen = [declared.get(name, onnx.ValueInfoProto(name=name)).SerializeToString() for name in outputs]
    del graph.output[:]
    graph.output.extend(map(onnx.ValueInfoProto.FromString, chosen))
    return model


def keep_outputs(graph: Graph, outputs: Sequence[str]) -> None:
    """The same for a graph, in place. Only its outputs have names."""
    _check_names(outputs, graph.output_names, ())
    results = dict(zip(graph.output_names, graph.body.results, strict=True))
    graph.output_names, graph.body.results = list(outputs), [results[name] for name in outputs]
    prune_unused_nodes(graph, Options(frozenset({"prune_unused_nodes"})))


def _check_names(chosen: object, outputs: Sequence[str], others: Collection[str]) -> None:
    if not isinstance(chosen, list | tuple) or not chosen or not all(isinstance(name, str) for name in chosen):
        raise ModelError(f"`outputs` must be a list of one or more names, not {chosen!r}")
    known = {*outputs, *others}
    for position, name in enumerate(chosen):
        if name in chosen[:position]:
            raise ModelError(f"the output {name!r} is asked for twice")
        if name not in known:
            near = difflib.get_close_matches(name, outputs, 1) or difflib.get_close_matches(name, others, 1)
            guess = f" Did you mean {near[0]!r}?" if near else ""
            raise ModelError(f"unknown output {name!r}.{guess} The outputs are: {', '.join(map(repr, outputs))}.")
