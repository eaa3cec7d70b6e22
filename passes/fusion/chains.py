"""Joins neighbouring convolutions and poolings into one kernel, which runs them a band of lines at a time.

The tensors between them then stay in a cache, and take no room in the arena.
"""

from __future__ import annotations

import math

from tenon.ir import dims, nn
from tenon.ir.core import Block, Graph, Node, Value, copy_node
from tenon.ir.kernel import Fused, Link
from tenon.ir.rewrite import count_uses, merge_sources
from tenon.ir.types import TensorType, is_float
from tenon.ir.weights.packed import KernelWeights, PackedWeights, StrassenWeights
from tenon.passes.manager import Changes, Options
from tenon.passes.patterns import only_widens

_MOST_LINKS = 3
_SHORTEST_LINE = 24
"""Shorter ones leave too much of a register tile empty."""
_WIDEST_WINDOW = 16

Chain = list[Node]
"""Kernels, each of which is the only reader of the one before."""


def form_chains(graph: Graph, options: Options) -> Changes:
    changes, cache_bytes = Changes(), 0 if options.layouts is None else options.layouts.cache_bytes
    for block in list(graph.body.blocks()):
        chains = _find_chains(block, cache_bytes)
        block.nodes = [node for node in block.nodes if chains.get(node, [node])[-1] is node]
        for node in filter(chains.__contains__, block.nodes):
            _merge_into_last(chains[node])
            changes.update(chains=1, kernels_joined=len(chains[node]))
    return changes


def _find_chains(block: Block, cache_bytes: int) -> dict[Node, Chain]:
    """The chain of each kernel that is in one. The largest tensors are taken out of memory first."""
    able, pairs = dict.fromkeys(filter(_runs_by_lines, block.nodes)), list[tuple[Node, Node]]()
    uses = count_uses(block) if able else {}
    for reader in able:
        image = _image_of(reader)
        if image and image.producer and image.producer in able and uses[image] == 1:
            pairs += [(image.producer, reader)] if _image_bytes(image) > cache_bytes else []

    chains: dict[Node, Chain] = {}
    for writer, reader in sorted(pairs, key=lambda pair: -_image_bytes(pair[0].output)):
        chain = chains.get(writer, [writer]) + chains.get(reader, [reader])
        if len(chain) <= _MOST_LINKS and sum(map(_bytes_in_use, chain)) <= cache_bytes:
            chains.update(dict.fromkeys(chain, chain))
    return chains


def _merge_into_last(chain: Chain) -> None:
    body, operands, inner = Block(), list[Value](), dict[Value, Value]()
    for kernel in chain:
        (region,), op = kernel.regions, kernel.op
        assert isinstance(op, Fused)
        for operand, argument in zip(kernel.inputs, region.args, strict=True):
            if operand not in inner:
                operands.append(operand)
                body.args.append(inner.setdefault(operand, Value(operand.type)))
            inner[argument] = inner[operand]
        body.nodes += [copy_node(node, inner) for node in region.nodes]
        body.nodes.append(Node(Link(op.family, op.variants), [inner[region.results[0]]], [op.type]))
        inner[kernel.output] = body.nodes[-1].output
    body.results = [inner[kernel.output]]
    # The first source names the kernel, and a dense convolution takes most of a chain's time.
    kernel.sources = merge_sources(sorted(chain, key=lambda each: _family(each) != "conv"))
    kernel.op, kernel.inputs, kernel.regions = (
        Fused("chain", TensorType(kernel.output.dtype, kernel.output.shape)),
        operands,
        [body],
    )


def _family(node: Node) -> str:
    return node.op.family if isinstance(node.op, Fused) else ""


def _anchor(kernel: Node) -> Node:
    return next(node for node in kernel.regions[0].nodes if isinstance(node.op, nn.Windowed))


def _window_of(anchor: Node) -> dims.Shape:
    return anchor.op.window if isinstance(anchor.op, nn.Pool) else anchor.inputs[1].shape[2:]


def _runs_by_lines(kernel: Node) -> bool:
    """Whether its schedule can compute one line of the result alone, and cannot fail."""
    if _family(kernel) not in ("conv", "depthwise", "pool"):
        return False
    anchor = _anchor(kernel)
    if not isinstance(op := anchor.op, nn.Windowed) or not op.channels_last or anchor.output.rank != 4:
        return False
    _, lines, length, _ = anchor.output.shape
    if dims.bounds(lines)[1] < 2 or _typical(length) < _SHORTEST_LINE or anchor.output.type.size == 0:
        return False
    if not all(node is anchor or _is_safe(node) for node in kernel.regions[0].nodes):
        return False
    if _family(kernel) != "conv":
        return all(isinstance(n, int) and n <= _WIDEST_WINDOW for n in _window_of(anchor))
    packing = anchor.inputs[1].producer and anchor.inputs[1].producer.op
    is_plain = isinstance(packing, PackedWeights) and not isinstance(packing, StrassenWeights) and packing.width > 1
    return is_plain and isinstance(op, nn.Conv) and op.groups == 1


def _is_safe(node: Node) -> bool:
    if isinstance(node.op, nn.Elementwise):
        return node.op.kind not in ("div", "rem") or is_float(node.output.dtype)
    return isinstance(node.op, nn.Constant | KernelWeights | nn.Cast | nn.Gelu | nn.Silu | nn.Quantize)


def _image_of(kernel: Node) -> Value | None:
    """The operand that its windows read, if it reads that in no other way."""
    (region,), value = kernel.regions, _anchor(kernel).inputs[0]
    uses = count_uses(region)
    while uses[value] == 1:
        if value.producer is None:
            return kernel.inputs[region.args.index(value)]
        if not only_widens(value.producer):
            break
        value = value.producer.inputs[0]
    return None


def _typical(*sizes: dims.Dim) -> int:
    """A dynamic image is taken to be small, since a chain slows down layers whose tensors stay in the cache anyway."""
    return math.prod(map(dims.guess, sizes))


def _image_bytes(value: Value) -> int:
    """Of one in the batch."""
    return _typical(*value.shape[1:]) * value.dtype.itemsize


def _bytes_in_use(kernel: Node) -> int:
    """Its weights, and the lines that it reads."""
    anchor = _anchor(kernel)
    weights = (x for node in kernel.regions[0].nodes if isinstance(node.op, KernelWeights) for x in node.inputs)
    lines = _typical(_window_of(anchor)[0], *anchor.inputs[0].shape[2:]) * kernel.output.dtype.itemsize
    return sum(_typical(x.type.nbytes) for x in weights) + lines
