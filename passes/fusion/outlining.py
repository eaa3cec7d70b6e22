"""Wraps all computation in `kernel.fused` nodes: one for each group, or with `fusion` off, for each op."""

from __future__ import annotations

from tenon.ir import nn
from tenon.ir.core import Block, Graph, Node, Value, copy_node
from tenon.ir.kernel import Fused
from tenon.ir.rewrite import count_uses, merge_sources
from tenon.ir.traits import Read
from tenon.ir.types import TensorType
from tenon.passes.fusion.attention import join_attention
from tenon.passes.fusion.groups import Group, find_groups
from tenon.passes.manager import Changes, Options
from tenon.passes.memory.ordering import order_for_low_peak


def form_kernels(graph: Graph, options: Options) -> Changes:
    changes = Changes()
    replaced: dict[Value, Value] = {}
    _outline(graph.body, options, replaced, changes)
    uses = count_uses(graph.body)
    for block in graph.body.blocks():
        block.nodes = [
            node
            for node in block.nodes
            if not (_is_inlined(node) and node.output in replaced and not uses[node.output])
        ]
    if "memory_optimization" in options.enabled:
        changes.update(blocks_reordered=order_for_low_peak(graph))
    return changes


def _is_inlined(node: Node | None) -> bool:
    """Single numbers are copied into each kernel that reads them."""
    return node is not None and isinstance(node.op, nn.Constant | nn.Dims) and node.output.type.size == 1


def _outline(block: Block, options: Options, replaced: dict[Value, Value], changes: Changes) -> None:
    groups = find_groups(block, fuse="fusion" in options.enabled, views="shape_optimization" in options.enabled)
    if {"fusion", "remapping"} <= options.enabled:
        join_attention(block, groups)
    nodes = []
    for node in block.nodes:
        group = groups.get(node)
        if group is None:
            node.inputs = [replaced.get(value, value) for value in node.inputs]
            for region in () if node.op.isolated else node.regions:
                _outline(region, options, replaced, changes)
            nodes.append(node)
        elif node is group.root:
            nodes.append(_kernel(group, replaced))
            replaced[node.output] = nodes[-1].output
            changes.update(kernels=1, ops_fused=len(group.members) - 1)
    block.nodes = nodes
    block.results = [replaced.get(value, value) for value in block.results]


def _kernel(group: Group, replaced: dict[Value, Value]) -> Node:
    body, operands = Block(), list[Value]()
    inner: dict[Value, Value] = {}
    members = group.members[::-1]
    for member in members:
        for value in member.inputs:
            if value in inner:
                continue
            if value.producer is not None and _is_inlined(value.producer) and not group.is_packed(value):
                body.nodes.append(copy_node(value.producer, inner))
                replaced[value] = value  # marks it for removal, unless something else reads it
            else:
                operands.append(value)
                inner[value] = Value(value.type)
                body.args.append(inner[value])
        body.nodes.append(copy_node(member, inner))
    result = group.root.output
    body.results = [inner[result]]

    assert isinstance(result.type, TensorType)
    in_place = tuple(
        position
        for position, value in enumerate(operands)
        if group.access(value).read is Read.ALIGNED
        and value.type.nbytes == result.type.nbytes
        and not group.is_attention
    )
    sources = merge_sources([*([group.anchor] if group.anchor else []), *members])
    inputs = [replaced.get(value, value) for value in operands]
    choice = group.leader.choice
    op = Fused(group.family, result.type, in_place, choice.variants if choice else ())
    return Node(op, inputs, [result.type], [body], sources)
