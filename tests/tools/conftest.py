import onnx
import onnx.parser
import pytest

from tenon.cli.main import main

HEADER = '<ir_version: 8, opset_import: ["" : 17, "other" : 1]>'


@pytest.fixture(scope="session")
def parse():
    """A model from ONNX's text syntax. A node is known by the name of its result."""
    return lambda text: onnx.parser.parse_model(HEADER + text)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `tenon` in this process, in an empty folder, and gives its status and both streams."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def layers(parse, tmp_path_factory):
    """The file of a model with three kernels, and a dynamic dim."""
    path = tmp_path_factory.mktemp("model") / "layers.onnx"
    text = """g (float[n, 4] x, float[4, 4] w) => (float[n, 4] y) {
        first = MatMul(x, w)  bent = Tanh(first)
        second = MatMul(bent, w)  half = Constant<value = float {0.5}>()  scaled = Mul(second, half)
        third = MatMul(scaled, w)  y = Add(third, bent)
    }"""
    onnx.save(parse(text), path)
    return path
