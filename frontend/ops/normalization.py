"""Normalisation layers."""

from tenon.errors import UnsupportedError
from tenon.frontend.node import OnnxNode
from tenon.frontend.registry import converts
from tenon.frontend.tensors import to_dtype
from tenon.ir import dims, nn
from tenon.ir.core import Value
from tenon.ir.types import compute_type


@converts("BatchNormalization")
def batch_normalization(node: OnnxNode) -> list[Value]:
    x, *parameters = node.inputs
    data = nn.reshape(x, (*x.shape, 1)) if x.rank == 1 else x
    if not node.attribute("spatial", 1):  # each place in a sample has parameters of its own
        data = nn.reshape(data, (*data.shape[:1], dims.product(data.shape[1:])))
        parameters = [nn.reshape(parameter, data.shape[1:]) for parameter in parameters]
    scale, bias, mean, variance = parameters
    running = []
    if node.attribute("training_mode"):
        axes = [axis for axis in range(data.rank) if axis != 1]
        moments = [nn.reshape(moment, data.shape[1:2]) for moment in _moments(data, axes)]
        momentum = node.attribute("momentum")
        for old, new in zip((mean, variance), moments, strict=True):
            running.append(nn.cast(nn.cast(old, new.dtype) * momentum + new * (1 - momentum), old.dtype))
        mean, variance = moments
    elif node.opset < 14 and any(node.wants(position) for position in range(1, 5)):
        raise UnsupportedError("its training outputs are supported from opset 14; export the model for inference")
    y = nn.batch_norm(data, scale, bias, mean, variance, node.attribute("epsilon"))
    return [nn.reshape(y, x.shape), *running]


@converts("LayerNormalization")
def layer_normalization(node: OnnxNode) -> list[Value]:
    x, scale, bias = node.input(0), node.input(1), node.optional(2)
    axis, epsilon = nn.normalize_axis(node.attribute("axis"), x.rank), node.attribute("epsilon")
    y = nn.layer_norm(x, axis, epsilon) * scale
    y = nn.conform(y if bias is None else y + bias, x.shape, "the scale or the bias is larger than the input")
    if not node.wants(1) and not node.wants(2):
        return [y]
    mean, variance = _moments(x, list(range(axis, x.rank)))
    stash = to_dtype(node.attribute("stash_type"))
    return [y, nn.cast(mean, stash), nn.cast(1 / nn.elementwise("sqrt", variance + epsilon), stash)]


def _moments(x: Value, axes: list[int]) -> tuple[Value, Value]:
    """The mean and the variance, in fp32 or wider."""
    wide = nn.cast(x, compute_type(x.dtype))
    mean = nn.reduce("mean", wide, axes)
    centred = wide - mean
    return mean, nn.reduce("mean", centred * centred, axes)
