"""Winograd convolutions against the interpreter's direct ones."""

import numpy as np
import pytest

import tenon
from support.graphs import check, each_level, families, random, trace, weights
from tenon.backends.cpu.layouts import Layouts
from tenon.ir import nn
from tenon.ir.types import F32
from tenon.ir.winograd_weights import WinogradWeights

ON = {"winograd": True}


@pytest.fixture
def force_tile(monkeypatch):
    def force(outputs):
        def winograd(self, op, shape, result):
            return WinogradWeights(shape, self.panel_width(60, shape[0], shape[1], F32), outputs)

        monkeypatch.setattr(Layouts, "winograd", winograd)

    return force


def scaled(*shape):
    return nn.constant(random(shape) / np.float32(np.prod(shape[1:]) ** 0.5))


@pytest.mark.parametrize(
    "x, w, outputs, options",
    [
        ((1, 16, 8, 8), (16, 16, 3, 3), (4, 4), {"pads": ([1, 1], [1, 1])}),
        ((2, 11, 7, 13), (19, 11, 3, 3), (2, 4), {"pads": ([0, 2], [1, 0])}),
        ((1, 3, 1, 1), (1, 3, 3, 3), (4, 2), {"pads": ([1, 1], [1, 1])}),
        ((1, 9, 17, 12), (8, 9, 5, 3), (2, 4), {"dilations": [2, 3]}),
        ((1, 8, 3, 23), (40, 8, 1, 7), (1, 2), {"pads": ([0, 3], [0, 3])}),
        ((2, 17, 131), (33, 17, 3), (6,), {"dilations": [5], "pads": ([5], [5])}),
        ((1, 8, 37), (8, 8, 5), (4,), {}),
        ((1, 8, 37), (8, 8, 4), (3,), {}),
    ],
)
def test_awkward_sizes(force_tile, x, w, outputs, options):
    force_tile(outputs)
    bias = (w[0], *[1] * (len(w) - 2))
    module = check(lambda x: nn.maximum(nn.conv(x, scaled(*w), **options) + weights(*bias), 0), x, optimizers=ON)
    assert "winograd" in families(module)


@each_level
def test_dynamic_sizes_with_a_residual(target):
    def block(x):
        y = nn.maximum(nn.conv(x, scaled(48, 2, 1, 1)), 0)
        return nn.conv(y, scaled(48, 48, 3, 3), pads=([1, 1], [1, 1])) + y

    sizes = [dict(zip("nhw", size)) for size in [(1, 1, 1), (2, 5, 9), (1, 37, 43), (0, 3, 3)]]
    assert "winograd" in families(check(block, ("n", 2, "h", "w"), target=target, sizes=sizes, optimizers=ON))


def test_it_is_chosen_by_cost_and_can_be_switched_off():
    def compiled(size, channels, target="x86-64-v3", **optimizers):
        graph = trace(lambda x: nn.conv(x, scaled(channels, channels, 3, 3)), (1, channels, size, size))
        return families(tenon.compile(graph, target, optimizers=optimizers))

    assert "winograd" in compiled(30, 64)
    assert "winograd" not in compiled(30, 64, winograd=False)
    assert "winograd" not in compiled(4, 64)
    assert "winograd" not in compiled(30, 64, "aarch64")
    assert "winograd" in compiled(30, 64, "aarch64", winograd=True)


def test_infinite_weights_keep_the_direct_convolution(force_tile):
    force_tile((4, 4))
    w = random((8, 8, 3, 3))
    w[2, 3, 0, 1] = np.inf
    assert "winograd" not in families(check(lambda x: nn.conv(x, nn.constant(w)), (1, 8, 6, 6), optimizers=ON))
