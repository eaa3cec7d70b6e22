"""Joins three groups into one: a matrix product, a row-wise step such as softmax, and a second product."""

from tenon.ir import nn
from tenon.ir.core import Block, Node, Value
from tenon.ir.traits import Read
from tenon.ir.types import compute_type
from tenon.ir.weights.packed import KernelWeights
from tenon.passes.fusion.groups import Group, find_users


def join_attention(block: Block, groups: dict[Node, Group], will_pack: bool = False) -> None:
    """The scores then never leave the cache. Whatever scales or masks them is already in those groups.

    With `will_pack`, constant weights count as already packed.
    """
    users, order = find_users(block), {node: position for position, node in enumerate(block.nodes)}

    def only_for(value: Value, reader: Group) -> Group | None:
        """The group that computes the value, if nothing but the reader needs it."""
        group = groups.get(value.producer) if value.producer else None
        is_private = all(user is not None and groups.get(user) is reader for user in users[value])
        return group if is_private and group is not reader else None

    def is_plain_product(group: Group) -> bool:
        if group.family != "matmul" or (will_pack and nn.constant_of(group.leader.inputs[1]) is not None):
            return False
        return not any(isinstance(node.op, KernelWeights) for node in group.members)

    for node in block.nodes:
        if not isinstance(node.op, nn.MatMul) or not is_plain_product(mixing := groups[node]):
            continue
        weights = node.inputs[0]
        rows = only_for(weights, mixing) if users[weights] == [node] else None
        if rows is None or rows.family != "rows" or rows.row_axes != (weights.rank - 1,):
            continue
        for value in list(rows.accesses):
            scores = only_for(value, rows) if rows.access(value).read is Read.ALIGNED else None
            if scores is not None and is_plain_product(scores) and _feeds(scores, node):
                mixing.members = sorted(mixing.members + rows.members + scores.members, key=order.__getitem__)[::-1]
                mixing.is_attention = True
                groups.update(dict.fromkeys(mixing.members, mixing))
                break


def _feeds(scores: Group, second: Node) -> bool:
    """Whether both products have the same rows and batches, with the scores left in place between them."""
    first = scores.anchor
    assert first is not None
    return (
        scores.access(first.output).read is Read.ALIGNED
        and first.output.shape[:-1] == second.output.shape[:-1]
        and first.inputs[1].shape[:-2] == second.inputs[1].shape[:-2]
        and compute_type(first.output.dtype) == compute_type(second.output.dtype)
    )
