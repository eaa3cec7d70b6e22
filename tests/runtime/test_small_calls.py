import numpy as np
import pytest

import tenon
from support.graphs import random
from support.onnx_text import model

TEXT = "(float[n,3] x, int64[2] i, float[3] w) => (float[2,3] y) { picked = Gather(x, i)  y = Mul(picked, w) }"
W, ROWS = np.arange(3, dtype=np.float32), np.array([1, 0])


@pytest.fixture(scope="module")
def module():
    return tenon.compile(model(TEXT, w=W))


@pytest.fixture
def session(module):
    session = tenon.Session(module, threads=1)
    for _ in range(10):
        session.run({"x": random((2, 3)), "i": ROWS})
    assert session._contexts.idle[0]._small_call is not None
    return session


def test_each_call_has_results_of_its_own(session):
    inputs = [random((2, 3)) + 1, random((3, 2)).T, random((4, 6))[::2, ::-2]]
    results = [session.run({"x": x, "i": ROWS})["y"] for x in inputs]
    for x, y in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(y, x[ROWS] * W)


@pytest.mark.parametrize("other", [{"x": random((5, 3))}, {"w": -W}, {"x": random((2, 3)).tolist()}])
def test_other_feeds_take_the_general_way(session, other):
    feeds = {"x": random((2, 3)), "i": ROWS} | other
    np.testing.assert_array_equal(session.run(feeds)["y"], np.float32(feeds["x"])[ROWS] * feeds.get("w", W))


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": random((2, 3)), "i": ROWS + 5}, "out of"),
        ({"x": random((2, 1)), "i": ROWS}, "input 'x'"),
        ({"x": random((2, 3)), "j": ROWS}, "unknown input 'j'"),
    ],
)
def test_bad_feeds_are_still_refused(session, feeds, message):
    with pytest.raises(tenon.InputError, match=message):
        session.run(feeds)
    np.testing.assert_array_equal(session.run({"x": (x := random((2, 3))), "i": ROWS})["y"], x[ROWS] * W)
