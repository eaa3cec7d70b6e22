"""Graphs through bufferization, planning and the host program, against the interpreter."""

import random

import numpy as np
import pytest
import toy_compiler

from tenon.errors import InputError
from tenon.ir import nn
from tenon.ir.builder import GraphBuilder, source
from tenon.ir.interpreter import interpret
from tenon.runtime.session import Session


def check(graph, *all_feeds):
    for reuse in (True, False):
        with Session(toy_compiler.compile(graph, reuse=reuse), threads=2, seed=7) as session:
            for feeds in all_feeds:
                feeds = {name: np.array(value) for name, value in feeds.items()}
                expected, actual = interpret(graph, feeds, seed=7), session.run(feeds)
                assert list(actual) == list(expected)
                for name in expected:
                    np.testing.assert_array_equal(actual[name], expected[name], err_msg=name, strict=True)


def test_outputs_that_are_inputs_constants_views_repeats_and_empty():
    with GraphBuilder() as builder:
        x = builder.input("x", np.int64, ["n"])
        y, nothing = x + 1, nn.constant(np.zeros((0, 3), np.int64))
        results = [x, nn.constant([1, 2]), nn.reshape(y, (1, *y.shape)), y, y, y * y, nothing + 1]
        for index, result in enumerate([*results, nn.dims_tensor([(x.shape[0] - 4) // 3, 5])]):
            builder.output(f"out{index}", result)
    check(builder.graph, {"x": [1, 2, 3]}, {"x": np.arange(0)}, {"x": np.arange(1000)})


def test_random_keys_follow_the_seed():
    with GraphBuilder() as builder:
        builder.output("first", nn.random_key())
        builder.output("second", nn.random_key())
    check(builder.graph, {})


def test_branches_with_different_shapes_and_captured_values():
    with GraphBuilder() as builder:
        x, flag = builder.input("x", np.int64, ["n"]), builder.input("flag", bool, [])
        y = x + 1
        a, b = nn.cond(flag, lambda: [nn.concat([y, x], 0)] * 2, lambda: [y, nn.constant([4])])
        [c] = nn.call("inlined", lambda: [a * 3])
        [d] = nn.call("scoped", lambda: nn.cond(flag, lambda: [c], lambda: [b + 1]))
        for name, value in {"a": a, "b": b + 1, "d": d, "y": y * 2}.items():
            builder.output(name, value)
    check(builder.graph, *({"x": np.arange(n), "flag": flag} for n in (3, 0) for flag in (True, False)))


def test_loops_that_grow_swap_stack_and_nest():
    with GraphBuilder() as builder:
        x, limit = builder.input("x", np.int64, ["n"]), builder.input("limit", np.int64, [])
        captured = x * 2

        def body(i, carried):
            a, b, same = carried
            total, steps = nn.loop(3, None, [captured], lambda j, inner: (None, [inner[0] + j + i], [j]))
            return i + 1 < limit, [nn.concat([b, total], 0), a + 1, same], [total, steps, same]

        for index, result in enumerate(nn.loop(None, nn.constant(0) < limit, [x, x + 5, captured], body)):
            builder.output(f"out{index}", result)
    check(builder.graph, *({"x": np.arange(n), "limit": limit} for n in (2, 0) for limit in (0, 1, 2, 45)))


def test_stacked_slices_must_share_a_shape():
    with GraphBuilder() as builder, source("unroll"):
        x, extra = builder.input("x", np.int64, ["n"]), builder.input("extra", np.int64, ["m"])
        builder.output("y", nn.loop(x.shape[0], None, [x], lambda i, c: (None, [nn.concat([c[0], extra], 0)], c))[1])
    check(builder.graph, {"x": [1, 2], "extra": np.arange(0)}, {"x": np.arange(0), "extra": [1]})
    with pytest.raises(InputError, match="node 'unroll': a stacked result changes shape"):
        toy_compiler.compile(builder.graph).run({"x": [1, 2], "extra": [3]})


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs(seed):
    rng = random.Random(seed)

    def grow(values, count, depth):
        values = list(values)

        def branch():
            return rng.choices(grow(values, 3, depth - 1), k=2)

        def body(i, carried):
            return None, grow([*values, *carried], 4, depth - 1)[-3::2], []

        for _ in range(count):
            a, b = rng.choice(values[-3:]), rng.choice(values)
            kind = rng.randrange(8 if depth else 6)
            if kind == 6:
                values += nn.cond(flag, branch, branch)
            elif kind == 7:
                values += nn.loop(2, None, [a, b], body)
            else:
                values.append(nn.reshape(nn.reshape(a, (1, *a.shape)), a.shape) if kind == 5 else a - b)
        return values

    with GraphBuilder() as builder:
        x, flag = builder.input("x", np.int64, ["n" if seed else 5]), builder.input("flag", bool, [])
        for index, value in enumerate(grow([x, x * x], 40, depth=2)[::-7]):
            builder.output(f"out{index}", value)
    check(builder.graph, *({"x": np.arange(2, 7), "flag": flag} for flag in (True, False)))


@pytest.fixture(scope="module")
def fallible():
    with GraphBuilder() as builder:
        x, shape = builder.input("x", np.int64, ["n"]), builder.input("shape", np.int64, [2])
        with source("long enough"):
            nn.guards.require_at_most(2, x.shape[0], "too short")
        with source('"quoted\\ */ ??/ %s\né'):
            nn.check(builder.input("ok", bool, []), "not ok")
        with source("size"):
            rows, columns = nn.bind_dims(shape, high=2**62)
        with source("reshape"):
            y = nn.reshape(x, (rows, x.shape[0] // rows))
        with source("divide"):
            builder.output("y", nn.constant(12) / y)
        with source("square"):
            builder.output("square", nn.dims_tensor(columns * columns))
    return Session(toy_compiler.compile(builder.graph))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [1]}, "node 'long enough': too short (got 2 and 1)"),
        ({"ok": False}, "node '\"quoted\\ */ ??/ %s\né': not ok"),
        ({"shape": [-1, 1]}, "node 'size': a size or index of -1 is out of range"),
        ({"shape": [0, 1]}, "node 'reshape': a size is divided by zero"),
        ({"shape": [3, 1]}, "node 'reshape': cannot reshape"),
        ({"x": [1, 0]}, "node 'divide': zero divisor"),
        ({"shape": [2, 2**40]}, "node 'square': a size overflows"),
    ],
)
def test_a_failure_names_its_node_and_the_session_survives(fallible, change, message):
    feeds = {"x": [1, 2, 3, 4], "shape": [2, 3], "ok": True}
    with pytest.raises(InputError) as failure:
        fallible.run(feeds | change)
    assert message in str(failure.value)
    outputs = fallible.run(feeds)
    assert (outputs["y"].tolist(), outputs["square"]) == ([[12, 6], [4, 3]], 9)


def test_sizes_beyond_memory_and_negative_sizes_are_refused():
    with GraphBuilder() as builder:
        n = builder.input("x", np.int64, ["n"]).shape[0]
        [late] = nn.bind_dims(builder.input("late", np.int64, []), high=2**55)
        for name, size in {"arena": (n - 1) * 2**50, "pool": late - 1}.items():
            with source(name):
                # The view is larger than its base, but each run below fails or is empty before reading it.
                huge = builder.emit(nn.Reshape((size,)), [builder.block.args[0]])[0]
                nn.elementwise("add", huge, 1)
    module = toy_compiler.compile(builder.graph)
    for x, late, message in [
        ([1, 2], 1, "not enough memory: these inputs need an arena"),
        ([1], 2**50, "node 'pool': not enough memory"),
        ([1], 0, "node 'pool': a size or index of -1 is out of range"),
    ]:
        with pytest.raises(InputError, match=message):
            module.run({"x": x, "late": late})
    assert module.run({"x": [1], "late": 1}) == {}


def test_equal_kernels_and_weights_are_stored_once():
    with GraphBuilder() as builder:
        x = builder.input("x", np.int64, [1000])
        for _ in range(200):
            x = x + np.arange(1000)
        builder.output("y", x)
    module = toy_compiler.compile(builder.graph)
    assert len({launch.symbol for launch in module.launches}) == 1
    assert [module.stats[key] for key in ("kernels", "weight_bytes", "arena_bytes")] == [200, 8064, 8000]
    np.testing.assert_array_equal(module.run({"x": np.arange(1000)})["y"], np.arange(1000) * 201)
