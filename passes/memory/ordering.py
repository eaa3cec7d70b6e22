"""Reorders the kernels of each block so that fewer bytes are alive at once.

Nothing moves across a node that binds a symbol or has an effect, so a kernel still runs after the guards that it
relies on. Between two such nodes, the next kernel is always the one that adds the least memory.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tenon.ir import nn
from tenon.ir.core import Block, Graph, Node, Value
from tenon.ir.kernel import Fused
from tenon.ir.traits import runs_at_load
from tenon.passes.memory.arena_layout import typical_bytes

_WORTHWHILE = 0.95
"""Sizes are partly guessed, and the model's own order tends to suit the caches, so a small gain is not taken."""


def order_for_low_peak(graph: Graph) -> int:
    """Changes the graph in place, and returns how many blocks it reordered."""
    return _order(graph.body, results_are_held=False)


def _order(block: Block, results_are_held: bool) -> int:
    regions = (region for node in block.nodes if not node.op.isolated for region in node.regions)
    count = sum(_order(region, results_are_held=True) for region in regions)

    usage = _Usage(block, results_are_held)
    stretches = list(_stretches(block.nodes))
    before = usage.peaks(stretches)
    proposals = usage.greedy(stretches)
    lowest = max(map(min, before, usage.peaks(proposals)), default=0)
    if lowest >= _WORTHWHILE * max(before, default=0):
        return count
    chosen = (new if peak > lowest else old for old, new, peak in zip(stretches, proposals, before, strict=True))
    block.nodes = [node for stretch in chosen for node in stretch]
    return count + 1


def _stretches(nodes: Sequence[Node]) -> Iterator[list[Node]]:
    """Runs of nodes that may be put in any order that their operands allow."""
    stretch: list[Node] = []
    for node in nodes:
        if node.op.binds or node.has_effects or isinstance(node.op, nn.RegionOp):
            yield from (stretch, [node])
            stretch = []
        else:
            stretch.append(node)
    yield stretch


class _Usage:
    """Which of a block's own buffers each node reads. A view stands for the buffer that it looks into."""

    def __init__(self, block: Block, results_are_held: bool) -> None:
        self._bases: dict[Value, Value] = {}
        self._sizes: dict[Value, int] = {}
        self._reads: dict[Node, list[Value]] = {}
        for node in block.nodes:
            if isinstance(node.op, nn.Reshape):
                self._bases[node.output] = self._base(node.inputs[0])
            elif not isinstance(node.op, nn.Constant) and not runs_at_load(node):
                self._sizes.update((value, typical_bytes(value.type)) for value in node.outputs)
        self._results = set(map(self._base, block.results))
        for result in () if results_are_held else self._results:
            self._sizes.pop(result, None)  # A model's outputs are in the caller's memory.
        for node in block.nodes:
            bases = dict.fromkeys(map(self._base, node.operands()))
            self._reads[node] = [base for base in bases if base in self._sizes and base not in self._results]

    def _base(self, value: Value) -> Value:
        return self._bases.get(value, value)

    def _readers(self) -> defaultdict[Value, set[Node]]:
        readers: defaultdict[Value, set[Node]] = defaultdict(set)
        for node, bases in self._reads.items():
            for base in bases:
                readers[base].add(node)
        return readers

    def _written(self, node: Node) -> int:
        return sum(self._sizes.get(value, 0) for value in node.outputs)

    def peaks(self, stretches: list[list[Node]]) -> list[int]:
        readers, alive, peaks = self._readers(), 0, []
        for stretch in stretches:
            peak = alive
            for node in stretch:
                dying = {base for base in self._reads[node] if len(readers[base]) == 1}
                positions = node.op.in_place if isinstance(node.op, Fused) else ()
                overwrites = any(self._base(node.inputs[position]) in dying for position in positions)
                peak = max(peak, alive + (0 if overwrites else self._written(node)))
                alive += self._written(node) - sum(self._sizes[base] for base in dying)
                for base in self._reads[node]:
                    readers[base].remove(node)
            peaks.append(peak)
        return peaks

    def greedy(self, stretches: list[list[Node]]) -> list[list[Node]]:
        readers = self._readers()
        return [self._greedy(stretch, readers) for stretch in stretches]

    def _greedy(self, nodes: list[Node], readers: defaultdict[Value, set[Node]]) -> list[Node]:
        positions = {node: position for position, node in enumerate(nodes)}
        growth = {
            node: self._written(node) - sum(self._sizes[base] for base in self._reads[node] if len(readers[base]) == 1)
            for node in nodes
        }
        waiting = dict.fromkeys(nodes, 0)
        users: defaultdict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            for value in node.inputs:
                if value.producer in positions:
                    users[value.producer].append(node)
                    waiting[node] += 1

        # A node is offered again whenever its growth falls, and only its first turn counts.
        ready = sorted((growth[node], positions[node]) for node in nodes if not waiting[node])
        done: dict[Node, None] = {}
        while ready:
            node = nodes[heapq.heappop(ready)[1]]
            if node in done:
                continue
            done[node] = None
            changed = users[node]
            for user in changed:
                waiting[user] -= 1
            for base in self._reads[node]:
                readers[base].remove(node)
                if len(readers[base]) == 1 and (last := next(iter(readers[base]))) in positions:
                    growth[last] -= self._sizes[base]
                    changed.append(last)
            for other in changed:
                if not waiting[other]:
                    heapq.heappush(ready, (growth[other], positions[other]))
        return list(done)
