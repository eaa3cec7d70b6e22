"""Gives dense convolutions an input that their inner loop can read straight through."""

import functools
from dataclasses import replace

import numpy as np

from tenon.ir import nn
from tenon.ir.builder import emit
from tenon.ir.core import Graph, Node, Value
from tenon.ir.rewrite import rewrite
from tenon.ir.types import is_float
from tenon.ir.weights.winograd import Winograd
from tenon.passes.manager import Changes, Options
from tenon.passes.patterns import only_widens, stored_constant, widened_again

_MOST_GROWTH = 7


def prepare_convolution_inputs(graph: Graph, options: Options) -> Changes:
    if options.layouts is not None and options.layouts.tests_borders:
        return Changes()
    return rewrite(graph, [pad_first, subsample_first])


def pad_first(node: Node) -> Value | None:
    """conv(x, pads) -> conv(pad(x)), since the inner loop has no room for a test of the border"""
    match node:
        case Node(nn.Conv() as op, [x, w]) if not op.is_depthwise(w) and any(a != 0 for a in op.before + op.after):
            if w.producer is not None and isinstance(w.producer.op, Winograd):
                return None  # its input transform pads as it reads
            none = (0,) * len(op.before)
            return emit(replace(op, before=none, after=none), emit(op.padding, x, nn.constant(0, x.dtype)), w)
    return None


def subsample_first(node: Node) -> Value | None:
    """conv(x, 1x1, strides) -> conv(x[::strides], 1x1), since spaced-out rows use only part of a cache's sets"""
    match node:
        case Node(nn.Conv() as op, [x, w]) if set(w.shape[2:]) == {1} and set(op.strides) != {1}:
            if any(amount != 0 for amount in op.before + op.after):
                return None
            batch, channels, _ = op.split(x.shape)
            sizes = op.join(batch, channels, op.split(node.output.shape)[2])
            pick = functools.partial(
                nn.strided_slice, starts=[0] * x.rank, sizes=sizes, steps=op.join(1, 1, op.strides)
            )
            kept = widened_again(x, pick) if only_widens(x.producer) else pick(x)
            return emit(replace(op, strides=(1,) * len(op.strides)), kept, w)
    return None


def pad_channels(graph: Graph, options: Options) -> Changes:
    """Gives the few channels of an image zeros after them, so that each pixel is one whole load."""
    load_bytes = 0 if options.layouts is None else options.layouts.pixel_bytes

    def whole_pixels(node: Node) -> Value | None:
        if not isinstance(op := node.op, nn.Conv) or not op.channels_last or op.groups != 1:
            return None
        (x, w), weights = node.inputs, stored_constant(node.inputs[1])
        if weights is None or op.is_depthwise(w):
            return None
        transpose = None
        match x.producer:
            case Node(nn.Transpose() as move, [widened]) if only_widens(widened.producer):
                x, transpose = widened, move  # The narrow image is transposed instead.
        if (stored := _narrow_source(x)) is None:
            return None
        if stored is x and op.operands is not None:  # The product would round it so anyway.
            x = nn.cast(stored := nn.cast(x, op.operands), x.dtype)
        missing = load_bytes // stored.dtype.itemsize - weights.shape[1]
        if not 0 < missing <= _MOST_GROWTH * weights.shape[1]:
            return None

        def padded(image: Value) -> Value:
            image = image if transpose is None else emit(transpose, image)
            return emit(nn.Pad((0,) * x.rank, (*[0] * (x.rank - 1), missing)), image, nn.constant(0, image.dtype))

        wider = nn.constant(np.pad(weights, [(0, missing if axis == 1 else 0) for axis in range(w.rank)]))
        return emit(op, padded(x) if stored is x else widened_again(x, padded), nn.cast(wider, w.dtype))

    return rewrite(graph, [whole_pixels]) if load_bytes else Changes()


def _narrow_source(value: Value) -> Value | None:
    """What memory holds of it. None if a stored zero could widen to an infinity or a NaN."""
    while only_widens(node := value.producer):
        assert node is not None
        numbers = [nn.constant_of(x) for x in node.inputs[1:]]
        if is_float(value.dtype) and not all(x is not None and np.isfinite(x).all() for x in numbers):
            return None
        value = node.inputs[0]
    return value
