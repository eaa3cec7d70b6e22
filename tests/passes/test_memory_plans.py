"""Ordering, writing into concatenations, and how tight the arena is."""

import math

import numpy as np
import pytest

import reference_models
import tenon
from support.graphs import assert_same, check, holdings, random_feeds, runnable, trace, weights
from tenon.backends.cpu.layouts import Layouts
from tenon.ir import dims, exec, nn
from tenon.ir.interpreter import interpret
from tenon.ir.text.parser import parse_graph
from tenon.ir.verifier import verify
from tenon.passes import pipeline
from tenon.passes.manager import Options, run_passes
from tenon.passes.memory.ordering import order_for_low_peak

TO_KERNELS = [*pipeline.PORTABLE, *pipeline.TO_KERNELS]


def lower(model, passes=(*TO_KERNELS, *pipeline.TO_EXEC), **switches):
    graph = tenon.import_model(model)
    run_passes(graph, passes, Options(pipeline.enabled_optimizers(switches), Layouts(runnable("x86-64-v3"))))
    verify(graph)
    return graph


def launched(graph):
    bodies = exec.kernel_bodies(graph)
    return [bodies[node.op.kernel] for node in graph.body.walk() if isinstance(node.op, exec.Launch)]


def arena_and_live_bytes(graph, shape=()):
    """The arena's size, and the most bytes of its tensors that are in use at one launch."""
    sizes = {dim: size for dim, size in zip(graph.body.args[0].shape, shape) if not isinstance(dim, int)}
    bases, spans, segments = {}, {}, {}
    for step, node in enumerate(graph.body.nodes):
        if isinstance(node.op, exec.Place):
            size = dims.substitute(node.output.type.nbytes, sizes)
            bases[node.output], spans[node.output] = node.output, [step, step, size]
            segments[node.op.segment] = max(segments.get(node.op.segment, 0), node.op.offset + size)
        elif isinstance(node.op, exec.View) and node.inputs[0] in bases:
            bases[node.output] = bases[node.inputs[0]]
        for value in node.operands():
            if value in bases:
                spans[bases[value]][1] = step
    live = (sum(size for first, last, size in spans.values() if first <= at <= last) for at, _, _ in spans.values())
    return sum(map(exec.aligned, segments.values())), max(live)


def wide(x, between=lambda: None):
    """Four large results, which the model computes before it shrinks any."""
    large = [nn.softmax(x + float(n), 1) for n in range(1, 5)]
    between()
    return [nn.matmul(each, weights(256, 2, seed=n)) for n, each in enumerate(large)]


@pytest.mark.parametrize("rows", [8, "n"])
def test_each_large_result_is_used_up_before_the_next(rows):
    graph = trace(wide, [rows, 256])
    assert arena_and_live_bytes(lower(graph), [8, 256])[0] == 8 * 256 * 4
    feeds = random_feeds(graph, n=3)
    assert_same(interpret(lower(graph, TO_KERNELS), feeds), interpret(graph, feeds))


def test_nothing_moves_across_a_guard():
    graph = trace(lambda x: wide(x, lambda: nn.require_equal(x.shape[0] % 2, 0, "odd")), ["n", 256])
    assert order_for_low_peak(lower(graph, TO_KERNELS, memory_optimization=False)) == 0


def test_the_order_stays_unless_the_peak_falls():
    def branches(x):
        return nn.matmul(nn.softmax(x, 1), nn.matmul(weights(256, 8), nn.softmax(x, 0)))

    assert order_for_low_peak(lower(trace(branches, [8, 256]), TO_KERNELS, memory_optimization=False)) == 0


