import numpy as np
import pytest

from tenon.errors import InputError
from tenon.runtime.manifest import TensorInfo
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


def test_an_optional_input_keeps_its_default():
    inputs = [*floats(x=(2,)), TensorInfo("w", np.dtype(np.float32), (2,), optional=True)]
    assert list(complete(Accepting(), inputs, {}, {})) == ["x"]


def test_other_sizes_are_tried():
    session = Accepting(lambda feeds: feeds["x"].shape[1] > 200)
    assert shapes_of(complete(session, floats(x=("b", "width")), {}, {})) == {"x": (1, 256)}
    with pytest.raises(InputError, match=r"refused\n.*--shape"):
        complete(Accepting(lambda feeds: False), floats(x=("b", "width")), {}, {})
