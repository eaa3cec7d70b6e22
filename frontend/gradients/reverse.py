"""Builds, after some nodes, those that carry a gradient from their results back to their operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenon.errors import UnsupportedError
from tenon.ir import nn
from tenon.ir.builder import current, emit, source
from tenon.ir.core import Block, Node, Op, Value
from tenon.ir.inlining import inline
from tenon.ir.types import is_float


@dataclass(frozen=True)
class Step:
    """One node, on the way back."""

    node: Node
    gradient: Value
    """By its result."""
    varies: Sequence[bool]
    """Whether each operand depends on what is differentiated by."""


Rule = Callable[[Any, Step, int], Value]
"""From the op, the step and an operand's position, to the gradient by that operand, or one that broadcasts from it."""

_RULES: dict[type[Op], Rule] = {}


def rule(op: type[Op]) -> Callable[[Rule], Rule]:
    return lambda function: _RULES.setdefault(op, function)


def no_gradient(node: Node, what: str = "") -> UnsupportedError:
    where = f" (in {node.sources[0]!r})" if node.sources else ""
    advice = "Keep it out of the differentiated part, or put `tenon.stop_gradient` around its operands."
    return UnsupportedError(f"the op {what or node.op.label}{where} has no gradient. {advice}")


def zeros_like(x: Value) -> Value:
    return nn.broadcast(nn.constant(0, x.dtype), x.shape)


def backward(nodes: Sequence[Node], seeds: Mapping[Value, Value], by: Sequence[Value]) -> list[Value]:
    """The gradient by each of `by`, given those by some results of the nodes. Only floats carry one."""
    varying = set(by)
    for node in nodes:
        if not varying.isdisjoint(node.operands()):
            varying.update(value for value in node.outputs if is_float(value.dtype))
    gradients = {value: seed for value, seed in seeds.items() if value in varying}
    for node in reversed(nodes):
        given = {value: gradients.pop(value) for value in node.outputs if value in gradients}
        with source(*(f"gradient of {name}" for name in node.sources)):
            for operand, part in _through(node, given, varying) if given else ():
                gradients[operand] = gradients[operand] + part if operand in gradients else part
    return [gradients[value] if value in gradients else zeros_like(value) for value in by]


def _through(node: Node, given: dict[Value, Value], varying: set[Value]) -> list[tuple[Value, Value]]:
    op, wanted = node.op, [value for value in dict.fromkeys(node.operands()) if value in varying]
    if found := next((_RULES[kind] for kind in type(op).__mro__ if kind in _RULES), None):
        step = Step(node, given[node.output], [x in varying for x in node.inputs])
        return [(x, _summed_to(found(op, step, n), x)) for n, x in enumerate(node.inputs) if x in varying]
    if isinstance(op, nn.Composite):
        parts = _again(node, lambda: [op.expand(node.inputs)], given, wanted)
    elif isinstance(op, nn.If | nn.Call):
        # What a region computed is gone, so it runs again.
        if any(isinstance(inner.op, nn.RandomKey) for region in node.regions for inner in region.walk()):
            raise no_gradient(node, f"{op.label}, with random numbers inside,")

        def branch(region: Block) -> Callable[[], list[Value]]:
            return lambda: _again(node, lambda: inline(_quiet(region)), given, wanted)

        branches = [branch(region) for region in node.regions]
        parts = nn.cond(node.inputs[0], *branches) if isinstance(op, nn.If) else branches[0]()
    else:
        raise no_gradient(node)
    return list(zip(wanted, parts, strict=True))


def _again(node: Node, build: Callable[[], list[Value]], given: dict[Value, Value], by: list[Value]) -> list[Value]:
    """The gradients through other nodes that compute what this one does."""
    start, seeds = len(current().block.nodes), dict[Value, Value]()
    for output, result in zip(node.outputs, build(), strict=True):
        if output in given:
            seed = nn.retype(given[output], result.shape)
            seeds[result] = seeds[result] + seed if result in seeds else seed
    return backward(current().block.nodes[start:], seeds, by)


def _quiet(region: Block) -> Block:
    copy = region.copy()
    for block in copy.blocks():
        block.nodes = [node for node in block.nodes if not isinstance(node.op, nn.Print)]
    return copy


def _summed_to(gradient: Value, x: Value) -> Value:
    """Undoes the broadcasting of an operand."""
    shape = (1,) * (gradient.rank - x.rank) + x.shape
    total = nn.reduce("sum", gradient, [n for n, dim in enumerate(shape) if dim == 1 != gradient.shape[n]])
    return total if total.shape == x.shape else emit(nn.Reshape(x.shape), total)
