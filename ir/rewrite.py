"""The rewrite driver: applies rules until none fires, in time linear in the graph for each sweep."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar

from tenon.ir.builder import Builder, unused_serials
from tenon.ir.core import Block, Graph, Node, Op, Value

Rule = Callable[[Node], Value | Sequence[Value] | None]
"""Builds and returns what replaces the node's results, or returns None. What it built in vain is dropped."""

MAX_SOURCES = 8
_MAX_SWEEPS = 8
_ERASED = Op()
_driver: ContextVar[_Driver] = ContextVar("driver")


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Counter[str]:
    """Changes the graph in place, outside kernels. Returns how often each rule fired."""
    driver = _Driver(graph, rules)
    token = _driver.set(driver)
    try:
        for _ in range(_MAX_SWEEPS):
            before = driver.fired.total()
            driver.sweep(graph.body)
            driver.drop_erased(graph.body)
            if driver.fired.total() == before:
                break
    finally:
        _driver.reset(token)
    return driver.fired


def has_one_use(value: Value) -> bool:
    """For rules. Being a result of a block counts as a use.

    False for a value from outside the current region, since a rule that absorbed it could move work into a loop.
    """
    driver = _driver.get()
    return driver.uses[value] == 1 and driver.homes.get(value.producer, driver.block) is driver.block


def use_count(value: Value) -> int:
    return _driver.get().uses[value]


def count_uses(block: Block) -> Counter[Value]:
    return Counter([*(value for node in block.nodes for value in node.operands()), *block.results])


def merge_sources(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in nodes for name in node.sources))[:MAX_SOURCES]


class _Driver:
    def __init__(self, graph: Graph, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self.uses = count_uses(graph.body)
        self.serials = unused_serials(graph)
        self.fired: Counter[str] = Counter()
        self.replaced: dict[Value, Value] = {}
        self.erased: set[Node] = set()
        self.block = graph.body
        self.homes: dict[Node | None, Block] = {}

    def current(self, value: Value) -> Value:
        while value in self.replaced:
            value = self.replaced[value]
        return value

    def sweep(self, block: Block) -> None:
        pending, block.nodes = block.nodes[::-1], []
        while pending:
            node = pending.pop()
            if node in self.erased:
                continue
            node.inputs = [self.current(v) for v in node.inputs]
            for region in () if node.op.isolated else node.regions:
                self.sweep(region)
                self.drop_erased(region)
            self.block = self.homes[node] = block
            built = self.apply(node)
            if built is None:
                block.nodes.append(node)
            else:
                pending += reversed(built)
        block.results = [self.current(v) for v in block.results]

    def apply(self, node: Node) -> list[Node] | None:
        """The nodes that take this one's place, if a rule fires."""
        with Builder(sources=node.sources) as builder:
            builder.serials = self.serials
            for rule in self.rules:
                result = rule(node)
                if result is not None:
                    self.fired[getattr(rule, "__name__", "rule")] += 1
                    self.replace(node, [result] if isinstance(result, Value) else result, builder.block.nodes)
                    return builder.block.nodes
                builder.block.nodes.clear()
                builder.facts.clear()
        return None

    def replace(self, node: Node, results: Sequence[Value], built: list[Node]) -> None:
        for new_node in built:
            self.uses.update(new_node.operands())
        for old, new in zip(node.outputs, results, strict=True):
            assert old.type == new.type, f"a rewrite of {node} changed {old.type} to {new.type}"
            self.replaced[old] = new
            if node.choice is not None and new.producer is not None and new.producer in built:
                new.producer.choice = node.choice
            self.uses[new] += self.uses.pop(old, 0)
        gone = self.erase(node)
        for new_node in reversed(built):
            if new_node not in self.erased and self.is_dead(new_node):
                self.erase(new_node)
        sources = merge_sources([*reversed(gone)])
        for dead in gone:
            dead.op = _ERASED  # frees a folded constant now, though the node lingers in cycles
        for new_node in built:
            if new_node.sources == node.sources:
                new_node.sources = sources

    def is_dead(self, node: Node) -> bool:
        return not (node.has_effects or node.op.binds or any(self.uses[v] for v in node.outputs))

    def erase(self, node: Node) -> list[Node]:
        """Removes the node, and those that only it kept alive."""
        self.erased.add(node)
        gone = [node]
        for dead in gone:
            # `operands` already covers the nodes in its regions. Erasing them too would release their uses twice.
            inner = {nested for region in dead.regions for nested in region.walk()}
            for value in map(self.current, list(dead.operands())):
                self.uses[value] -= 1
                producer = value.producer
                if producer is None or producer in inner or producer in self.erased:
                    continue
                if self.is_dead(producer):
                    self.erased.add(producer)
                    gone.append(producer)
        return gone

    def drop_erased(self, block: Block) -> None:
        block.nodes = [node for node in block.nodes if node not in self.erased]
