"""What a pass is, and how a list of them runs."""

from __future__ import annotations

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from tenon.ir.choices import Choice
from tenon.ir.core import Block, Graph
from tenon.ir.dims import Dim, Shape
from tenon.ir.nn import Conv
from tenon.ir.types import Array, DType
from tenon.ir.verifier import verify
from tenon.ir.weights.packed import IntegerPanels
from tenon.ir.weights.winograd import WinogradIntegers, WinogradWeights

log = logging.getLogger("tenon.passes")

Changes = Counter[str]
"""What a pass did, and how often."""


class Layouts(Protocol):
    """How a target's schedules want constant weights stored."""

    @property
    def tests_borders(self) -> bool:
        """Whether a dense convolution reads its input where it lies, with any padding and strides."""

    @property
    def pixel_bytes(self) -> int:
        """What the channels of a convolution's input should fill at the least."""

    @property
    def rounds_blocks(self) -> bool:
        """Whether a product with `BlockPanels` rounds its left operand by itself, and sums in integers."""

    @property
    def cache_bytes(self) -> int:
        """What a chain of layers may keep at hand between its lines. 0 if there are no chains."""

    def choosing(self, choice: Choice | None) -> Layouts:
        """The same, for a node that tuning may have made a choice for."""

    def panel_width(self, rows: Dim, columns: Dim, depth: Dim, dtype: DType) -> int: ...

    def integer_panels(self, rows: Dim, columns: int, depth: int, weights: Array, mostly_small: bool) -> IntegerPanels:
        """`weights` has one row for each column, along the depth."""

    def strassen_width(self, rows: Dim, columns: int, depth: int) -> int | None:
        """Of the panels. None where the plain product is about as fast."""

    def winograd(self, op: Conv, weights: tuple[int, ...], result: Shape) -> WinogradWeights | None:
        """None where the direct convolution is about as fast."""

    def integer_winograd(self, op: Conv, weights: Array, result: Shape) -> WinogradIntegers | None:
        """The same for integer weights, among the tiles that are exact for them."""


@dataclass(frozen=True)
class Options:
    enabled: frozenset[str]
    layouts: Layouts | None = None


@dataclass(frozen=True)
class Pass:
    name: str
    run: Callable[[Graph, Options], Changes]
    """Changes the graph in place."""
    switch: str | None = None
    """The optimizer that turns it on. A pass without one always runs."""


@dataclass(frozen=True)
class Report:
    name: str
    changes: Changes
    nodes_before: int
    nodes_after: int
    seconds: float

    def __str__(self) -> str:
        changes = ", ".join(f"{what.replace('_', ' ')}: {count}" for what, count in self.changes.items() if count)
        return f"{self.nodes_before} -> {self.nodes_after} nodes" + (f" ({changes})" if changes else "")


def run_passes(
    graph: Graph, passes: Sequence[Pass], options: Options, after_each: Callable[[Report], None] = lambda report: None
) -> None:
    """Runs those that are switched on. With TENON_VERIFY=1 in the environment, verifies the graph after each."""
    for step in passes:
        if step.switch is not None and step.switch not in options.enabled:
            continue
        before, start = _count_nodes(graph.body), time.perf_counter()
        changes = step.run(graph, options)
        report = Report(step.name, changes, before, _count_nodes(graph.body), time.perf_counter() - start)
        log.info("%s: %s in %.3f s", step.name, report, report.seconds)
        if is_verifying():
            verify(graph)
        after_each(report)


def is_verifying() -> bool:
    return os.environ.get("TENON_VERIFY") == "1"


def _count_nodes(block: Block) -> int:
    inner = (region for node in block.nodes if not node.op.isolated for region in node.regions)
    return len(block.nodes) + sum(map(_count_nodes, inner))
