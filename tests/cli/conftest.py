from typing import NamedTuple

import onnx
import onnx.parser
import pytest

import tenon
from tenon.cli.main import main

HEADER = '<ir_version: 8, opset_import: ["" : 17]>'


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `tenon` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def onnx_file(tmp_path_factory):
    """Saves a graph given in ONNX's text syntax. `rename` gives values names that the syntax cannot spell."""

    def save(text, rename=None):
        model = onnx.parser.parse_model(HEADER + text)
        rename = rename or {}
        for value in (*model.graph.input, *model.graph.output):
            value.name = rename.get(value.name, value.name)
        for node in model.graph.node:
            node.input[:] = [rename.get(name, name) for name in node.input]
            node.output[:] = [rename.get(name, name) for name in node.output]
        path = tmp_path_factory.mktemp("model") / "model.onnx"
        onnx.save(model, path)
        return path

    return save


@pytest.fixture(scope="session")
def model(onnx_file):
    return onnx_file("g (float[n, 3] x, float[3] b) => (float[n, 3] y) { s = Add(x, b)  y = Relu(s) }")


@pytest.fixture(scope="session")
def module(model):
    path = model.with_suffix(".tenon")
    tenon.compile(model).save(path)
    return path
