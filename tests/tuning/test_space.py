"""Every point that the tuner can reach must be a right kernel."""

import random as seeded

import pytest

from support.graphs import assert_same, random_feeds, runnable, trace, weights
from tenon import compiler
from tenon.backends import cpu
from tenon.ir import nn
from tenon.ir.choices import ANY_SIZE, Choice, Knobs
from tenon.ir.exec import kernel_bodies
from tenon.ir.interpreter import interpret
from tenon.ir.parser import parse_graph
from tenon.ir.printer import print_graph
from tenon.passes import pipeline
from tenon.passes.manager import run_passes
from tenon.passes.sites import find_sites
from tenon.runtime.session import Session

PADS = {"pads": ((1, 1), (1, 1))}
LAYERS = {
    "matmul": (lambda x: nn.gelu(nn.matmul(x, weights(260, 192)) / 16), [("n", 260)]),
    "unpacked": (nn.matmul, [(2, 37, 300), (2, 300, 160)]),
    "conv": (lambda x: nn.conv(x, weights(48, 24, 3, 3), **PADS), [(1, 24, "n", 21)]),
    "depthwise": (lambda x: nn.conv(x, weights(40, 1, 3, 3), groups=40, **PADS), [(1, 40, 9, "n")]),
    "attention": (
        lambda q, k, v: nn.matmul(nn.softmax(nn.matmul(q, k) / 8), v),
        [(3, "n", 24), (3, 24, "n"), (3, "n", 40)],
    ),
    "rows": (lambda x: nn.softmax(x), [(5, "n")]),
}


def build(graph, target, parameters):
    graph, options = graph.copy(), compiler.pass_options(target, None)
    run_passes(graph, pipeline.PORTABLE, options)
    chosen = tuple(sorted(parameters.items()))
    choice = Choice(Knobs(chosen), ((*ANY_SIZE, chosen),))
    for site in find_sites(graph, options):
        site.leader.choice = choice
    run_passes(graph, [*pipeline.TO_KERNELS, *pipeline.TO_EXEC], options)
    kernels = cpu.compile_kernels(kernel_bodies(graph), target).values()
    knobs = [*choice.layout.asked.values(), *(knob for kernel in kernels for knob in kernel.knobs)]
    return graph, knobs


@pytest.mark.parametrize(
    ("level", "points"),
    [
        ("x86-64-v3", 1),
        *(pytest.param(level, 8, marks=pytest.mark.full) for level in ("x86-64-v3", "x86-64-v4", "aarch64")),
    ],
)
@pytest.mark.parametrize("name", LAYERS)
def test_random_parameters_give_right_kernels(name, level, points):
    function, shapes = LAYERS[name]
    graph, target, random = trace(function, *shapes), runnable(level), seeded.Random(f"{name} {level}")
    _, knobs = build(graph, target, {})
    for _ in range(points):
        lowered, knobs = build(graph, target, {knob.name: random.choice(knob.choices) for knob in knobs})
        assert any(knob.value != knob.default for knob in knobs) or len(knobs) < 4
        assert print_graph(parse_graph(print_graph(lowered))) == print_graph(lowered)
        module = compiler.generate_code(lowered, target)
        for n in (1, 7, 150):
            feeds = random_feeds(graph, n=n)
            expected = interpret(graph, feeds)
            for threads in (1, 3):
                with Session(module, threads=threads) as session:
                    assert_same(
                        {k: v / 30 for k, v in session.run(feeds).items()}, {k: v / 30 for k, v in expected.items()}
                    )
