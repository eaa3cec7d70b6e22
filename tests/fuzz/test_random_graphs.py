"""Compiled code, the interpreter and ONNX Runtime agree on random graphs, under random optimizers and schedules."""

import random

import numpy as np
import onnxruntime
import pytest

import tenon
from support.graphs import EXACT_OPTIMIZERS, LEVELS, runnable
from support.random_models import RandomModel
from tenon.ir.interpreter import interpret
from tenon.passes import pipeline
from tenon.passes.manager import Changes, Options, run_passes

QUICK, ALL = 24, 200


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[] if n < QUICK else [pytest.mark.full]) for n in range(ALL)])
def test_random_graph(seed, monkeypatch):
    monkeypatch.setenv("TENON_VERIFY", "1")
    model, choices = RandomModel(seed), random.Random(seed)
    optimizers = {name: choices.random() < 0.5 for name in EXACT_OPTIMIZERS} if seed % 3 == 2 else None
    graph = tenon.import_model(model.proto)
    module = tenon.compile(graph, runnable(choices.choice(LEVELS)), optimizers=optimizers)

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    peer = onnxruntime.InferenceSession(model.proto.SerializeToString(), options)

    for threads, n, m in [(1, 1, 1), (1, 3, 9), (3, 17, 2)]:
        feeds = model.feeds(n=n, m=m)
        with tenon.Session(module, threads=threads) as session:
            compiled = session.run(feeds)
        for want, *others in zip(peer.run(None, feeds), interpret(graph, feeds).values(), compiled.values()):
            for got in others:
                assert got.shape == want.shape
                np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * max(np.abs(want).max(), 1))


REWRITES = """
    neutral_operand small_power exact_reciprocal merge_casts leaky_relu transposes_around_reshape move_through_pointwise
    merge_slices slice_of_concat gather_as_slice merge_pads pad_into_window step_after_layer step_before_layer norm
    softmax gelu silu grouped_heads sibling_matmul dead_loop unroll hoisted unused_results
"""


@pytest.mark.full
def test_random_subsets_of_optimizers_reach_the_rewrites(monkeypatch):
    monkeypatch.setenv("TENON_VERIFY", "1")
    fired = Changes()
    for seed in range(ALL, ALL + 120):
        model, choices = RandomModel(seed), random.Random(seed)
        graph, feeds = tenon.import_model(model.proto), model.feeds(n=3, m=2)
        expected = interpret(graph, feeds)
        options = Options(frozenset(name for name in EXACT_OPTIMIZERS if choices.random() < 0.75))
        run_passes(graph, pipeline.PORTABLE, options, lambda report: fired.update(report.changes))
        for got, want in zip(interpret(graph, feeds).values(), expected.values(), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * max(np.abs(want).max(), 1), err_msg=str(seed))
    assert [name for name in REWRITES.split() if not fired[name]] == []
