"""Activations."""

import numpy as np

from tenon.errors import UnsupportedError
from tenon.frontend.node import OnnxNode
from tenon.frontend.registry import converts
from tenon.ir import dims, nn
from tenon.ir.core import Value
from tenon.ir.types import BOOL


@converts("Relu")
def relu(node: OnnxNode) -> Value:
    return nn.maximum(node.input(0), 0)


@converts("Gelu")
def gelu(node: OnnxNode) -> Value:
    return nn.gelu(node.input(0), node.choice("approximate", ("none", "tanh")) == "tanh")


@converts("Clip")
def clip(node: OnnxNode) -> Value:
    """Where the bounds cross, the upper one wins. A bound that is left out lets infinities through."""
    x = node.input(0)
    for position, name, limit in ((1, "min", nn.maximum), (2, "max", nn.minimum)):
        if (bound := node.optional(position)) is not None:
            x = limit(x, nn.reshape(bound, ()))
        elif node.has(name):
            with np.errstate(over="ignore"):
                x = limit(x, np.float32(node.attribute(name)).astype(x.dtype))
    return x


@converts("Softmax")
def softmax(node: OnnxNode) -> Value:
    """Before opset 13, all axes from `axis` on are normalised as one."""
    x = node.input(0)
    axis = nn.normalize_axis(node.attribute("axis"), x.rank)
    if node.opset >= 13:
        return nn.softmax(x, axis)
    rows = nn.reshape(x, (*x.shape[:axis], dims.product(x.shape[axis:])))
    return nn.reshape(nn.softmax(rows, axis), x.shape)


@converts("Dropout")
def dropout(node: OnnxNode) -> list[Value]:
    x, ratio, training = node.input(0), node.optional(1), node.optional(2)
    is_training = training is not None and node.array(training, "training_mode").any()
    if is_training and (ratio is None or node.array(ratio, "ratio").any()):
        raise UnsupportedError("dropping elements at random is for training; export the model for inference")
    if not node.wants(1):
        return [x]
    return [x, nn.broadcast(nn.constant(1, BOOL if node.opset >= 10 else x.dtype), x.shape)]
