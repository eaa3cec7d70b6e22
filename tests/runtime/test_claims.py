"""Threads claim parts as they go. A pool that runs them one after another makes the first take all that it can."""

import ctypes

import numpy as np
import pytest

import tenon
from support.edge import SAME
from support.graphs import families, random, random_feeds, trace, weights
from tenon.ir import nn
from tenon.runtime import native

TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)
RUN = ctypes.CFUNCTYPE(None, ctypes.c_void_p, TASK, ctypes.c_void_p, ctypes.c_int32)


class Workers(ctypes.Structure):
    _fields_ = (("struct_size", ctypes.c_size_t), ("run", RUN), ("destroy", ctypes.c_void_p))


@pytest.fixture
def run_with(monkeypatch):
    def run(module, feeds, threads, order):
        @RUN
        def one_by_one(_, task, argument, count):
            for thread in order(range(count)):
                task(argument, thread)

        workers = Workers(ctypes.sizeof(Workers), one_by_one)
        monkeypatch.setattr(native, "_workers", [ctypes.addressof(workers)])
        with tenon.Session(module, threads=threads) as session:
            return session.run(feeds)

    return run


def test_one_thread_finishes_the_shares_of_those_that_never_come(run_with):
    graph = trace(lambda x: nn.matmul(x, weights(128, 96)), (600, 128))
    module, feeds = tenon.compile(graph), random_feeds(graph)
    helped = run_with(module, feeds, 3, lambda threads: [1])
    np.testing.assert_array_equal(helped["y0"], tenon.Session(module, threads=1).run(feeds)["y0"])


def test_results_do_not_depend_on_who_computed_what(run_with):
    """Each of these kernels keeps something in its scratch from one part to the next."""

    def network(image, a, b, q):
        convolved = nn.conv(image, weights(96, 48, 3, 3) / 20, pads=SAME)
        return [convolved, nn.matmul(a, b), nn.matmul(nn.softmax(nn.matmul(q, nn.transpose(q, (0, 2, 1)))), q)]

    graph = trace(network, (1, 48, 36, 36), (2, 60, 256), (2, 256, 300), (3, 200, 32))
    module, feeds = tenon.compile(graph), random_feeds(graph)
    assert {"winograd", "matmul", "attention"} <= set(families(module))
    feeds["x0"][0, 3, ::9, ::9] = 1e6 * random((4, 4))  # These tiles are computed directly.
    expected = tenon.Session(module, threads=1).run(feeds)
    for threads, order in ((2, list), (3, reversed), (7, reversed)):
        for name, result in run_with(module, feeds, threads, order).items():
            np.testing.assert_array_equal(result, expected[name], err_msg=name)
