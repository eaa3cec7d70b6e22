"""Compiled code, the interpreter and ONNX Runtime agree on random graphs, under random optimizers and schedules."""

import random

import numpy as np
import onnxruntime
import pytest

import tenon
from support.graphs import LEVELS, runnable
from support.random_models import RandomModel
from tenon.ir.interpreter import interpret

QUICK, ALL = 24, 200


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[] if n < QUICK else [pytest.mark.full]) for n in range(ALL)])
def test_random_graph(seed, monkeypatch):
    monkeypatch.setenv("TENON_VERIFY", "1")
    model, choices = RandomModel(seed), random.Random(seed)
    optimizers = {name: choices.random() < 0.5 for name in tenon.OPTIMIZERS} if seed % 3 == 2 else None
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
