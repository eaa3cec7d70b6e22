"""Control flow, sizes that depend on data, and failures."""

import numpy as np
import pytest

from tenon.errors import InputError, UnsupportedError
from tenon.ir import nn
from tenon.ir.builder import GraphBuilder, source
from tenon.ir.interpreter import interpret
from tenon.ir.types import F32, I64
from tenon.ir.verifier import verify


def function(build):
    """Takes a vector `x` and a scalar `k`, and gives its results as lists."""
    with GraphBuilder() as builder:
        for position, result in enumerate(build(builder.input("x", I64, ["n"]), builder.input("k", I64, []))):
            builder.output(str(position), result)
    verify(builder.graph)

    def run(x, k=0, seed=0):
        outputs = interpret(builder.graph, {"x": np.array(x, I64), "k": np.array(k, I64)}, seed)
        return [array.tolist() for array in outputs.values()]

    return run


def test_if_gives_the_shape_of_the_branch_taken():
    def build(x, k):
        (y,) = nn.cond(k > 0, lambda: [nn.concat([x, x], 0)], lambda: [-x])
        return [y, nn.dims_tensor(y.shape)]

    run = function(build)
    assert run([1, 2], 1) == [[1, 2, 1, 2], [4]]
    assert run([1, 2], 0) == [[-1, -2], [2]]


def test_a_guard_in_the_branch_not_taken_does_not_fire():
    run = function(lambda x, k: nn.cond(k > 0, lambda: [nn.reshape(x, [3])], lambda: [x]))
    assert run([1, 2], 0) == [[1, 2]]
    with pytest.raises(InputError, match="cannot reshape"):
        run([1, 2], 1)


def test_branches_of_different_ranks_are_refused():
    with pytest.raises(UnsupportedError, match="ranks must be known"):
        function(lambda x, k: nn.cond(k > 0, lambda: [x], lambda: [k]))


def test_a_carried_value_may_grow():
    def build(x, k):
        def body(i, carried):
            return None, [nn.concat([carried[0], x * i], 0)], [nn.dims_tensor(carried[0].shape[0])]

        return nn.loop(nn.bind_dims(k)[0], None, [x], body)

    run = function(build)
    assert run([1, 2], 3) == [[1, 2, 0, 0, 1, 2, 2, 4], [2, 4, 6]]
    assert run([1, 2], 0) == [[1, 2], []]


def test_a_while_loop_counts_its_own_trips():
    def build(x, k):
        return nn.loop(None, k > 1, [k], lambda i, carried: (carried[0] > 3, [carried[0] / 2], [x * carried[0]]))

    run = function(build)
    assert run([1, -1], 9) == [1, [[9, -9], [4, -4], [2, -2]]]
    assert run([1, -1], 1) == [1, []]


def test_nested_loops_see_outer_values():
    def build(x, k):
        def outer(i, carried):
            return None, nn.loop(nn.bind_dims(i)[0], None, carried, lambda j, inner: (None, [inner[0] + x], [])), []

        return nn.loop(4, None, [x * k], outer)

    assert function(build)([1, 10], 100) == [[106, 1060]]


def test_a_carried_size_can_shape_a_slice_that_is_stacked():
    def build(x, k):
        return nn.loop(2, None, [x], lambda i, carried: (None, [nn.gather(x, nn.nonzero(x > k))], carried))

    run = function(build)
    assert run([1, 2], 0) == [[1, 2], [[1, 2], [1, 2]]]
    with pytest.raises(InputError, match="changes shape between iterations"):
        run([1, 2], 1)


@pytest.mark.parametrize("x", [[], [0, 0], [3, 0, -1, 0, 2]])
def test_nonzero_binds_its_count(x):
    def build(x, k):
        positions = nn.nonzero(nn.cast(x, bool))
        return [positions, nn.iota(positions.shape[0] * 2)]

    assert function(build)(x) == [np.flatnonzero(x).tolist(), list(range(2 * np.count_nonzero(x)))]


def test_each_random_key_is_new_and_follows_the_seed():
    run = function(lambda x, k: nn.loop(3, None, [], lambda i, carried: (None, [], [nn.random_key()])))
    assert run([]) == run([])
    assert len({*run([])[0], *run([], seed=1)[0]}) == 6


@pytest.mark.parametrize(
    ("build", "k", "problem"),
    [
        (lambda x, k: nn.gather(x, k), 2, "index is out of range"),
        (lambda x, k: nn.gather(x, k), -3, "index is out of range"),
        (lambda x, k: x / k, 0, "division by zero"),
        (lambda x, k: nn.iota(nn.bind_dims(k)[0]), -1, "-1 is out of range"),
        (lambda x, k: nn.iota(6 // nn.bind_dims(k)[0]), 0, "by zero"),
    ],
)
def test_a_failure_names_the_innermost_node(build, k, problem):
    def inner(x, k):
        with source("culprit"):
            return [build(x, k)]

    with pytest.raises(InputError, match=f"^node 'culprit': .*{problem}"):
        function(lambda x, k: nn.call("f", lambda: inner(x, k)))([1, 2], k)


def test_inputs_are_checked_and_defaults_apply():
    with GraphBuilder() as builder:
        builder.output("y", -builder.input("x", F32, [2], np.ones(2, F32)))
    assert interpret(builder.graph, {})["y"].tolist() == [-1, -1]
    for feeds in ({"z": np.ones(2, F32)}, {"x": np.ones(3, F32)}, {"x": np.ones(2)}):
        with pytest.raises(InputError):
            interpret(builder.graph, feeds)
