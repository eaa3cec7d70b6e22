"""What is known while compiling must be what the interpreter then computes."""

import random

import numpy as np
import pytest

from tenon.errors import InputError
from tenon.ir import dims, nn
from tenon.ir.builder import GraphBuilder
from tenon.ir.interpreter import interpret
from tenon.ir.known_values import MAX_ELEMENTS, known
from tenon.ir.types import BOOL, F32, I32, I64

STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / b,
    lambda a, b: nn.elementwise("rem", a, b),
    lambda a, b: nn.elementwise("abs", -a),
    nn.maximum,
    nn.minimum,
    lambda a, b: nn.select(a < b, a, b * 2),
    lambda a, b: nn.cast(nn.equal(a, b) | ~(a <= 2), I64),
    lambda a, b: nn.cast(nn.cast(a, BOOL) ^ (nn.cast(b, BOOL) & (a > 1)), I64),
    lambda a, b: nn.cast(nn.cast(a, I32), I64),
    lambda a, b: nn.gather(nn.concat([a, b], 0), nn.constant([-1, 0], I64)),
    lambda a, b: nn.slice_axis(nn.pad(a, [1], [0], 7), 0, 1, 2, -1),
    lambda a, b: nn.broadcast(nn.reduce("prod", a, [0]), [2]),
    lambda a, b: nn.reduce("max", nn.transpose(nn.reshape(nn.concat([a, b], 0), [2, 2]), [1, 0]), [1], keepdims=False),
]


@pytest.fixture
def builder():
    with GraphBuilder() as opened:
        yield opened


@pytest.mark.parametrize("seed", range(4))
def test_arithmetic_on_shapes_agrees_with_the_interpreter(seed):
    rng = random.Random(seed)
    compared = 0
    for _ in range(40):
        with GraphBuilder() as builder:
            x = builder.input("x", F32, ["n", "m"])
            values = [nn.dims_tensor(x.shape), nn.constant([rng.choice([-3, 2, 5]), rng.choice([-1, 3])], I64)]
            for _ in range(3):
                values.append(rng.choice(STEPS)(values[-1], rng.choice(values[:2])) if values[2:] else values[0] - 2)
            builder.output("y", values[-1])
        elements = known(values[-1], {})
        for sizes in ((0, 1), (1, 1), (2, 5), (7, 3)):
            try:
                expected = interpret(builder.graph, {"x": np.zeros(sizes, F32)})["y"].tolist()
            except InputError:
                continue
            assert [dims.substitute(dim, dict(zip(x.shape, sizes))) for dim in elements.tolist()] == expected
            compared += 1
    assert compared > 100


def test_a_static_dim_comes_out_as_numbers(builder):
    shape = nn.dims_tensor(builder.input("x", F32, ["n", 6]).shape)
    result = known(nn.cast(nn.gather(shape, nn.constant(1, I64)), F32) / 4, {})
    np.testing.assert_array_equal(result, np.asarray(1.5, F32), strict=True)


def test_what_only_a_run_can_tell_is_unknown(builder):
    x = builder.input("x", I64, ["n"])
    unknown = [
        x + 1,
        nn.random_key(),
        nn.cast(nn.dims_tensor(x.shape), F32),
        nn.constant(1, I64) / 0,
        nn.gather(nn.constant([1, 2]), nn.constant(2)),
        nn.broadcast(nn.constant(1), [MAX_ELEMENTS + 1]),
    ]
    assert [known(value, {}) for value in unknown] == [None] * len(unknown)


def test_a_long_chain_needs_no_recursion(builder):
    value = one = nn.constant(1, I64)
    for _ in range(3000):
        value = value + one
    assert known(value, {}) == 3001