def conv(x, channels, side=1):
    return nn.conv(
        x,
        weights(channels, x.shape[1], side, side) * (x.shape[1] * side * side) ** -0.5,
        pads=[(side // 2, side // 2)] * 2,
    )


def inception(x):
    x = conv(x, 32)
    parts = [conv(x, 5), conv(x, 32, 3), nn.pool("max", x, [3, 3], pads=[(1, 1)] * 2)]
    return conv(nn.concat(parts, 1), 4)


def test_convolutions_and_pools_write_into_a_concat():
    graph = lower(trace(inception, ["n", 3, "h", 12]))
    assert [body.part for body in launched(graph) if body.part] == [(3, 0, 69), (3, 5, 69), (3, 37, 69)]
    assert not any(isinstance(node.op, nn.Concat) for node in graph.body.walk())
    derived = {node.op.kernel for node in graph.body.walk() if isinstance(node.op, exec.Derive)}
    assert exec.kernel_bodies(parse_graph(str(graph))).keys() == {body.name for body in launched(graph)} | derived
    check(inception, ["n", 3, "h", 12], sizes=[{"n": 2, "h": 7}, {"n": 0, "h": 1}])


@pytest.mark.parametrize("axis", [0, 1])
def test_only_the_other_parts_are_copied(axis):
    def mixed(x):
        shared, w = nn.matmul(x, weights(6, 6)), weights(6, 6, seed=2)
        first, second = nn.matmul(shared, w), nn.matmul(x, w)
        return nn.concat([first, shared, x * x, second, nn.softmax(x, 1)], axis)

    bodies = launched(lower(trace(mixed, [6, 6])))
    assert {(body.family, body.part) for body in bodies} >= {("matmul", ()), ("map", (axis, 6, 30))}
    check(mixed, [6, 6])


def test_a_part_does_not_overwrite_its_operand():
    def residual(x):
        y = nn.softmax(x, 1)
        return nn.matmul(nn.concat([nn.matmul(x, weights(6, 6)) + y, x], 1), weights(12, 3))

    assert any(body.part for body in launched(lower(trace(residual, ["n", 6]))))
    check(residual, ["n", 6], sizes=[{"n": 5}])


@pytest.mark.parametrize(
    "function",
    [
        lambda y: nn.concat([y, y], 1),
        lambda y: [nn.concat([y, y * y], 1), y],
        lambda y: nn.concat([y, weights(1, 6)], 0),
    ],
    ids=["read twice", "also an output", "a dynamic axis"],
)
def test_parts_that_need_their_own_buffer(function):
    graph = trace(lambda x: function(nn.matmul(x, weights(6, 6))), ["n", 6])
    assert not any(body.part for body in launched(lower(graph)))


def test_pooled_buffers_of_one_size_share_blocks():
    def late(x, shape):
        y = nn.reshape(x, [nn.bind_dims(shape)[0], 8])
        for seed in range(12):
            y = nn.matmul(y, weights(8, 8, seed=seed) * 0.3)
        return y

    graph = trace(late, ["n"], ("int64", [1]))
    assert sum(isinstance(node.op, exec.Alloc) for node in lower(graph).body.nodes) == 2
    with tenon.Session(tenon.compile(graph)) as session:
        feeds = random_feeds(graph, n=40) | {"x1": np.array([5])}
        assert_same(session.run(feeds), interpret(graph, feeds))
        warm = holdings(session)
        session.run(feeds)
        assert holdings(session) == warm
        assert warm["system_allocations"] <= 4

        def stats_after(lengths):
            for rows in lengths:
                session.run(random_feeds(graph, n=8 * rows) | {"x1": np.array([rows])})
            return holdings(session)

        grown = stats_after([100, 300, 500, 700, 1024])
        assert grown["bytes_in_use"] - grown["scratch_bytes"] < 3.1 * 1024 * 8 * 4
        assert stats_after([900, 5, 333, 1024, 77]) == grown


def residual_network(x):
    for channels in (8, 16, 32):
        x = conv(nn.pool("max", x, [2, 2], [2, 2]), channels)
        x = x + conv(conv(x, 3 * channels), channels, 3)
    return x


@pytest.mark.parametrize("function", [residual_network, inception])
def test_the_arena_is_tight(function):
    arena, live = arena_and_live_bytes(lower(trace(function, [1, 3, 32, 32])))
    assert live <= arena <= math.ceil(1.15 * live)


@pytest.mark.full
@pytest.mark.parametrize("name", ["resnet18", "resnet50", "vit", "ocr_det"])
def test_the_arenas_of_the_reference_models_are_tight(name):
    path = reference_models.folder() / f"{name}.onnx"
    if not path.exists():
        pytest.skip(f"{name} has not been fetched")
    arena, live = arena_and_live_bytes(lower(path), [1, 3, 640, 640])
    assert live <= arena <= 1.15 * live
