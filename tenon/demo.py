"""The network that `tenon demo` compiles: ResNet-18's shape, with seeded weights."""

import math
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

INPUT, OUTPUT = "image", "logits"

_IMAGE_SHAPE = (1, 3, 224, 224)
_WIDTHS = (64, 128, 256, 512)
_CLASSES = 1000


def inputs(seed: int = 1) -> dict[str, NDArray[np.float32]]:
    return {INPUT: np.random.default_rng(seed).standard_normal(_IMAGE_SHAPE, np.float32)}


def network(seed: int = 0) -> onnx.ModelProto:
    layers = _Layers(seed)
    channels = _WIDTHS[0]
    x = layers.node("Relu", layers.normalised_conv(INPUT, _IMAGE_SHAPE[1], channels, size=7, stride=2))
    x = layers.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width in _WIDTHS:
        x = layers.residual_block(x, channels, width)
        x = layers.residual_block(x, width, width)
        channels = width
    x = layers.node("Flatten", layers.node("GlobalAveragePool", x))
    weight, bias = layers.weight((_CLASSES, channels)), layers.uniform(_CLASSES, -0.1, 0.1)
    layers.nodes.append(helper.make_node("Gemm", [x, weight, bias], [OUTPUT], "classifier", transB=1))

    image = helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, _IMAGE_SHAPE)
    logits = helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, (_IMAGE_SHAPE[0], _CLASSES))
    graph = helper.make_graph(layers.nodes, "demo", [image], [logits], layers.parameters)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


class _Layers:
    """Collects nodes and parameters. Each method returns the name of the value that it added."""

    def __init__(self, seed: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.parameters: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(seed)

    def residual_block(self, x: str, channels: int, width: int) -> str:
        stride = 1 if channels == width else 2
        y = self.node("Relu", self.normalised_conv(x, channels, width, size=3, stride=stride))
        y = self.normalised_conv(y, width, width, size=3, stride=1)
        shortcut = x if channels == width else self.normalised_conv(x, channels, width, size=1, stride=stride)
        return self.node("Relu", self.node("Add", y, shortcut))

    def normalised_conv(self, x: str, channels: int, width: int, size: int, stride: int) -> str:
        weight = self.weight((width, channels, size, size))
        y = self.node("Conv", x, weight, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[size // 2] * 4)
        scale, variance = self.uniform(width, 0.5, 1.0), self.uniform(width, 0.5, 1.5)
        bias, mean = self.uniform(width, -0.1, 0.1), self.uniform(width, -0.1, 0.1)
        return self.node("BatchNormalization", y, scale, bias, mean, variance)

    def node(self, op_type: str, *operands: str, **attributes: Any) -> str:
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, operands, [name], name, **attributes))
        return name

    def weight(self, shape: tuple[int, ...]) -> str:
        """Scaled by the fan-in, so that activations keep their size from layer to layer."""
        return self._parameter(self._random.standard_normal(shape, np.float32) * math.sqrt(2 / math.prod(shape[1:])))

    def uniform(self, count: int, low: float, high: float) -> str:
        return self._parameter(self._random.uniform(low, high, count).astype(np.float32))

    def _parameter(self, array: NDArray[Any]) -> str:
        name = f"parameter_{len(self.parameters)}"
        self.parameters.append(numpy_helper.from_array(array, name))
        return name
