"""What shows only in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tenon

WITHOUT_A_COMPILER = """
import sys
import numpy as np
import tenon
from tenon.cli.main import main

path = sys.argv[1]
with np.load("in.npz") as feeds, tenon.Session(tenon.load(path), threads=1) as session:
    np.save("y.npy", session.run(dict(feeds))["y"])
assert main(["run", path, "--inputs", "in.npz", "-o", "out.npz"]) == 0
assert main(["inspect", path]) == 0
assert main(["bench", path, "--runs", "1"]) == 0
imported = {name.partition(".")[0] for name in sys.modules} & {"tvm", "tvm_ffi", "onnx", "ziglang"}
assert not imported, imported
"""


def python(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([sys.executable, *map(str, arguments)], text=True, timeout=120, **options)


def test_a_saved_module_runs_without_tvm_or_onnx(module, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.float32([[1, -5, 3]]), b=np.float32([1, 1, 1]))
    result = python("-c", WITHOUT_A_COMPILER, module, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert np.load(tmp_path / "y.npy").tolist() == [[2, 0, 4]]
    with np.load(tmp_path / "out.npz") as outputs:
        assert outputs["y"].tolist() == [[2, 0, 4]]


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_is_quiet(module, options):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        result = python("-m", "tenon", "inspect", module, *options, stdout=pipe)
    assert (result.returncode, result.stderr) == (141, "")


def test_the_example_runs(tmp_path):
    result = python(Path(__file__).parents[2] / "examples" / "compile_and_run.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "[[0.818 0.182]]" in result.stdout  # softmax([1, -0.5])


def test_every_public_name_resolves():
    assert all(getattr(tenon, name) is not None for name in tenon.__all__)
    assert set(tenon.__all__) <= set(dir(tenon))
    with pytest.raises(AttributeError, match="comple"):
        _ = tenon.comple
