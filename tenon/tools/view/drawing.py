"""A graph as boxes and arrows, which the page and TensorBoard both show."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

from tenon.ir import nn
from tenon.ir.core import Block, Graph, Node, Value, attributes
from tenon.ir.kernel import Fused
from tenon.ir.traits import runs_at_load
from tenon.ir.weights.packed import PackedWeights
from tenon.runtime.module import Module

_MAX_ATTRIBUTE = 120


@dataclass
class Box:
    kind: str
    """input, output, op, kernel, control, or minor: a constant, a guard or arithmetic on those."""
    title: str
    names: Sequence[str]
    """The model's own names for it."""
    types: Sequence[str] = ()
    reads: list[int] = field(default_factory=list)
    """Positions of earlier boxes."""
    details: Sequence[str] = ()
    region: str = ""
    shapes: Sequence[Sequence[int]] = ()
    """Of its results, with -1 for a dynamic dim."""
    launched: bool = False
    seconds: float | None = None


def draw_graph(graph: Graph) -> list[Box]:
    drawing = _Drawing()
    for name, arg in zip(graph.input_names, graph.body.args, strict=True):
        drawing.add(Box("input", "input", [name]), [], [arg])
    drawing.block(graph.body, "")
    for name, result in zip(graph.output_names, graph.body.results, strict=True):
        drawing.add(Box("output", "output", [name], [str(result.type)]), [result], [])
    return drawing.boxes


def draw_module(module: Module) -> list[Box]:
    """A manifest has the order of the calls but not what they read, so each box follows the one before."""
    boxes = [Box("input", "input", [info.name], [_type(str(info), info.name)]) for info in module.inputs]
    last = list(range(len(boxes)))
    for launch in module.launches:
        boxes.append(Box("kernel", launch.family, launch.sources, reads=last, details=[launch.symbol], launched=True))
        last = [len(boxes) - 1]
    return boxes + [
        Box("output", "output", [info.name], [_type(str(info), info.name)], last) for info in module.outputs
    ]


def _type(described: str, name: str) -> str:
    return described.removeprefix(f"{name}: ")


class _Drawing:
    def __init__(self) -> None:
        self.boxes: list[Box] = []
        self._homes: dict[Value, int] = {}

    def add(self, box: Box, reads: Sequence[Value], results: Sequence[Value]) -> None:
        box.reads = list(dict.fromkeys(self._homes[value] for value in reads))
        box.types = box.types or [str(value.type) for value in results]
        box.shapes = [[dim if isinstance(dim, int) else -1 for dim in value.shape] for value in results]
        self._homes.update(dict.fromkeys(results, len(self.boxes)))
        self.boxes.append(box)

    def block(self, block: Block, region: str) -> None:
        for node in block.nodes:
            if isinstance(node.op, nn.RegionOp):
                self._control(node, region)
                continue
            box = Box("op", node.op.label, node.sources, details=_attributes(node), region=region)
            if isinstance(node.op, Fused):
                box = dataclasses.replace(_kernel(node, node.op), region=region)
            if self._is_minor(node):
                box.kind = "minor"
            self.add(box, node.inputs, node.outputs)

    def _is_minor(self, node: Node) -> bool:
        fixed = node.op.pure and all(self.boxes[self._homes[value]].kind == "minor" for value in node.inputs)
        return fixed or not node.outputs

    def _control(self, node: Node, outer: str) -> None:
        """The regions are drawn in line, and end in a box for the op."""
        name = node.sources[0] if node.sources else node.op.label
        parts = ("then", "else") if isinstance(node.op, nn.If) else ("body",)
        for part, block in zip(parts, node.regions, strict=True):
            region = f"{part} of {name}"
            if block.args:
                self.add(Box("control", "loop start", node.sources, region=region), node.inputs, block.args)
            self.block(block, region)
        reads = [*node.inputs, *(value for block in node.regions for value in block.results)]
        self.add(Box("control", node.op.label, node.sources, region=outer), reads, node.outputs)


def _kernel(node: Node, op: Fused) -> Box:
    members = [inner for inner in node.regions[0].nodes if not isinstance(inner.op, nn.Constant | nn.Dims)]
    labels = [inner.op.label for inner in members if not isinstance(inner.op, PackedWeights)]
    # A reshape only moves indices, so it is named where there is nothing else.
    title = " + ".join([label for label in labels if label != "reshape"] or labels) or op.family
    details = [f"family: {op.family}", *(f"{inner.op.label}: {inner.output.type}" for inner in members)]
    return Box("kernel", title, node.sources, details=details, launched=op.type.size != 0 and not runs_at_load(node))


def _attributes(node: Node) -> list[str]:
    if isinstance(node.op, nn.Constant):
        return [f"value: {node.op.value.tolist()}"] if node.op.value.size <= 8 else []
    return [f"{key}: {value}"[:_MAX_ATTRIBUTE] for key, value in attributes(node.op).items()]
