"""Arithmetic, functions of one number, and casts."""

from tenon.frontend.node import OnnxNode
from tenon.frontend.registry import converts
from tenon.frontend.tensors import to_dtype
from tenon.ir import nn
from tenon.ir.core import Value
from tenon.ir.types import F64, I64, compute_type, is_float, is_integer


@converts("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sqrt", "Exp", "Log", "Tanh", "Sigmoid")
def same_name(node: OnnxNode) -> Value:
    return nn.elementwise(node.op_type.lower(), *node.inputs)


@converts("Erf")
def erf(node: OnnxNode) -> Value:
    x = node.input(0)
    wide = nn.cast(x, F64) if is_integer(x.dtype) else x
    return nn.cast(nn.elementwise("erf", wide), x.dtype)


@converts("Pow")
def power(node: OnnxNode) -> Value:
    """The exponent may have any dtype, and the result has the base's."""
    base, exponent = node.inputs
    if base.dtype == exponent.dtype:
        common = base.dtype
    elif is_float(base.dtype):
        common = F64 if exponent.dtype == F64 else compute_type(base.dtype)
    else:
        common = F64 if is_float(exponent.dtype) else I64
    return nn.cast(nn.elementwise("pow", nn.cast(base, common), nn.cast(exponent, common)), base.dtype)


@converts("Cast")
def cast(node: OnnxNode) -> Value:
    """`saturate` and `round_mode` concern only 8-bit floats, which `to_dtype` refuses."""
    return nn.cast(node.input(0), to_dtype(node.attribute("to")))
