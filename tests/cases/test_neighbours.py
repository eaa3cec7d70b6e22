"""Compiled code against NumPy or ONNX Runtime on the neighbours of the cases."""

import numpy as np
import onnxruntime
import pytest

import tenon
from cases.neighbours import FAMILIES
from support.graphs import EXACT_OPTIMIZERS


def variants():
    """The quick suite has the first variant of each family, with the optimizers on."""
    for family in FAMILIES:
        for number, variant in enumerate(family()):
            for optimized in (True, False):
                marks = [] if optimized and number == 0 else [pytest.mark.full]
                label = f"{family.__name__}-{number}-{'optimized' if optimized else 'plain'}"
                yield pytest.param(variant, optimized, marks=marks, id=label)


def expected_outputs(variant, model):
    names = [info.name for info in model.graph.output]
    if set(names) == set(variant.expected):
        return variant.expected
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    outputs = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, variant.feeds)
    return dict(zip(names, outputs)) | variant.expected


@pytest.mark.parametrize(("variant", "optimized"), list(variants()))
def test_neighbour(variant, optimized):
    model = variant.model()
    outputs = tenon.compile(model, optimizers=dict.fromkeys(EXACT_OPTIMIZERS, optimized)).run(variant.feeds)
    nodes = {node.output[0]: node for node in model.graph.node}
    for name, want in expected_outputs(variant, model).items():
        if want.dtype.kind == "f":
            rtol = 1e-3 if want.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(outputs[name], want, rtol, 1e-5, err_msg=str(nodes[name]), strict=True)
        else:
            np.testing.assert_array_equal(outputs[name], want, err_msg=str(nodes[name]), strict=True)
