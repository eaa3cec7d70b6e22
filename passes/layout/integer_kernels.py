"""Gives int32 products of bytes and constant weights the form that the integer kernels read.

The zero point leaves the inner loop: sum((x - zero) * w) is sum(x * w) - zero * sum(w), with `zero` as the padding.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from tenon.ir import nn
from tenon.ir.builder import emit
from tenon.ir.core import Graph, Node, Value
from tenon.ir.packed_weights import CorrectedPairs, Interleaved
from tenon.ir.rewrite import rewrite
from tenon.ir.types import F32, I8, I16, I32, U8, Array, is_integer, value_range
from tenon.passes.layout.weight_packing import as_product
from tenon.passes.layout.winograd import suits_winograd
from tenon.passes.manager import Changes, Layouts, Options
from tenon.passes.patterns import stored_constant

_EXACT_IN_FP32 = 2**24


@dataclass(frozen=True)
class _Bytes:
    stored: Value
    zero: Value | None
    """An int32 scalar that the stored dtype can hold."""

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
    columns = weights.transpose(product.axis, *product.order).reshape(-1, product.sizes[2])
    wanted = layouts.integer_panels(*product.sizes, columns)

    zero = nn.constant(0, I32) if x.zero is None else _scalar(x.zero, I32)
    if isinstance(op, nn.Conv) and any(amount != 0 for amount in op.before + op.after):
        stored = emit(op.padding, stored, _scalar(zero, stored.dtype))
        op = replace(op, before=(0,) * len(op.before), after=(0,) * len(op.after))
    shift = {(U8, I8): -128, (I8, U8): 128}.get((stored.dtype, wanted.left), 0)
    shifted = nn.cast(stored, I32) + shift if shift else nn.cast(stored, I32)
    attributes = weights.shape, wanted.width, product.axis, product.order, product.groups, wanted.run, wanted.left
    if wanted.sums_pairs_in_16_bits and CorrectedPairs.excess(columns).any():
        corrected = CorrectedPairs(*attributes)
        panels = emit(corrected, *map(nn.constant, corrected.split(weights)))
    else:
        layout = Interleaved(*attributes, wanted.joins_runs and Interleaved.can_join_runs(columns, wanted.run))
        panels = emit(layout, nn.constant(layout.pack(weights)))
    total = _chosen(emit(op, shifted, panels), node)

    sums = weights.sum(product.order, dtype=I32)
    sums = sums.reshape(op.join(1, -1, [1] * (weights.ndim - 2))) if isinstance(op, nn.Conv) else sums
    if (known := nn.constant_of(zero)) is None:
        return total - (zero + shift) * nn.constant(sums)
    return total - nn.constant(sums * (known + shift)) if known + shift else total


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
