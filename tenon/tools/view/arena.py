"""Where each buffer lies in the arena, and during which kernel calls."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from tenon.ir import dims, exec
from tenon.ir.core import Block, Graph, Node, Value
from tenon.ir.dims import Dim, Expr


@dataclass
class Buffer:
    names: tuple[str, ...]
    type: str
    offset: int
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Arena:
    size: int
    calls: int
    buffers: list[Buffer]


def chart_arena(graph: Graph, sizes: Mapping[Expr, int]) -> Arena:
    """For a planned `exec` graph, with these sizes for its inputs' symbols."""
    walk = _Walk(sizes)
    walk.block(graph.body)
    start = 0
    for _, buffers in sorted(walk.segments.items()):
        length = exec.aligned(max(buffer.offset + buffer.size for buffer in buffers))
        for buffer in buffers:
            buffer.offset += start
        start += length
    return Arena(start, walk.calls, [buffer for buffers in walk.segments.values() for buffer in buffers])


class _Walk:
    def __init__(self, sizes: Mapping[Expr, int]) -> None:
        self.segments: defaultdict[int, list[Buffer]] = defaultdict(list)
        self.calls = 0
        self._sizes = sizes
        self._buffers: dict[Value, Buffer] = {}

    def block(self, block: Block) -> None:
        for node in block.nodes:
            if isinstance(node.op, exec.Place):
                self._place(node, node.op)
            elif node.op.pure and node.inputs and node.inputs[0] in self._buffers:
                self._buffers[node.output] = self._buffers[node.inputs[0]]
            elif isinstance(node.op, exec.Control):
                outer = [self._buffers[value] for value in node.operands() if value in self._buffers]
                for region in node.regions:
                    self.block(region)
                for buffer in outer:
                    buffer.last = max(buffer.last, self.calls - 1)
            elif isinstance(node.op, exec.Launch):
                for value in node.inputs:
                    if value in self._buffers:
                        self._buffers[value].last = self.calls
                self.calls += 1

    def _place(self, node: Node, op: exec.Place) -> None:
        offset, size = self._bytes(op.offset), self._bytes(op.type.nbytes)
        buffer = Buffer(node.sources, str(op.type), offset, size, self.calls, self.calls)
        self._buffers[node.output] = buffer
        self.segments[op.segment].append(buffer)

    def _bytes(self, size: Dim) -> int:
        try:
            return max(0, dims.bounds(dims.substitute(size, self._sizes))[0])
        except ZeroDivisionError:
            return 0
