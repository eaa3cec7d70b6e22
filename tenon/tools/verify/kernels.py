"""Runs each fused kernel compiled and alone, in the place where the interpreter meets it."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from tenon.errors import InputError
from tenon.ir import dims, nn
from tenon.ir.core import Block, Graph, Node, Value
from tenon.ir.interpreter import Interpreter
from tenon.ir.kernel import Fused, KernelBody, canonical
from tenon.ir.types import I64, Array, TensorType
from tenon.runtime.module import Module
from tenon.runtime.session import Session
from tenon.tools.verify.results import Culprit
from tenon.tools.verify.tolerance import Tolerance, first_difference


class KernelRunner:
    """Compiles each distinct kernel into a module of its own. `build` takes a graph in the `kernel` dialect."""

    def __init__(self, build: Callable[[Graph], Module], device: str | None = None) -> None:
        self._build, self._device = build, device
        self._modules: dict[str, Module] = {}

    def module(self, node: Node) -> Module:
        body, _ = canonical(node)
        if body.key not in self._modules:
            assert isinstance(node.op, Fused)
            self._modules[body.key] = self._build(_graph_of(node.op, body))
        return self._modules[body.key]

    def run(self, node: Node, operands: Sequence[Array], interpreter: Interpreter) -> Array:
        feeds = {f"operand{position}": np.ravel(array) for position, array in enumerate(operands)}
        if symbols := canonical(node)[1]:
            feeds["dims"] = np.array([interpreter.symbols[symbol] for symbol in symbols], I64)
        with Session(self.module(node), device=self._device) as session:
            return session.run(feeds)["result"]


def _graph_of(op: Fused, body: KernelBody) -> Graph:
    """The dims stay symbolic, so that the code is the same as in the whole model.

    They need not stand alone in any operand's shape, so they are an input, and the operands come flat.
    """
    block, names, operands = Block(), [], []
    if body.symbols:
        names.append("dims")
        block.args.append(Value(TensorType(I64, (len(body.symbols),))))
        block.nodes.append(Node(nn.BindDims(body.symbols), block.args, []))
    for position, arg in enumerate(body.block.args):
        size = arg.type.size if arg.type.is_static else dims.symbol(f"size{position}")
        names.append(f"operand{position}")
        block.args.append(Value(TensorType(arg.dtype, (size,))))
        block.nodes.append(Node(nn.Reshape(arg.shape), block.args[-1:], [arg.type]))
        operands.append(block.nodes[-1].output)
    (result,) = body.block.results
    assert isinstance(result.type, TensorType)
    block.nodes.append(Node(dataclasses.replace(op, type=result.type), operands, [result.type], [body.block.copy()]))
    block.results = list(block.nodes[-1].outputs)
    return Graph(block, names, ["result"])


def _is_launched(node: Node) -> bool:
    return isinstance(node.op, Fused) and node.output.type.size != 0


class KernelChecker(Interpreter):
    """Goes on with its own values, so that each kernel is judged on right operands. Keeps the first that is wrong."""

    def __init__(self, seed: int, runner: KernelRunner, tolerance: Tolerance) -> None:
        super().__init__(seed)
        self.culprit: Culprit | None = None
        self._runner, self._tolerance = runner, tolerance

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> list[Array]:
        results = super().evaluate(node, inputs)
        if self.culprit is None and _is_launched(node):
            compared = self._tolerance.compare_run(
                lambda: {"result": self._runner.run(node, inputs, self)}, {"result": results[0]}
            )
            if difference := first_difference(compared):
                name = self._runner.module(node).launches[0].symbol
                ops = ", ".join(inner.op.label for inner in node.regions[0].nodes if inner.inputs)
                detail = f"The kernel {name} ({ops}) is wrong on right operands: {difference.detail}."
                self.culprit = Culprit("kernel", name, node.sources, detail)
        return results


class KernelChain(Interpreter):
    """Goes on with the compiled kernels' values. That is the module, but for its host program and memory plan."""

    def __init__(self, seed: int, runner: KernelRunner) -> None:
        super().__init__(seed)
        self._runner = runner

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> list[Array]:
        if not _is_launched(node):
            return super().evaluate(node, inputs)
        try:
            return [self._runner.run(node, inputs, self)]
        except InputError as error:
            raise InputError(f"nodes {list(node.sources)}: {error}") from None
