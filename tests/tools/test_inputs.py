import numpy as np
import pytest

import tenon
from tenon.errors import InputError
from tenon.runtime.manifest import TensorInfo
from tenon.tools.graph_inputs import describe_inputs, likely_values
from tenon.tools.inputs import complete


class Accepting:
    """Stands in for a session whose model accepts only some inputs."""

    def __init__(self, accepts=lambda feeds: True):
        self.accepts = accepts

    def run(self, feeds):
        if not self.accepts(feeds):
            raise InputError("refused")


def floats(**shapes):
    return [TensorInfo(name, np.dtype(np.float32), shape) for name, shape in shapes.items()]


def shapes_of(feeds):
    return {name: array.shape for name, array in feeds.items()}


def test_dims_follow_from_other_inputs():
    inputs = floats(mask=("b", "n + past", "max((n // 2), 9) + -1*n"), ids=("b", "n"), cache=("b", "past", "n1", "n#1"))
    feeds = complete(Accepting(), inputs, {}, {"ids": (2, 5)})
    assert shapes_of(feeds) == {"mask": (2, 69, 4), "ids": (2, 5), "cache": (2, 64, 64, 64)}


def test_a_given_array_sizes_the_rest():
    given = {"x": np.zeros((3, 7), np.float32)}
    feeds = complete(Accepting(), floats(x=("b", "n"), y=("n",), z=()), given, {})
    assert feeds["x"] is given["x"]
    assert shapes_of(feeds) == {"x": (3, 7), "y": (7,), "z": ()}


def test_a_recurrent_state_has_the_same_batch():
    feeds = complete(Accepting(), floats(x=("a", "b"), state=(2, "c", 8)), {}, {})
    assert shapes_of(feeds) == {"x": (1, 64), "state": (2, 1, 8)}


def test_a_mask_covers_the_cache_and_the_new_tokens():
    session = Accepting(lambda feeds: feeds["mask"].shape[1] == feeds["ids"].shape[1] + feeds["cache"].shape[2])
    inputs = floats(ids=(1, "new"), mask=(1, "all"), cache=(1, 3, "seen", 8))
    assert complete(session, inputs, {}, {})["mask"].shape == (1, 128)
    assert complete(session, inputs, {}, {"ids": (1, 1), "cache": (1, 3, 20, 8)})["mask"].shape == (1, 21)


def test_an_optional_input_keeps_its_default():
    inputs = [*floats(x=(2,)), TensorInfo("w", np.dtype(np.float32), (2,), optional=True)]
    assert list(complete(Accepting(), inputs, {}, {})) == ["x"]


def test_other_sizes_are_tried():
    session = Accepting(lambda feeds: feeds["x"].shape[1] > 200)
    assert shapes_of(complete(session, floats(x=("b", "width")), {}, {})) == {"x": (1, 256)}
    with pytest.raises(InputError, match=r"refused\n.*--shape"):
        complete(Accepting(lambda feeds: False), floats(x=("b", "width")), {}, {})


def test_a_graph_suggests_its_integers(parse):
    graph = tenon.import_model(
        parse("""g (int64[n] ids, int64 rate, int64[n] mask, float[50, 2] table) => (float[n, 2] y, bool wide) {
            y = Gather(table, ids)  usual = Constant<value = int64 {16000}>()  wide = Equal(rate, usual)
        }""")
    )
    feeds = complete(Accepting(), describe_inputs(graph), {}, {}, likely_values(graph))
    assert feeds["rate"] == 16000 and (feeds["mask"] == 1).all()
    assert feeds["ids"].min() >= 0 and feeds["ids"].max() < 50 and len(set(feeds["ids"])) > 10


def test_a_length_covers_the_dim_that_it_masks(parse):
    graph = tenon.import_model(
        parse("""g (float[n] x, int64[1] length) => (bool[n] y) <int64 zero = {0}, int64 one = {1}> {
            n = Size(x)  positions = Range(zero, n, one)  y = Less(positions, length)
        }""")
    )
    assert complete(Accepting(), describe_inputs(graph), {}, {"x": (9,)}, likely_values(graph))["length"] == [9]


def test_likely_values_give_way_when_refused():
    session = Accepting(lambda feeds: feeds["k"] == 0)
    assert complete(session, [TensorInfo("k", np.dtype(np.int64), ())], {}, {}, {"k": range(5, 9)})["k"] == 0
