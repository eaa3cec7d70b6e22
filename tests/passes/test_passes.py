"""Each `.mlir` file here is named after a pass, and holds cases that are split by `// ----- what it shows`.

A case is IR in, and `CHECK` lines on the IR out. The result must also verify, and compute what the input did.
"""

import re
from pathlib import Path

import pytest
from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options

from support.graphs import assert_same, random_feeds
from tenon.ir.interpreter import interpret
from tenon.ir.kernel import WinogradWeights
from tenon.ir.parser import parse_graph
from tenon.ir.verifier import verify
from tenon.passes import pipeline
from tenon.passes.manager import Options

PASSES = {step.name: step for step in pipeline.PORTABLE + pipeline.TO_KERNELS}


class FixedLayouts:
    def panel_width(self, rows, columns, depth, dtype):
        return 4

    def winograd(self, op, weights, result):
        return WinogradWeights(weights, 4, (2, 2))


OPTIONS = Options(frozenset(pipeline.OPTIMIZERS), FixedLayouts())


def cases():
    for path in sorted(Path(__file__).parent.glob("*.mlir")):
        _, *parts = re.split(r"^// ----- (.*)$", path.read_text(), flags=re.MULTILINE)
        for title, text in zip(parts[::2], parts[1::2]):
            yield pytest.param(path.stem, text, id=f"{path.stem}: {title}")


@pytest.mark.parametrize("name, text", list(cases()))
def test_pass(name, text, tmp_path):
    graph = parse_graph(text)
    feeds = random_feeds(graph, n=3, m=5)
    expected = interpret(graph, feeds)

    PASSES[name].run(graph, OPTIONS)

    verify(graph)
    assert_same(interpret(graph, feeds), expected)
    (tmp_path / "checks").write_text(text)
    (tmp_path / "output").write_text(str(graph))
    options = parse_argv_options(["filecheck", str(tmp_path / "checks"), "--input-file", str(tmp_path / "output")])
    assert Matcher.from_opts(options).run() == 0, str(graph)


def test_every_pass_has_cases():
    assert {path.stem for path in Path(__file__).parent.glob("*.mlir")} == set(PASSES)
