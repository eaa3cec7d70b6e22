"""Replaces a model's weights by name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import onnx
from onnx import helper

from tenon.errors import InputError
from tenon.frontend.onnx.files import external_data
from tenon.frontend.onnx.topology import all_nodes, as_text, subgraphs


def probe(model: onnx.ModelProto, data_file: str) -> bytes:
    """A model that returns an empty weight for each of this one's, or nothing if there are none.

    If this one has external data, the probe also reads a byte from `data_file`, as an output of that name.
    """
    names = sorted({as_text(tensor.name) for tensor in _weights(model)} - {""})
    tensors = [onnx.TensorProto(name=name, data_type=onnx.TensorProto.FLOAT, dims=[0]) for name in names]
    if external_data.locations(model):
        tensors.append(onnx.TensorProto(name=data_file, data_type=onnx.TensorProto.UINT8, dims=[1]))
        tensors[-1].data_location = onnx.TensorProto.EXTERNAL
        tensors[-1].external_data.add(key="location", value=data_file)
    graph = helper.make_graph([], "probe", [], [onnx.ValueInfoProto(name=tensor.name) for tensor in tensors], tensors)
    proto = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    return proto.SerializeToString() if tensors else b""


def replace_weights(model: onnx.ModelProto, given: Mapping[str, Mapping[str, Any]]) -> None:
    """Each is given as the fields of a TensorProto, and must have the type of the one that it replaces."""
    for tensor in _weights(model):
        if (fields := given.get(name := as_text(tensor.name))) is not None:
            new = onnx.TensorProto(name=tensor.name, **fields)
            if _type(new) != _type(tensor):
                raise InputError(f"the options give {name!r} as {_type(new)}, but the model has {_type(tensor)}")
            tensor.CopyFrom(new)


def _weights(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in (model.graph, *(graph for node in all_nodes(model.graph.node) for graph in subgraphs(node))):
        yield from graph.initializer


def _type(tensor: onnx.TensorProto) -> str:
    return f"{onnx.TensorProto.DataType.Name(tensor.data_type).lower()}{list(tensor.dims)}"
