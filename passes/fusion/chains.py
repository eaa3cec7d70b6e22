"""Joins a depthwise convolution or a pooling to the convolutions around it, to run a band of lines at a time.

The tensors between them then stay in a cache, and take no room in the arena.
"""

from __future__ import annotations

import math

from tenon.ir import dims, nn
from tenon.ir.core import Block, Node, Value
from tenon.ir.packed_weights import KernelWeights, PackedWeights, StrassenWeights
from tenon.ir.types import is_float
from tenon.passes.fusion.groups import Group, find_users
from tenon.passes.patterns import only_widens

_MOST_LINKS = 3
_SHORTEST_LINE = 24
"""Shorter ones leave too much of a register tile empty."""
_WIDEST_WINDOW = 16


def find_chains(block: Block, groups: dict[Node, Group], cache_bytes: int) -> dict[Group, list[Group]]:
    """The chain of each group that is in one. The largest tensors are taken out of memory first."""
    users, pairs = find_users(block), list[tuple[Group, Group]]()
    for reader in dict.fromkeys(groups[node] for node in block.nodes if node in groups):
        if _runs_by_lines(reader) and (value := _image_of(reader, users)) and value.producer in groups:
            writer = groups[value.producer]
            is_large = _typical_bytes(value) > cache_bytes
            if is_large and _runs_by_lines(writer):
                pairs.append((writer, reader))

    chains: dict[Group, list[Group]] = {}
    for writer, reader in sorted(pairs, key=lambda pair: -_typical_bytes(pair[0].root.output)):
        chain = chains.get(writer, [writer]) + chains.get(reader, [reader])
        if len(chain) <= _MOST_LINKS and sum(map(_bytes_in_use, chain)) <= cache_bytes:
            chains.update(dict.fromkeys(chain, chain))
    return chains


def _runs_by_lines(group: Group) -> bool:
    """Whether its schedule can compute one line of the result alone, and cannot fail."""
    anchor = group.leader
    if not isinstance(op := anchor.op, nn.Windowed) or not op.channels_last or anchor.output.rank != 4:
        return False
    _, lines, length, _ = anchor.output.shape
    if dims.bounds(lines)[1] < 2 or _typical(length) < _SHORTEST_LINE or anchor.output.type.size == 0:
        return False
    if not all(node is anchor or isinstance(node.op, KernelWeights) or _is_safe(node) for node in group.members):
        return False
    if group.family != "conv":
        return group.family != "winograd" and all(
            isinstance(n, int) and n <= _WIDEST_WINDOW for n in _window_of(anchor)
        )
    packing = anchor.inputs[1].producer and anchor.inputs[1].producer.op
    is_plain = isinstance(packing, PackedWeights) and not isinstance(packing, StrassenWeights) and packing.width > 1
    return is_plain and isinstance(op, nn.Conv) and op.groups == 1


def _window_of(anchor: Node) -> dims.Shape:
    return anchor.op.window if isinstance(anchor.op, nn.Pool) else anchor.inputs[1].shape[2:]


def _is_safe(node: Node) -> bool:
    divides = node.op.label in ("div", "rem") and not is_float(node.output.dtype)
    return isinstance(node.op, nn.Elementwise | nn.Cast | nn.Gelu | nn.Silu | nn.Quantize) and not divides


def _image_of(reader: Group, users: dict[Value, list[Node | None]]) -> Value | None:
    """What its windows read, as that is stored, if nothing else reads it."""
    value = reader.leader.inputs[0]
    while len(users[value]) == 1:
        if (node := value.producer) is None or node not in reader.members:
            return value
        if not only_widens(node):
            break
        value = node.inputs[0]
    return None


def _typical(*sizes: dims.Dim) -> int:
    return math.prod(dims.guess(size, dims.TYPICAL_SIDE) for size in sizes)


def _typical_bytes(value: Value) -> int:
    """Of one image in the batch."""
    return _typical(*value.shape[1:]) * value.dtype.itemsize


def _bytes_in_use(group: Group) -> int:
    """Its weights, and the lines that it reads."""
    anchor = group.leader
    weights = (x for node in group.members if isinstance(node.op, KernelWeights) for x in node.inputs)
    line = _typical(*anchor.inputs[0].shape[2:]) * group.root.output.dtype.itemsize
    return sum(_typical(x.type.nbytes) for x in weights) + _typical(_window_of(anchor)[0]) * line
