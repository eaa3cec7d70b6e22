"""A transpose stays out of a kernel that would read along two axes."""

import pytest

from support.graphs import trace, weights
from tenon.ir import nn
from tenon.passes.fusion.groups import find_groups


def turned(x):
    return nn.transpose(x, (1, 0))


@pytest.mark.parametrize(
    "function, kernels",
    [
        (lambda x, y: turned(x) + y, 2),
        (lambda x, y: nn.concat([turned(x), y], 0), 2),
        (lambda x, y: nn.softmax(turned(x)), 2),
        (lambda x, y: nn.reduce("sum", turned(x), [1]), 2),
        (lambda x, y: turned(x) + turned(y), 1),
        (lambda x, y: turned(x + y) * weights(96), 1),
        (lambda x, y: turned(nn.elementwise("exp", turned(x))) + y, 1),
        (lambda x, y: nn.matmul(x, turned(y)), 1),
    ],
)
def test_kernels(function, kernels):
    groups = find_groups(trace(function, (96, 96), (96, 96)).body, fuse=True, views=True)
    assert len(set(groups.values())) == kernels


def test_a_few_channels_are_within_a_cache_line():
    groups = find_groups(trace(lambda x, y: turned(x) + y, (9000, 3), (3, 9000)).body, fuse=True, views=True)
    assert len(set(groups.values())) == 1
