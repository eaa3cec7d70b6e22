"""Names the model's nodes at which a pass changed the values.

A pass may reorder a tensor's elements, so values are matched by sums that do not depend on their order. From the wrong
output, a search goes back through the values that only one of the two graphs has, to where they start.
"""

import contextlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tenon.errors import InputError
from tenon.ir.core import Graph, Node, Value
from tenon.ir.interpreter import Interpreter
from tenon.ir.types import Array
from tenon.tools.verify.trial import Trial

_MATCH = 1e-4

Sums = tuple[int, float, float]


class _Recorder(Interpreter):
    """Keeps the sums of each value the first time that it is computed."""

    def __init__(self, trial: Trial, graph: Graph) -> None:
        super().__init__(trial.seed)
        self.sums: dict[Value, Sums] = {}
        self._varying = set(graph.body.args)
        self._nodes = {node for block in _open_blocks(graph) for node in block}
        for node in graph.body.walk():
            self._varying.update(arg for region in node.regions for arg in region.args)
            if node.regions or not node.op.pure or self._varying.intersection(node.inputs):
                self._varying.update(node.outputs)
        with contextlib.suppress(InputError):
            trial.interpret(graph, self)

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> list[Array]:
        results = super().evaluate(node, inputs)
        for value, array in zip(node.outputs, results, strict=True):
            if node in self._nodes and value in self._varying and value not in self.sums:
                numbers = np.nan_to_num(array.astype(np.float64)).clip(-1e30, 1e30)
                self.sums[value] = (array.size, float(numbers.sum()), float(np.abs(numbers).sum()))
        return results


def _open_blocks(graph: Graph) -> list[list[Node]]:
    closed = {region for node in graph.body.walk() if node.op.isolated for region in node.regions}
    return [block.nodes for block in graph.body.blocks() if block not in closed]


def changed_nodes(trial: Trial, before: Graph, after: Graph, output: str) -> tuple[str, ...]:
    old, new = _Recorder(trial, before).sums, _Recorder(trial, after).sums
    position = before.output_names.index(output)
    results = before.body.results[position], after.body.results[position]
    nodes = _starts(results[0], _unmatched(old, new)) + _starts(results[1], _unmatched(new, old))
    nodes = nodes or [value.producer for value in results if value.producer]
    return tuple(dict.fromkeys(name for node in nodes for name in node.sources))


def _unmatched(these: dict[Value, Sums], others: dict[Value, Sums]) -> set[Value]:
    by_size = defaultdict(list)
    for size, total, magnitude in others.values():
        by_size[size].append((total, magnitude))
    return {
        value
        for value, (size, total, magnitude) in these.items()
        if all(abs(total - a) + abs(magnitude - b) > _MATCH * magnitude for a, b in by_size[size])
    }


def _starts(result: Value, unmatched: set[Value]) -> list[Node]:
    starts, seen, pending = [], set(), [result] if result in unmatched else []
    while pending:
        node = pending.pop().producer
        if node is None or node in seen:
            continue
        seen.add(node)
        earlier = [value for value in node.operands() if value in unmatched]
        pending += earlier
        if not earlier:
            starts.append(node)
    return starts
