"""Integer Winograd convolutions must equal the direct ones, for the worst inputs too."""

from dataclasses import replace

import numpy as np
import pytest

import tenon
from support.graphs import assert_same, check, families, on_x86, runnable, trace
from support.integers import centred, extreme
from tenon.backends.cpu.layouts import Layouts
from tenon.ir import nn
from tenon.ir.interpreter import interpret
from tenon.ir.weights.winograd import WinogradIntegers

SAME = ((1, 1), (1, 1))


@pytest.fixture
def force_tile(monkeypatch):
    """The tile is taken only where it is among the exact ones."""
    return lambda tile: monkeypatch.setattr(Layouts, "_tile", lambda _, tiles, __: tile if tile in tiles else None)


def is_winograd(module):
    return "winograd" in families(module)


@on_x86
@pytest.mark.parametrize(
    "x, w, tile, options",
    [
        (("uint8", 1, 32, 9, 8), ("int8", 40, 32, 3, 3), (4, 4), {"pads": SAME}),
        (("int8", 2, 22, 7, 13), ("uint8", 19, 22, 3, 3), (2, 4), {"pads": ([0, 2], [1, 0])}),
        (("uint8", 1, 2, 1, 1), ("int8", 1, 2, 3, 3), (4, 2), {"pads": SAME}),
        (("uint8", 1, 6, 17, 12), ("int8", 8, 6, 5, 3), (2, 4), {"dilations": [2, 3]}),
        (("int8", 1, 8, 11, 3), ("int8", 9, 8, 3, 1), (4, 1), {}),
        (("uint8", 2, 18, 61), ("int8", 33, 18, 4), (3,), {"dilations": [5], "pads": ([5], [5])}),
    ],
)
def test_awkward_sizes(force_tile, x, w, tile, options):
    force_tile(tile)
    weights = extreme(*w).astype(np.int32) - (3 if w[0] == "uint8" else 0)

    def convolve(x, zero):
        return nn.conv(centred(x, nn.cast(zero, "int32")), nn.constant(weights), **options)

    assert is_winograd(check(convolve, extreme(*x), np.array(77, x[0])))


@on_x86
@pytest.mark.parametrize("level", ["x86-64-v3", pytest.param("x86-64-v4", marks=pytest.mark.full)])
def test_dynamic_sizes_without_the_dot_instruction(level):
    weights = extreme("int8", 48, 32, 3, 3).astype(np.int32)
    graph = trace(lambda x: nn.conv(centred(x, 9), nn.constant(weights), pads=SAME), ("uint8", ["n", 32, "h", "w"]))
    module = tenon.compile(graph, replace(runnable(level), dot=""))
    assert is_winograd(module)
    for n, h, w in [(1, 1, 1), (2, 5, 9), (1, 37, 43), (0, 3, 3)]:
        feeds = {"x0": extreme("uint8", n, 32, h, w)}
        assert_same(module.run(feeds), interpret(graph, feeds))


@on_x86
@pytest.mark.parametrize(("channels", "fits"), [(114, True), (116, False)])
def test_the_largest_sums_on_both_sides_of_the_limit(force_tile, channels, fits):
    force_tile((4, 4))
    weights = np.full((2, channels, 3, 3), 127, np.int32)
    weights[1] = -128
    # The second image's signs are those of the input transform's heaviest row.
    signs = np.array([1, 0, -1, 0, 1, 0])
    images = np.stack([np.full((6, 6), 255), 255 * (np.outer(signs, signs) > 0)]).astype(np.uint8)
    x = np.repeat(images[:, None], channels, axis=1)
    assert is_winograd(check(lambda x: nn.conv(centred(x, 0), nn.constant(weights)), x)) == fits


def test_a_tile_is_refused_if_its_transformed_weights_pass_16_bits():
    weights = np.zeros((1, 2, 5, 5), np.int8)
    weights[0, 0] = 34
    assert WinogradIntegers(weights.shape, 8, (2, 2)).is_exact(weights)
    assert not WinogradIntegers(weights.shape, 8, (2, 2)).is_exact(weights + 1)


def test_it_is_chosen_by_cost_and_leaves_the_weights_their_size():
    def compiled(size, channels=64, target="x86-64-v3", **optimizers):
        weights = extreme("int8", 64, channels, 3, 3).astype(np.int32)
        graph = trace(lambda x: nn.conv(centred(x, 0), nn.constant(weights)), ("uint8", [1, channels, size, size]))
        return tenon.compile(graph, target, optimizers=optimizers)

    tiled, direct = compiled(30), compiled(30, winograd=False)
    assert is_winograd(tiled) and not is_winograd(direct)
    assert tiled.stats["weight_bytes"] <= direct.stats["weight_bytes"]
    assert not is_winograd(compiled(3))
    assert not is_winograd(compiled(30, channels=63))
    assert not is_winograd(compiled(30, target="raspberry-pi-5", winograd=True))
