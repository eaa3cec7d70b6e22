"""Builds what the tuner measures, by the passes and schedules that `tenon.compile` uses."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from tenon import compiler
from tenon.autotune.measure import node
from tenon.autotune.measure.programs import Compiled
from tenon.autotune.measure.seeds import WEIGHT_PERIODS, Noise
from tenon.backends import codegen
from tenon.backends.kernel import CompiledKernel
from tenon.backends.link.bundle import Bundle
from tenon.backends.targets import Target
from tenon.ir import nn
from tenon.ir.choices import Choice, Knobs, Parameters, Variant
from tenon.ir.core import Graph, Node
from tenon.ir.text.parser import parse_graph
from tenon.ir.types import is_float
from tenon.passes import pipeline
from tenon.passes.manager import Options, run_passes
from tenon.runtime.artifact import Artifact, assemble


@dataclass(frozen=True)
class KernelRecipe:
    """One kernel as a model of its own, with seeded weights: the user's never leave their machine for a trial."""

    text: str
    leader: int
    weights: tuple[int, ...]
    lowest: float
    target: Target
    enabled: frozenset[str]
    layout: Parameters
    variants: tuple[Variant, ...]

    def __call__(self) -> Compiled:
        graph = parse_graph(self.text)
        graph.body.nodes[self.leader].choice = choice = Choice(Knobs(self.layout), self.variants)
        for position in reversed(self.weights):
            self._fill(graph, position)
        artifact, kernels = lower(graph, Options(self.enabled, codegen.layouts(self.target)), self.target)
        digest = hashlib.sha256()
        for kernel in kernels:
            code = (
                kernel.launch.source.replace(kernel.launch.entry, "").encode() if kernel.launch else kernel.object_code
            )
            digest.update(code.replace(kernel.symbol.encode(), b"") + str(kernel.work).encode())
        knobs = *choice.layout.asked.values(), *(kernels[-1].knobs if kernels else ())
        return Compiled(artifact.library, artifact.weights, knobs, digest.hexdigest())

    def _fill(self, graph: Graph, position: int) -> None:
        value, _ = graph.body.args.pop(position), graph.input_names.pop(position)
        shape = tuple(dim for dim in value.shape if isinstance(dim, int))
        # Sums stay near 1, so that an activation does not flatten them and hide an error.
        array = Noise(value.dtype, shape, self.lowest).array(1000 + position, WEIGHT_PERIODS)
        if is_float(value.dtype):
            array = array / math.sqrt(math.prod(shape) / max(shape))
        value.producer = Node(nn.Constant(np.asarray(array, value.dtype)), [], [])
        value.producer.outputs = [value]
        graph.body.nodes.insert(0, value.producer)


def lower(graph: Graph, options: Options, target: Target) -> tuple[Artifact, list[CompiledKernel]]:
    """Takes a graph from after the portable passes, and leaves it in the `exec` dialect."""
    run_passes(graph, pipeline.LOWERING, options)
    build, kernels = compiler.build_program(graph, target)
    library = node.library(Bundle.from_bytes(build.bundle)) if node.is_needed_for(target) else build.library
    return assemble(build.facts, library, build.weights), list(kernels.values())
