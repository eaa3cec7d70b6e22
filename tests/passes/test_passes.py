"""Each `.mlir` file below is named after a pass, and holds cases that are split by `// ----- what it shows`.

A case is IR in, and `CHECK` lines on the IR out. The result must also verify, and compute what the input did,
also from NaN, infinities and both zeros. A case without `CHECK` lines must leave the IR as it is.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options

from support.graphs import assert_same, random_feeds
from tenon.ir.interpreter import interpret
from tenon.ir.text.parser import parse_graph
from tenon.ir.verifier import verify
from tenon.ir.weights.packed import IntegerPanels
from tenon.ir.weights.winograd import WinogradWeights
from tenon.passes import pipeline
from tenon.passes.manager import Options

PASSES = {step.name: step for step in pipeline.PORTABLE + pipeline.TO_KERNELS}


class FixedLayouts:
    tests_borders = False
    pixel_bytes = 8
    rounds_blocks = True
    cache_bytes = 1024

    def choosing(self, choice):
        return self

    def panel_width(self, rows, columns, depth, dtype):
        return 4

    def integer_panels(self, rows, columns, depth, weights, mostly_small):
        return IntegerPanels(4, 4, np.dtype(np.int8))

    def strassen_width(self, rows, columns, depth):
        return 4 if depth % 2 == 0 else None

    def winograd(self, op, weights, result):
        return WinogradWeights(weights, 4, (2, 2))

    def integer_winograd(self, op, weights, result):
        return None


OPTIONS = Options(frozenset(pipeline.OPTIMIZERS), FixedLayouts())

REORDER_SUMS = {"winograd"}
SPECIAL = [-0.0, 0.0, np.inf, -np.inf, np.nan]


def assert_same_on_special_values(graph, original, feeds):
    for number in SPECIAL:
        special = {name: np.full_like(x, number) if x.dtype.kind == "f" else x for name, x in feeds.items()}
        actual, expected = interpret(graph, special), interpret(original, special)
        assert_same(actual, expected)
        for got, want in zip(actual.values(), expected.values()):
            np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def cases():
    for path in sorted(Path(__file__).parent.rglob("*.mlir")):
        _, *parts = re.split(r"^// ----- (.*)$", path.read_text(), flags=re.MULTILINE)
        for title, text in zip(parts[::2], parts[1::2]):
            yield pytest.param(path.stem, title, text, id=f"{path.stem}: {title}")


@pytest.mark.parametrize("name, title, text", list(cases()))
def test_pass(name, title, text, tmp_path):
    graph = parse_graph(text)
    feeds = random_feeds(graph, n=1 if name == "optional_broadcasts" else 3, m=5)
    original = graph.copy()

    PASSES[name].run(graph, OPTIONS)

    verify(graph)
    assert_same(interpret(graph, feeds), interpret(original, feeds))
    if name not in REORDER_SUMS:
        assert_same_on_special_values(graph, original, feeds)
    if "CHECK" not in text:
        assert title.startswith("not") and str(graph) == str(original)
        return
    (tmp_path / "checks").write_text(text)
    (tmp_path / "output").write_text(str(graph))
    options = parse_argv_options(["filecheck", str(tmp_path / "checks"), "--input-file", str(tmp_path / "output")])
    assert Matcher.from_opts(options).run() == 0, str(graph)


def test_every_pass_has_cases():
    assert {path.stem for path in Path(__file__).parent.rglob("*.mlir")} == set(PASSES)
