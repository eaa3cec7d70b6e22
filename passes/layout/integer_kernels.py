"""Gives int32 products of bytes and constant weights the form that the integer kernels read.

The zero point leaves the inner loop: sum((x - zero) * w) is sum(x * w) - zero * sum(w), with `zero` as the padding.
So does that of the weights, where they need it to be bytes: sum(x * (w + offset)) is sum(x * w) + offset * sum(x).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from tenon.ir import nn
from tenon.ir.builder import emit
from tenon.ir.core import Graph, Node, Value
from tenon.ir.rewrite import rewrite
from tenon.ir.types import F32, I8, I16, I32, U8, Array, is_integer, value_range
from tenon.ir.weights.packed import CorrectedPairs, IntegerPanels, Interleaved
from tenon.passes.layout.weight_packing import Product, as_product
from tenon.passes.layout.winograd import suits_winograd
from tenon.passes.manager import Changes, Layouts, Options
from tenon.passes.patterns import stored_constant

_EXACT_IN_FP32 = 2**24
_COLOURS = 4
"""With no more channels than this the input may be an image, whose bytes are spread evenly."""
_NEAR_LOWEST = 16
_LEAST_PANELS = 4
"""The sums of the rows take one narrow panel more, which fewer than these would not repay."""


@dataclass(frozen=True)
class _Bytes:
    stored: Value
    zero: Value | None
    """An int32 scalar that the stored dtype can hold."""

    @property
    def is_mostly_small(self) -> bool:
        """A guess that few are in the upper half of their range, as after a ReLU. It affects only speed."""
        zero = 0 if self.zero is None else nn.constant_of(_scalar(self.zero, I32))
        return zero is not None and bool(zero - value_range(self.stored.dtype)[0] <= _NEAR_LOWEST)

    def centred(self, dtype: np.dtype) -> Value:
        widened = nn.cast(self.stored, dtype)
        return widened if self.zero is None else widened - _scalar(self.zero, dtype)


def prepare_integer_kernels(graph: Graph, options: Options) -> Changes:
    whole_numbers: set[Value] = set()

    def integer_product(node: Node) -> Value | None:
        if not isinstance(node.op, nn.Conv | nn.MatMul) or node.output.dtype != I32 or options.layouts is None:
            return None
        weights = stored_constant(node.inputs[1])
        if weights is None or weights.size == 0 or (x := _as_bytes(node.inputs[0])) is None:
            return None
        largest = max(-int(weights.min()), int(weights.max()))
        if isinstance(node.op, nn.Conv) and node.op.is_depthwise(node.inputs[1]):
            if 255 * largest * math.prod(weights.shape[1:]) >= _EXACT_IN_FP32:
                return None
            whole_numbers.add(total := _depthwise(node, x, weights))
            return nn.cast(total, I32)
        if largest >= 2**15:
            return None
        narrow = weights.astype(I8 if weights.min() >= -128 and weights.max() < 128 else I16)
        layouts = options.layouts.choosing(node.choice)
        tiled = _winograd(node, x, narrow, layouts) if "winograd" in options.enabled else None
        return _dense(node, x, narrow, largest, layouts) if tiled is None else tiled

    def needless_round_trip(node: Node) -> Value | None:
        match node:
            case Node(nn.Cast(dtype), [Value(Node(nn.Cast(), [total]))]) if dtype == F32 and total in whole_numbers:
                return total
        return None

    if not any(isinstance(node.op, nn.Conv | nn.MatMul) and node.output.dtype == I32 for node in graph.body.walk()):
        return Changes()
    return rewrite(graph, [integer_product, needless_round_trip])


def _as_bytes(value: Value) -> _Bytes | None:
    match value.producer:
        case Node(nn.Cast(), [x]) if is_integer(x.dtype) and x.dtype.itemsize == 1:
            return _Bytes(x, None)
        case Node(nn.Elementwise("sub"), [x, zero]) if zero.type.size == 1 and x.shape == value.shape:
            found = _as_bytes(x)
            if found is not None and found.zero is None and _fits(zero, found.stored):
                return _Bytes(found.stored, nn.reshape(zero, ()))
        case Node(nn.Reshape() | nn.Transpose() | nn.Retype() as view, [x]) if found := _as_bytes(x):
            return _Bytes(emit(view, found.stored), found.zero)
    return None


def _fits(zero: Value, stored: Value) -> bool:
    low, high = value_range(stored.dtype)
    match zero.producer:
        case Node(nn.Cast(), [x]):
            return x.dtype == stored.dtype
        case Node(nn.Reshape(), [x]):
            return _fits(x, stored)
        case Node(nn.Constant(array)):
            return bool(low <= array.item() <= high)
    return False


def _depthwise(node: Node, x: _Bytes, weights: Array) -> Value:
    """These sums are so short that fp32 holds them exactly, and multiplies faster."""
    return _chosen(emit(node.op, x.centred(F32), nn.constant(weights.astype(F32))), node)


def _winograd(node: Node, x: _Bytes, weights: Array, layouts: Layouts) -> Value | None:
    """The zero point stays with the input here, since its transform subtracts and pads at no cost."""
    if not suits_winograd(op := node.op) or node.output.type.size == 0:
        return None
    if (layout := layouts.integer_winograd(op, weights, node.output.shape)) is None:
        return None
    return _chosen(emit(op, x.centred(I32), emit(layout, nn.constant(layout.pairs.pack(weights)))), node)


def _dense(node: Node, x: _Bytes, weights: Array, largest: int, layouts: Layouts) -> Value | None:
    op, product, stored = node.op, as_product(node, weights.shape), x.stored
    if product is None or 255 * largest * product.sizes[2] >= 2**31:
        return None
    is_image = isinstance(op, nn.Conv) and weights.shape[1] <= _COLOURS
    mostly_small = x.is_mostly_small and not is_image

    def panels_for(weights: Array, is_tuned: bool = False) -> IntegerPanels:
        columns, asked = _columns(weights, product), layouts if is_tuned else layouts.choosing(None)
        return asked.integer_panels(
            product.sizes[0], len(columns) // product.groups, columns.shape[1], columns, mostly_small
        )

    zero = nn.constant(0, I32) if x.zero is None else _scalar(x.zero, I32)
    if isinstance(op, nn.Conv) and any(amount != 0 for amount in op.before + op.after):
        stored = emit(op.padding, stored, _scalar(zero, stored.dtype))
        op = replace(op, before=(0,) * len(op.before), after=(0,) * len(op.after))

    def by_column(values: Array) -> Array:
        return values.reshape(op.join(1, -1, [1] * (weights.ndim - 2)) if isinstance(op, nn.Conv) else -1).astype(I32)

    def multiply(weights: Array, is_tuned: bool) -> Value:
        wanted = panels_for(weights, is_tuned)
        shift = {(U8, I8): -128, (I8, U8): 128}.get((stored.dtype, wanted.left), 0)
        shifted = nn.cast(stored, I32) + shift if shift else nn.cast(stored, I32)
        total, sums = emit(op, shifted, _packed(weights, product, wanted)), by_column(weights.sum(product.order))
        if is_tuned:
            _chosen(total, node)
        if (known := nn.constant_of(zero)) is None:
            return total - (zero + shift) * nn.constant(sums)
        return total - nn.constant(sums * int(known + shift)) if known + shift else total

    if (offsets := _offsets_to_bytes(weights, product)) is not None:
        narrow, ones = (weights - offsets).astype(I8), np.ones_like(weights.take([0], product.axis), I8)
        is_faster = panels_for(narrow).run > panels_for(weights).run
        if is_faster and offsets.size >= _LEAST_PANELS * panels_for(ones).width:
            return multiply(narrow, is_tuned=True) + multiply(ones, is_tuned=False) * nn.constant(by_column(offsets))
    return multiply(weights, is_tuned=True)


def _columns(weights: Array, product: Product) -> Array:
    """A row for each column."""
    return weights.transpose(product.axis, *product.order).reshape(-1, product.sizes[2])


def _offsets_to_bytes(weights: Array, product: Product) -> Array | None:
    """The least that each column must lose to be signed bytes, as those of uint8 less a zero point can."""
    if weights.dtype == I8 or product.groups > 1:
        return None
    low, high = (extreme(weights, product.order, keepdims=True).astype(I32) for extreme in (np.min, np.max))
    return np.clip(0, high - 127, low + 128) if (high - low).max() <= 255 else None


def _packed(weights: Array, product: Product, wanted: IntegerPanels) -> Value:
    attributes = weights.shape, wanted.width, product.axis, product.order, product.groups, wanted.run, wanted.left
    if wanted.short_sums is not None:
        corrected = CorrectedPairs(*attributes, wanted.short_sums.runs == 2, wanted.short_sums.left_bits)
        return emit(corrected, *map(nn.constant, corrected.split(weights)))
    pairs_fit = wanted.joins_runs and Interleaved.can_join_runs(_columns(weights, product), wanted.run)
    layout = Interleaved(*attributes, pairs_fit)
    return emit(layout, nn.constant(layout.pack(weights)))


def _scalar(value: Value, dtype: np.dtype) -> Value:
    """Nothing folds constants after this pass."""
    match value.producer:
        case Node(nn.Reshape(), [x]) if nn.constant_of(x) is not None:
            value = x
    array = nn.constant_of(value)
    return nn.cast(value, dtype) if array is None else nn.constant(array.item(), dtype)


def _chosen(result: Value, original: Node) -> Value:
    assert result.producer is not None
    result.producer.choice = original.choice
    return result
