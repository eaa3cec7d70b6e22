"""Replaces groups of ops by one that does the same: BatchNorm in its convolution, LayerNorm and GELU."""

import itertools
import math

from tenon.ir import nn
from tenon.ir.builder import emit
from tenon.ir.core import Graph, Node, Value
from tenon.ir.rewrite import has_one_use, rewrite
from tenon.ir.types import compute_type, is_float
from tenon.passes.manager import Changes, Options
from tenon.passes.patterns import either_order, factors, is_close, operands, scalar


def remap(graph: Graph, options: Options) -> Changes:
    return rewrite(graph, [batch_norm_into_conv, expand_batch_norm, layer_norm, gelu])


def batch_norm_into_conv(node: Node) -> Value | None:
    """batch_norm(conv(x, w) + b) -> conv(x, w * s) + batch_norm(b), where s = scale / sqrt(variance + epsilon)"""
    if not isinstance(node.op, nn.BatchNorm) or any(nn.constant_of(v) is None for v in node.inputs[1:]):
        return None
    total = node.inputs[0]
    per_channel = (total.shape[1], *[1] * (total.rank - 2))
    splits: list[tuple[Value, Value | None]] = [(total, None), *either_order(total, "add")]
    for product, bias in splits:
        match product.producer:
            case Node(nn.Conv(channels_last=False) as conv, [x, w]) if nn.constant_of(w) is not None:
                is_bias = bias is None or (
                    nn.constant_of(bias) is not None and bias.shape in (per_channel, (1, *per_channel))
                )
                if not (is_bias and has_one_use(product) and has_one_use(total)):
                    continue
                wide = compute_type(w.dtype)
                scale, shift, mean, variance = (nn.reshape(nn.cast(v, wide), per_channel) for v in node.inputs[1:])
                factor = scale / nn.elementwise("sqrt", variance + node.op.epsilon)
                offset = (-mean if bias is None else nn.cast(bias, wide) - mean) * factor + shift
                weights = nn.cast(w, wide) * nn.reshape(factor, (*per_channel, 1))
                return emit(conv, x, nn.cast(weights, w.dtype)) + nn.cast(offset, w.dtype)
    return None


def expand_batch_norm(node: Node) -> Value | None:
    """batch_norm(x) -> (x - mean) * s + bias, which fuses with its neighbours in any layout"""
    return node.op.expand(node.inputs) if isinstance(node.op, nn.BatchNorm) else None


def _mean_of(value: Value) -> tuple[Value, tuple[int, ...]] | None:
    match value.producer:
        case Node(nn.Reduce("mean", axes), [x]):
            return x, axes
    return None


def _is_square_of(value: Value, x: Value) -> bool:
    power = operands(value, "pow")
    return operands(value, "mul") == [x, x] or (power is not None and power[0] is x and scalar(power[1]) == 2)


def layer_norm(node: Node) -> Value | None:
    """c / sqrt(mean(c * c) + epsilon) -> layer_norm(x), where c = x - mean(x) over the last axes"""
    match node:
        case Node(nn.Elementwise("div"), [Value(Node(nn.Elementwise("sub"), [x, mean])) as centred, deviation]):
            first, root = _mean_of(mean), operands(deviation, "sqrt")
            if first is None or first[0] is not x or root is None or node.output.type != x.type:
                return None
            for variance, epsilon in either_order(root[0], "add"):
                second, number, axes = _mean_of(variance), scalar(epsilon), first[1]
                if second is None or number is None or not _is_square_of(second[0], centred):
                    continue
                if axes and axes == second[1] == tuple(range(axes[0], x.rank)) and second[0].shape == x.shape:
                    return nn.layer_norm(x, axes[0], number)
    return None


def _is_erf_gate(value: Value, x: Value) -> bool:
    """1 + erf(x / sqrt(2))"""
    for one, error in either_order(value, "add"):
        if scalar(one) == 1 and (inner := operands(error, "erf")):
            quotient = operands(inner[0], "div")
            if quotient is not None and quotient[0] is x and is_close(quotient[1], math.sqrt(2)):
                return True
            return any(a is x and is_close(b, math.sqrt(0.5)) for a, b in either_order(inner[0], "mul"))
    return False


def gelu(node: Node) -> Value | None:
    """x * 0.5 * (1 + erf(x / sqrt(2))) -> gelu(x), in any order of the factors"""
    if node.op != nn.Elementwise("mul") or not is_float(node.output.dtype):
        return None
    leaves = factors(node.output)
    for x, half, gate in itertools.permutations(leaves) if len(leaves) == 3 else ():
        if scalar(half) == 0.5 and x.type == node.output.type and _is_erf_gate(gate, x):
            return nn.gelu(x)
    return None
