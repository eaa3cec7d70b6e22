"""Ops that make a tensor from attributes or from a shape."""

from tenon.errors import ModelError, UnsupportedError
from tenon.frontend.node import OnnxNode
from tenon.frontend.registry import converts
from tenon.ir import nn
from tenon.ir.core import Value
from tenon.ir.types import F32, I64

_CONSTANT_FORMS = {
    "value": None,
    "sparse_value": None,
    "value_float": F32,
    "value_floats": F32,
    "value_int": I64,
    "value_ints": I64,
}


@converts("Constant")
def constant(node: OnnxNode) -> Value:
    if len(node.proto.attribute) != 1:
        raise ModelError("it needs exactly one attribute, its value")
    name = node.proto.attribute[0].name
    if name not in _CONSTANT_FORMS:
        raise UnsupportedError("the element type string is not supported")
    return nn.constant(node.attribute(name), _CONSTANT_FORMS[name])


@converts("Shape")
def shape(node: OnnxNode) -> Value:
    return nn.dims_tensor(node.input(0).shape[node.attribute("start") : node.attribute("end")])
