"""Layers that run a line at a time give what they give apart."""

from dataclasses import replace

import numpy as np

import tenon
from support.graphs import check, random_feeds, runnable, trace, weights
from tenon.ir import nn

SMALL_CACHE = replace(runnable("native"), l2_bytes=48 * 1024)


def families(module):
    return [launch.family for launch in module.launches if launch.family != "map"]


def bottleneck(stride, dilation=1, pads=((1, 1), (1, 1))):
    def block(x):
        wide = nn.silu(nn.conv(x, weights(20, 3, 1, 1)))
        mixed = nn.conv(wide, weights(20, 1, 3, 3), (stride, stride), (dilation, dilation), pads, 20)
        return nn.conv(nn.maximum(mixed, 0), weights(11, 20, 1, 1)) + weights(11, 1, 1)

    return block


def test_any_height_and_batch():
    sizes = [{"b": 1, "h": 1}, {"b": 3, "h": 2}, {"b": 2, "h": 301}]
    module = check(bottleneck(1), ("b", 3, "h", 26), target=SMALL_CACHE, sizes=sizes)
    assert families(module) == ["chain"]


def test_strides_dilation_and_lines_that_see_only_padding():
    module = check(bottleneck(2, 2, ((7, 0), (6, 3))), (2, 3, 81, 53), target=SMALL_CACHE)
    assert families(module) == ["chain"]


def test_pooling_skips_lines_and_saves_memory():
    def stem(x):
        return nn.pool("max", nn.conv(x, weights(16, 2, 3, 3)), (2, 2), (3, 3))

    graph, switches = trace(stem, (1, 2, 90, 80)), {"winograd": False}
    chained, apart = (tenon.compile(graph, SMALL_CACHE, optimizers=switches | {"bands": on}) for on in (True, False))
    assert (families(chained), families(apart)) == (["chain"], ["conv", "pool"])
    assert chained.stats["arena_bytes"] < apart.stats["arena_bytes"] / 3
    feeds = random_feeds(graph)
    np.testing.assert_array_equal(chained.run(feeds)["y0"], apart.run(feeds)["y0"])
