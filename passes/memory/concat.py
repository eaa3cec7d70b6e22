"""Has kernels write their results straight into the concatenation that is their only reader.

This needs constant sizes along the joined axis. The whole then has no symbol that each part lacks, so it can be
allocated wherever its first part was, and it is empty exactly when they are.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from tenon.ir import exec, nn
from tenon.ir.core import Block, Graph, Node, Value, copy_node, result_types
from tenon.ir.kernel import KernelBody
from tenon.ir.rewrite import count_uses


def write_into_concats(graph: Graph) -> None:
    """Changes an `exec` graph in place. Its buffers must not have been planned yet."""
    joiner = _Joiner(graph)
    for block in list(graph.body.blocks()):
        joiner.join(block)
    launched = {node.op.kernel: None for node in graph.body.walk() if isinstance(node.op, exec.Launch | exec.Derive)}
    others = [node for node in graph.body.nodes if not isinstance(node.op, exec.Kernel)]
    graph.body.nodes = [*(exec.define_kernel(name, joiner.bodies[name]) for name in launched), *others]


class _Joiner:
    def __init__(self, graph: Graph) -> None:
        self.bodies = exec.kernel_bodies(graph)
        self._uses = count_uses(graph.body)

    def join(self, block: Block) -> None:
        writers: dict[Value, Node] = {}
        replacements: dict[Node, list[Node]] = {}
        positions = {node: position for position, node in enumerate(block.nodes)}
        for node in block.nodes:
            if not isinstance(node.op, exec.Launch):
                continue
            body, whole = self.bodies[node.op.kernel], node.inputs[-1]
            direct = self._direct_parts(node, body, writers)
            if direct and (definition := _definition(whole)) and all(each in positions for each in definition):
                allocations = [each for writer in direct.values() for each in _definition(writer.inputs[-1])]
                replacements.update((each, []) for each in (*definition, *allocations))
                replacements[min(allocations, key=positions.__getitem__)] = definition
                replacements[node] = self._redirect(node, node.op, direct)
            elif body.family != "procedure" and not body.part and self._is_read_once(whole):
                writers[whole] = node
        block.nodes = [each for node in block.nodes for each in replacements.get(node, (node,))]

    def _is_read_once(self, buffer: Value) -> bool:
        return buffer.producer is not None and isinstance(buffer.producer.op, exec.Alloc) and self._uses[buffer] == 2

    def _direct_parts(self, launch: Node, body: KernelBody, writers: dict[Value, Node]) -> dict[Value, Node]:
        """The arguments of a concatenating kernel that another launch can write for it, with that launch."""
        concat = body.block.results[0].producer
        if body.family != "map" or body.part or concat is None or not isinstance(concat.op, nn.Concat):
            return {}
        if not all(isinstance(part.shape[concat.op.axis], int) for part in concat.inputs):
            return {}
        uses, parts = count_uses(body.block), set(concat.inputs)
        return {
            arg: writers[buffer]
            for arg, buffer in zip(body.block.args, launch.inputs, strict=False)
            if arg in parts and uses[arg] == 1 and buffer in writers
        }

    def _redirect(self, launch: Node, op: exec.Launch, direct: dict[Value, Node]) -> list[Node]:
        """Points the direct parts' writers at the whole, and returns a launch for each run of the other parts."""
        body, whole = self.bodies[op.kernel], launch.inputs[-1]
        concat = body.block.results[0].producer
        assert concat is not None and isinstance(concat.op, nn.Concat)
        axis, start, remaining = concat.op.axis, 0, []
        for writer, grouped in itertools.groupby(concat.inputs, direct.get):
            run = list(grouped)
            length = sum(_extent(value, axis) for value in run)
            part = (axis, start, _extent(whole, axis))
            start += length
            if writer is not None:
                assert isinstance(writer.op, exec.Launch)
                name = self._add(replace(self.bodies[writer.op.kernel], part=part))
                writer.op, writer.inputs[-1] = replace(writer.op, kernel=name, in_place=()), whole
                if len(body.block.nodes) == 1 and writer.sources:
                    writer.sources = tuple(dict.fromkeys((*writer.sources, *launch.sources)))
            elif length:
                block, args, nodes = _only(body.block, concat, run)
                name = self._add(replace(body, block=block, part=part))
                origins = tuple(op.origins[position] for position in nodes) if op.origins else ()
                operands = [*(launch.inputs[position] for position in args), whole]
                remaining.append(Node(exec.Launch(name, op.dims, (), origins), operands, [], (), launch.sources))
        return remaining

    def _add(self, body: KernelBody) -> str:
        self.bodies.setdefault(body.name, replace(body, block=body.block.copy()))
        return body.name


def _extent(value: Value, axis: int) -> int:
    extent = value.shape[axis]
    assert isinstance(extent, int)
    return extent


def _definition(buffer: Value) -> list[Node]:
    """The nodes that give a fresh buffer, from the pool or in an output. Empty for any other buffer."""
    match buffer.producer:
        case Node(exec.Alloc()) as allocation:
            return [allocation]
        case Node(exec.View(), [Value(Node(exec.Output()) as output)]) as view:
            return [output, view]
    return []


def _only(block: Block, concat: Node, parts: Sequence[Value]) -> tuple[Block, list[int], list[int]]:
    """A body that joins just these parts, and the positions of the arguments and nodes that it keeps."""
    needed, nodes = set(parts), []
    for position, node in reversed(list(enumerate(block.nodes))):
        if node.output in needed:
            needed.update(node.inputs)
            nodes.append(position)
    nodes.reverse()
    args = [position for position, arg in enumerate(block.args) if arg in needed]
    copies = {block.args[position]: Value(block.args[position].type) for position in args}
    result = Block(list(copies.values()))
    result.nodes = [copy_node(block.nodes[position], copies) for position in nodes]
    inputs = [copies[part] for part in parts]
    result.nodes.append(Node(concat.op, inputs, result_types(concat.op, inputs), (), concat.sources))
    result.results = [result.nodes[-1].output]
    return result, args, [*nodes, block.nodes.index(concat)]
