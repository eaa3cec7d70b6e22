"""Tiny graphs that other compilers got wrong. NAME.onnxtxt is the model, and NAME.json has its inputs and outputs."""

import json
from pathlib import Path

import numpy as np
import pytest

import tenon
from support.graphs import EXACT_OPTIMIZERS

MODELS = sorted(Path(__file__).parent.glob("*.onnxtxt"))


def arrays(tensors):
    return {name: np.array(spec["data"], spec["dtype"]).reshape(spec["shape"]) for name, spec in tensors.items()}


@pytest.mark.parametrize("optimized", [True, False], ids=["optimized", "plain"])
@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_case(path, optimized):
    optimizers = dict.fromkeys(EXACT_OPTIMIZERS, optimized)
    case = json.loads(path.with_suffix(".json").read_text())
    outputs, expected = tenon.compile(path, optimizers=optimizers).run(arrays(case["inputs"])), arrays(case["outputs"])
    assert list(outputs) == list(expected)
    for name, want in expected.items():
        if want.dtype.kind == "f":
            np.testing.assert_allclose(outputs[name], want, rtol=1e-5, atol=1e-6, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(outputs[name], want, err_msg=name, strict=True)
