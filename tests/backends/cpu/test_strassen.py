"""Strassen's products are as right as plain ones, row by row and column by column."""

import numpy as np
import pytest

import tenon
from support.graphs import check, on_x86, random, runnable, trace, weights
from tenon import compiler
from tenon.ir import nn
from tenon.ir.weights.packed import StrassenWeights
from tenon.passes import pipeline
from tenon.passes.manager import run_passes

pytestmark = on_x86
DEPTH, COLUMNS = 406, 443
W = random((DEPTH, COLUMNS), seed=1) * np.geomspace(1e-12, 1, COLUMNS, dtype=np.float32)


def is_chosen(function, shape=("m", DEPTH), target="x86-64-v3"):
    graph = trace(function, shape)
    run_passes(graph, pipeline.PORTABLE + pipeline.TO_KERNELS, compiler.pass_options(runnable(target), None))
    return any(isinstance(node.op, StrassenWeights) for node in graph.body.walk())


def product(w):
    return lambda x: nn.matmul(x, nn.constant(w))


@pytest.fixture(scope="module")
def module():
    assert is_chosen(product(W))
    return tenon.compile(trace(product(W), ("m", DEPTH)), runnable("x86-64-v3"))


def assert_rows_are_right(module, x):
    with np.errstate(invalid="ignore"):
        want = x.astype(np.float64) @ W / abs(W).mean(0)
    results = [tenon.Session(module, threads).run({"x0": x})["y0"] for threads in (1, 3)]
    np.testing.assert_array_equal(*results)
    for got, row in zip(results[0] / abs(W).mean(0), want, strict=True):
        np.testing.assert_allclose(got, row, rtol=0, atol=1e-5 * abs(row[np.isfinite(row)]).max(initial=0))


@pytest.mark.parametrize("rows", [1, 39, 40, 81, 96, 145, 301])
def test_any_number_of_rows(module, rows):
    assert_rows_are_right(module, random((rows, DEPTH)))


def test_a_row_does_not_spoil_its_neighbour(module):
    x = random((128, DEPTH))
    x[0, 5], x[3, 400], x[4, 0], x[7] = np.nan, np.inf, 1e9, 0
    x[8] *= 1e-6
    x[11] *= 1e30
    assert_rows_are_right(module, x)


def test_a_large_input_with_small_weights_does_not_spoil_the_others():
    w, x = random((DEPTH, COLUMNS)), random((128, DEPTH))
    w[3] *= 1e-8
    x[:, 3] *= 1e8
    assert is_chosen(product(w), x.shape)
    check(product(w), x, target="x86-64-v3")


@pytest.mark.parametrize("target", ["x86-64-v3", pytest.param("x86-64-v4", marks=pytest.mark.full)])
def test_a_convolution_with_a_residual_and_an_odd_number_of_pixels(target):
    def block(x):
        return nn.gelu(nn.conv(x, weights(768, 768, 1, 1) / 28.0) + weights(768, 1, 1) + x)

    assert is_chosen(block, (1, 768, 17, 19), target)
    check(block, (1, 768, 17, 19), target=target)


def test_it_leaves_products_whose_rounding_would_show():
    assert not is_chosen(product(np.rint(random(W.shape) * 9)))
    assert not is_chosen(product(np.triu(W)))
    assert not is_chosen(product(W * (np.arange(COLUMNS) != 7)))
    assert not is_chosen(lambda x: nn.elementwise("floor", product(W)(x)))
    assert not is_chosen(product(W[:, :32]))
