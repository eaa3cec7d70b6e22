"""ONNX Runtime's ops on weights that are quantised in blocks."""

import math

import numpy as np

from tenon.errors import ModelError, UnsupportedError
from tenon.frontend.lowering import block_weights
from tenon.frontend.onnx.node import OnnxNode
from tenon.frontend.onnx.registry import converts
from tenon.ir import nn
from tenon.ir.core import Value
from tenon.ir.dims import Dim
from tenon.ir.types import CODED_BITS, F32, I64, U8, Array, is_float
from tenon.ir.weights.blocks import BITS, BlockPanels, unpacked

_DOMAIN = "com.microsoft"
_INT8_LEVEL = 4
_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_BNB4_LEVELS = {0: (*_FP4, *(-float(level) for level in _FP4)), 1: _NF4}


@converts("MatMulNBits", domain=_DOMAIN)
def matmul_nbits(node: OnnxNode) -> Value:
    """`accuracy_level` names the narrowest type that the input may be rounded to. Only int8 gains anything here."""
    depth, columns, block, bits = _size(node, "K"), _size(node, "N"), _block_size(node), _bits(node)
    if node.attribute("weight_prepacked", 0):
        raise UnsupportedError("its weights are packed for one kind of GPU: use the original file")
    blocks = -(-depth // block)
    if node.input(1).type.size == 0:  # It stands for a projection that is left out.
        x = node.input(0)
        return _biased(node, nn.broadcast(nn.constant(0, x.dtype), (*x.shape[:-1], columns)))
    codes = unpacked(_constant(node, 1, "B", (columns, blocks * block * bits // 8), is_bytes=True), bits)[:, :depth].T
    scales = _constant(node, 2, "the scales", (columns, blocks), is_bytes=False).T
    zeros: Array | float = 1 << (bits - 1)
    if (given := node.optional(3)) is not None and given.dtype == U8:
        packed = _constant(node, 3, "the zero points", (columns, -(-blocks * bits // 8)), is_bytes=True)
        zeros = unpacked(packed, bits)[:, :blocks].T
    elif given is not None:
        zeros = _constant(node, 3, "the zero points", (columns, blocks), is_bytes=False).T
    if (groups := node.optional(4)) is None:
        weights = block_weights.from_codes(codes, bits, (block, 1), scales, zeros)
        is_rounded = node.attribute("accuracy_level", 0) == _INT8_LEVEL and BlockPanels.takes((block, 1))
        return _biased(node, _product(node.input(0), weights, block if is_rounded else None))
    return _biased(node, _grouped_product(node, node.array(groups, "g_idx").ravel()[:depth], codes, scales, zeros))


def _grouped_product(node: OnnxNode, groups: Array, codes: Array, scales: Array, zeros: Array | float) -> Value:
    """Each row names its block. Sorted by that, the rows form blocks again, and the input's columns go with them."""
    if (
        groups.dtype.kind not in "iu"
        or len(groups) != len(codes)
        or not 0 <= groups.min() <= groups.max() < len(scales)
    ):
        raise ModelError(f"g_idx must name one of the {len(scales)} blocks for each of the {len(codes)} rows")
    order, counts = np.argsort(groups, kind="stable"), np.bincount(groups)
    block = math.gcd(*counts[counts > 0][:-1].tolist()) or len(groups)
    used = groups[order][::block]
    weights = block_weights.from_codes(
        codes[order], _bits(node), (block, 1), scales[used], zeros[used] if isinstance(zeros, np.ndarray) else zeros
    )
    x = _fitted(node.input(0), len(codes))
    return _product(nn.gather(x, nn.constant(order), x.rank - 1), weights)


@converts("MatMulBnb4", domain=_DOMAIN)
def matmul_bnb4(node: OnnxNode) -> Value:
    depth, columns, block = _size(node, "K"), _size(node, "N"), _block_size(node)
    if (levels := _BNB4_LEVELS.get(node.attribute("quant_type"))) is None:
        raise ModelError(f"quant_type is {node.attribute('quant_type')!r}, but must be 0 for FP4 or 1 for NF4")
    size = depth * columns
    pairs = unpacked(_constant(node, 1, "B", (-(-size // 2), 1), is_bytes=True), 4)
    codes = pairs[:, ::-1].ravel()[:size].reshape(columns, depth)  # The first of a pair is in the high bits.
    # Blocks run on from one row into the next, so a row's own may be shorter.
    own = math.gcd(depth, block)
    scales = _constant(node, 2, "absmax", (-(-size // block),), is_bytes=False)
    scales = scales[np.arange(0, size, own) // block].reshape(columns, depth // own)
    if node.attribute("transB", 1):
        weights = block_weights.from_codes(codes.T, 4, (own, 1), scales.T, 0, np.array(levels, F32))
    else:
        weights = block_weights.from_codes(codes, 4, (1, own), scales, 0, np.array(levels, F32))
    return _product(node.input(0), weights)


@converts("GatherBlockQuantized", domain=_DOMAIN)
def gather_block_quantized(node: OnnxNode) -> Value:
    """An index that is out of range gives zeros."""
    data, scales = node.array(node.input(0), "the data"), node.array(node.input(2), "the scales")
    zeros = None if (given := node.optional(3)) is None else node.array(given, "the zero points")
    if data.dtype not in (U8, *CODED_BITS) or not is_float(scales.dtype) or scales.ndim != data.ndim or not data.size:
        raise ModelError(f"it needs quantised data, and float scales of its rank (got {node.input(0).type})")
    if zeros is not None and (zeros.dtype != data.dtype or zeros.ndim != data.ndim):
        raise ModelError("the zero points must have the data's type and rank")
    axis = nn.normalize_axis(node.attribute("gather_axis", 0), data.ndim)
    along = nn.normalize_axis(node.attribute("quantize_axis", 1), data.ndim)
    bits = _bits(node) if data.dtype == U8 else None
    if bits is not None:
        data = unpacked(data, bits)
        zeros = None if zeros is None else unpacked(zeros, bits)[..., : scales.shape[-1]]
    block = data.shape[along] if node.attribute("block_size") == 0 else _block_size(node, 128)
    wanted = tuple(-(-size // block) if n == along else size for n, size in enumerate(data.shape))
    if any(x is not None and any(a not in (1, b) for a, b in zip(x.shape, wanted)) for x in (scales, zeros)):
        raise ModelError(f"the scales and zero points need the shape {list(wanted)}")

    # As a matrix, the table has a row for each index. The quantised axis comes last in it, unless that is the same one.
    order = [axis, *(n for n in range(data.ndim) if n not in (axis, along)), *([along] if along != axis else [])]
    step = block if along == axis or data.ndim == 2 else math.gcd(block, data.shape[along])

    def matrix(array: Array) -> Array:
        return array.transpose(order).reshape(array.shape[axis], -1)

    def by_step(array: Array) -> Array:
        return matrix(np.broadcast_to(array, wanted).take(np.arange(0, data.shape[along], step) // block, along))

    steps, zeros = (step, 1) if along == axis else (1, step), None if zeros is None else by_step(zeros)
    if bits is None:
        table = block_weights.from_quantised(matrix(data), steps, by_step(scales), zeros)
    else:
        centre = float(1 << (bits - 1)) if zeros is None else zeros
        table = block_weights.from_codes(matrix(data), bits, steps, by_step(scales), centre)
    return nn.cast(_rows(table, node.input(1), [data.shape[n] for n in order], order), scales.dtype)


def _rows(table: Value, positions: Value, shape: list[int], order: list[int]) -> Value:
    """Gathers from a table whose axes were put in this order, and puts them back."""
    positions, count = nn.cast(positions, I64), positions.rank
    is_inside = (positions >= -shape[0]) & (positions < shape[0])
    rows = nn.gather(table, nn.select(is_inside, positions, 0), 0)
    rows = nn.select(nn.reshape(is_inside, (*positions.shape, 1)), rows, 0)
    places = [range(count) if n == order[0] else [count - 1 + order.index(n)] for n in range(len(order))]
    return nn.transpose(nn.reshape(rows, (*positions.shape, *shape[1:])), [n for each in places for n in each])


def _size(node: OnnxNode, name: str, default: int | None = None) -> int:
    if type(size := node.attribute(name, default)) is not int or size < 1:
        raise ModelError(f"{name} is {size!r}, but must be a whole number above 0")
    return size


def _block_size(node: OnnxNode, default: int | None = None) -> int:
    if (size := _size(node, "block_size", default)) < 16 or size & (size - 1):
        raise ModelError(f"block_size is {size}, but must be a power of two from 16")
    return size


def _bits(node: OnnxNode) -> int:
    if (bits := _size(node, "bits", 4)) not in BITS:
        raise UnsupportedError(f"bits is {bits}, but must be one of {list(BITS)}")
    return bits


def _constant(node: OnnxNode, position: int, what: str, shape: tuple[int, ...], is_bytes: bool) -> Array:
    """Writers give these in any shape of the right size."""
    array = node.array(value := node.input(position), what)
    if array.size != math.prod(shape) or not (array.dtype == U8 if is_bytes else is_float(array.dtype)):
        raise ModelError(f"{what} must be {math.prod(shape)} {'bytes' if is_bytes else 'floats'} (got {value.type})")
    return array.reshape(shape)


def _fitted(x: Value, depth: Dim) -> Value:
    if not is_float(x.dtype) or x.rank == 0:
        raise ModelError(f"A must be floats, with at least one axis (got {x.type})")
    return nn.conform(x, (*x.shape[:-1], depth), f"A must have {depth} columns")


def _product(x: Value, weights: Value, block: int | None = None) -> Value:
    return nn.cast(nn.matmul(nn.cast(_fitted(x, weights.shape[0]), F32), weights, block=block), x.dtype)


def _biased(node: OnnxNode, y: Value) -> Value:
    bias = node.optional(5)
    return y if bias is None else y + nn.conform(bias, y.shape[-1:], "the bias needs a number for each column")
