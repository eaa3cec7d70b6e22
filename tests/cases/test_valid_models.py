"""Unusual but valid models run, and cost no more than the usual ones."""

import itertools
import math
import time
from fractions import Fraction

import numpy as np
import pytest

import tenon
from support.graphs import check, families, random, weights
from support.onnx_text import assert_agrees, model
from tenon.ir import nn


@pytest.mark.parametrize("op", ["Add", "Max", "MatMul"])
def test_computed_dims_broadcast(op):
    flat = "u = Reshape(a, rows)  v = Reshape(b, rows)"
    text = f"(float[n,m,16] a, float[p,q,16] b) => (y) {{ {flat}  y = {op}(u, v) }}"
    shapes = [((3, 2), (1, 1)), ((1, 1), (3, 2)), ((3, 2), (2, 3))]
    feeds = [{"a": random((*a, 16)), "b": random((*b, 16), seed=1)} for a, b in shapes]
    assert_agrees(model(text, rows=[-1, 4, 4]), *feeds)


def each_may_be_one(**sizes):
    return [dict(zip(sizes, chosen)) for chosen in itertools.product(*((1, size) for size in sizes.values()))]


def test_either_side_of_an_epilogue_may_be_repeated():
    def layers(x, y):
        wide = nn.conv(x, weights(16, 8, 3, 3), pads=([1, 1], [1, 1]))
        return nn.maximum(wide + y, 0)

    module = check(layers, ("a", 8, "h", 9), ("b", 16, "k", 9), sizes=each_may_be_one(a=2, b=2, h=7, k=7))
    # Only the layouts of the two inputs and the output change. Nothing is broadcast in memory.
    assert sum(family == "map" for family in families(module)) <= 3


def test_a_product_keeps_its_epilogue():
    sizes = each_may_be_one(a=3, b=3, n=19, m=19)
    module = check(lambda x, y: nn.gelu(nn.matmul(x, weights(8, 24)) + y), ("a", "n", 8), ("b", "m", 24), sizes=sizes)
    assert families(module) == ["matmul"]


def test_attention_stays_one_kernel_under_a_mask_of_its_own_dims():
    def attend(x, mask):
        return nn.matmul(nn.softmax(nn.matmul(x, nn.transpose(x, (0, 1, 3, 2))) * 0.3 + mask), x)

    sizes = [each for each in each_may_be_one(a=2, b=2, n=19, m=19) if each["m"] <= each["n"]]
    assert families(check(attend, ("a", 2, "n", 8), ("b", 1, 1, "m"), sizes=sizes)) == ["attention"]


def test_dims_of_one_name_are_shown_as_that_name():
    module = tenon.compile(model("(float[n,3] a, float[n,3] b) => (y) { y = Add(a, b) }"))
    assert [info.shape for info in (*module.inputs, *module.outputs)] == [("n", 3)] * 3


@pytest.mark.parametrize("found", [0, 1, 2])
def test_a_squeeze_of_everything_meets_any_count(found):
    text = """(float[3] scores, float[3,4] boxes) => (float[?,4] y) {
        above = Greater(scores, limit)  places = NonZero(above)  index = Squeeze(places)
        picked = Gather(boxes, index)  doubled = Add(picked, picked)  y = Reshape(doubled, rows) }"""
    proto = model(text, limit=np.float32(2.5 - found), rows=[-1, 4])
    if found:
        assert_agrees(proto, {"scores": np.float32([0, 1, 2]), "boxes": random((3, 4))})
    else:
        assert tenon.compile(proto).run({"scores": [0, 1, 2], "boxes": random((3, 4))})["y"].shape == (0, 4)


def test_a_squeeze_that_would_change_an_outputs_rank_costs_nothing():
    text = "(float[n,1,8] x) => (float[n,8] y) { s = Squeeze(x)  p = MatMul(s, w)  y = Relu(p) }"
    assert families(assert_agrees(model(text, w=random((8, 8))), {"x": random((2, 1, 8))})) == ["matmul"]


@pytest.mark.parametrize(
    ("a", "b"), [((0, 0), (2, 3)), ((2, 3), (0, 0)), ((0, 5), (2, 3)), ((1, 3), (2, 3)), ((0, 3), (0, 3))]
)
def test_concat_skips_an_empty_part(a, b):
    proto = model("(float[a,b] x, float[c,d] z) => (y) { y = Concat<axis=0>(x, z) }")
    module = assert_agrees(proto, {"x": random(a), "z": random(b)})
    with pytest.raises(tenon.InputError, match="cannot join"):
        module.run({"x": random((1, 2)), "z": random((1, 3))})


def test_concat_skips_an_empty_constant_of_another_rank():
    proto = model("(float[n,3] x) => (y) { y = Concat<axis=1>(none, x) }", none=np.float32([]))
    np.testing.assert_array_equal(tenon.compile(proto).run({"x": (x := random((2, 3)))})["y"], x)


def test_repeating_rows_takes_linear_time(request):
    module = tenon.compile(request.path.with_name("repeat_rows_by_counts.onnxtxt"))

    def seconds(rows):
        x, counts = random((rows, 2)), np.arange(rows) % 4
        start = time.process_time()
        y = module.run({"x": x, "counts": counts})["y"]
        np.testing.assert_array_equal(y, np.repeat(x, counts, 0))
        return time.process_time() - start

    # Copying the earlier rows again for each row would move 240 GB.
    assert seconds(200_000) < 10


ROUNDINGS = {
    "round_prefer_floor": lambda place: math.ceil(place - Fraction(1, 2)),
    "round_prefer_ceil": lambda place: math.floor(place + Fraction(1, 2)),
    "floor": math.floor,
    "ceil": math.ceil,
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize(("transform", "shift"), [("half_pixel", Fraction(1, 2)), ("asymmetric", 0)])
def test_the_nearest_element_is_exact(transform, shift, rounding):
    node = f'Resize<nearest_mode="{rounding}", coordinate_transformation_mode="{transform}">(x, , , sizes)'
    module = tenon.compile(model(f"(float[n] x, int64[1] sizes) => (y) {{ y = {node} }}"))
    for size, length in itertools.product(range(1, 31), repeat=2):
        exact = [ROUNDINGS[rounding]((n + shift) * Fraction(size, length) - shift) for n in range(length)]
        y = module.run({"x": np.arange(size, dtype=np.float32), "sizes": [length]})["y"]
        assert y.tolist() == np.clip(exact, 0, size - 1).tolist(), (size, length)
