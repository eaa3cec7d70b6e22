"""ConvTranspose as an ordinary convolution.

With stride `s`, the outputs `p, p + s, p + 2s, ...` use only the taps `p, p + s, ...`, and so are a convolution of
stride 1. One convolution computes every such phase as channels of its own, and the phases are then interleaved.
"""

from collections.abc import Sequence

from tenon.errors import ModelError
from tenon.frontend.node import OnnxNode
from tenon.frontend.ops.positions import along, channels_first, channels_last
from tenon.frontend.ops.windows import per_axis
from tenon.frontend.registry import converts
from tenon.ir import dims, nn
from tenon.ir.core import Value
from tenon.ir.dims import Dim


@converts("ConvTranspose")
def conv_transpose(node: OnnxNode) -> Value:
    x, weights, bias, groups = node.input(0), node.input(1), node.optional(2), node.attribute("group")
    if x.rank < 3 or weights.rank != x.rank:
        raise ModelError(f"the input and the weights need the same rank, 3 or more (got {x.type} and {weights.type})")
    window = node.attribute("kernel_shape") or weights.shape[2:]
    weights = nn.conform(weights, (x.shape[1], weights.shape[1], *window), "the weights do not fit the input or kernel")
    if groups < 1:
        raise ModelError(f"group is {groups}, but must be positive")
    nn.require_equal(weights.shape[0] % groups, 0, "the channels are not a multiple of group")
    strides, dilations = (per_axis(node, name, x.rank - 2, 1) for name in ("strides", "dilations"))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(weights.shape[2:], dilations, strict=True)]
    crops, lengths = _output_ranges(node, x.shape[2:], spans, strides)
    return transposed(x, weights, bias, strides, dilations, groups, crops, lengths)


def transposed(
    x: Value,
    weights: Value,
    bias: Value | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    crops: Sequence[Dim],
    lengths: Sequence[Dim],
) -> Value:
    """On each space axis, `lengths` outputs from the position `crops` of the whole result."""
    # On an axis of stride 1 the convolution does the dilating. On the others, the weights are spread out.
    kept = [dilation if stride == 1 else 1 for stride, dilation in zip(strides, dilations, strict=True)]
    for axis, (dilation, own) in enumerate(zip(dilations, kept, strict=True), 2):
        weights = spread(weights, axis, dilation // own)
    phased = _phase_weights(weights, strides, groups)
    before, after, starts = list[Dim](), list[Dim](), list[Dim]()
    for axis, stride in enumerate(strides):
        reach = (phased.shape[2 + axis] - 1) * kept[axis]
        skipped = dims.minimum(crops[axis] // stride, reach)
        starts.append(crops[axis] - skipped * stride)
        before.append(reach - skipped)
        after.append(dims.maximum(dims.ceildiv(crops[axis] + lengths[axis], stride) - x.shape[2 + axis], 0))
    y = nn.conv(x, phased, None, kept, (before, after), groups)
    per_group = weights.shape[1]
    if bias is not None:
        bias = nn.conform(bias, [groups * per_group], "the bias needs one value for each output channel")
        bias = nn.broadcast(nn.reshape(bias, (groups, 1, per_group)), (groups, dims.product(strides), per_group))
        y = y + along(nn.reshape(bias, [bias.type.size]), 1, y.rank)
    y = _interleave(y, strides, groups, per_group)
    y = nn.strided_slice(y, (0, *starts, 0), (y.shape[0], *lengths, y.shape[-1]))
    return channels_first(y)


def _output_ranges(
    node: OnnxNode, space: Sequence[Dim], spans: Sequence[Dim], strides: Sequence[int]
) -> tuple[list[Dim], list[Dim]]:
    """Where the output starts in the uncropped result, and its length, on each space axis."""
    count = len(space)
    mode = node.choice("auto_pad", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    pads = per_axis(node, "pads", 2 * count, 0) if mode == "NOTSET" else [0] * 2 * count
    extra = per_axis(node, "output_padding", count, 0)
    wanted = node.attribute("output_shape")
    if wanted and len(wanted) not in (count, count + 2):
        raise ModelError(f"output_shape is {wanted}, but there are {count} space axes")
    crops, lengths = list[Dim](), list[Dim]()
    for axis, (size, span, stride) in enumerate(zip(space, spans, strides, strict=True)):
        whole = (size - 1) * stride + span + extra[axis]
        if wanted or mode.startswith("SAME"):
            lengths.append(wanted[axis - count] if wanted else size * stride)
            total = dims.maximum(whole - lengths[-1], 0)
            crops.append(total // 2 if mode == "SAME_UPPER" else total - total // 2)
        else:
            lengths.append(whole - pads[axis] - pads[count + axis])
            crops.append(pads[axis])
        nn.require_at_most(1, lengths[-1], "the output would be empty")
    return crops, lengths


def spread(x: Value, axis: int, dilation: int) -> Value:
    """Puts `dilation - 1` zeros between neighbours on an axis."""
    if dilation == 1:
        return x
    size = x.shape[axis]
    split = nn.reshape(x, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
    padded = nn.pad(split, [0] * split.rank, nn.replaced([0] * split.rank, axis + 1, dilation - 1))
    joined = nn.reshape(padded, nn.replaced(x.shape, axis, size * dilation))
    return nn.slice_axis(joined, axis, 0, dims.maximum((size - 1) * dilation + 1, 0))


def _phase_weights(weights: Value, strides: Sequence[int], groups: int) -> Value:
    """`[inputs, per_group, *window]` as `[groups * phases * per_group, inputs / groups, *taps]`."""
    inputs, per_group, *window = weights.shape
    taps = [dims.ceildiv(size, stride) for size, stride in zip(window, strides, strict=True)]
    missing = [count * stride - size for count, stride, size in zip(taps, strides, window, strict=True)]
    padded = nn.pad(weights, [0] * weights.rank, [0, 0, *missing])
    pairs = [size for pair in zip(taps, strides, strict=True) for size in pair]
    split = nn.reshape(padded, (groups, inputs // groups, per_group, *pairs))
    moved = nn.transpose(split, (0, *range(4, split.rank, 2), 2, 1, *range(3, split.rank, 2)))
    joined = nn.reshape(moved, (groups * dims.product(strides) * per_group, inputs // groups, *taps))
    return nn.strided_slice(joined, (0, 0, *(count - 1 for count in taps)), joined.shape, (1, 1, *[-1] * len(taps)))


def _interleave(y: Value, strides: Sequence[int], groups: int, per_group: Dim) -> Value:
    """Moves the phases from the channels into space. The result has channels last, where they move in whole runs."""
    batch, _, *space = y.shape
    count = len(space)
    split = nn.reshape(channels_last(y), (batch, *space, groups, *strides, per_group))
    pairs = [axis for position in range(1, count + 1) for axis in (position, position + count + 1)]
    moved = nn.transpose(split, (0, *pairs, count + 1, split.rank - 1))
    sizes = [size * stride for size, stride in zip(space, strides, strict=True)]
    return nn.reshape(moved, (batch, *sizes, groups * per_group))
