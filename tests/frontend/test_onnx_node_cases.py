"""ONNX's own node tests for the ops that have converters, through the interpreter."""

import re
import warnings

import numpy as np
import onnx
import pytest

from tenon.errors import UnsupportedError
from tenon.frontend import NeedsConstantsError, import_onnx
from tenon.frontend.registry import CONVERTERS
from tenon.ir.interpreter import interpret
from tenon.ir.verifier import verify

DISPUTED = re.compile(
    # Its divisor counts what `ceil_mode` adds, unlike the other such cases and ONNX Runtime.
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    # The expansion takes log(1 + tiny), and is compared with a result that did not round that sum.
    r"|test_logsoftmax_small_log_probability_.*_expanded.*"
)
REFUSALS = re.compile(r"element type \w+ is not supported|only tensors can be|for training")


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def check(case):
    inputs, outputs = case.data_sets[0]
    feeds = {info.name: as_array(value) for info, value in zip(case.model.graph.input, inputs)}
    constants, graph = {}, None
    while graph is None:
        try:
            graph = import_onnx(case.model, constants=constants)
        except NeedsConstantsError as error:
            constants |= {name: feeds.pop(name) for name in error.inputs}
    verify(graph)
    for actual, expected in zip(interpret(graph, feeds).values(), map(as_array, outputs), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), case.name
        np.testing.assert_allclose(
            actual.astype(float), expected.astype(float), case.rtol, case.atol, err_msg=case.name
        )


@pytest.mark.full
def test_every_node_case_of_a_supported_op():
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases()
    passed = set()
    for case in cases:
        ops = {(node.domain, node.op_type) for node in case.model.graph.node}
        if ops <= set(CONVERTERS) and not DISPUTED.fullmatch(case.name):
            try:
                check(case)
                passed |= ops
            except UnsupportedError as error:
                assert REFUSALS.search(str(error)), case.name
    assert passed == set(CONVERTERS)
