import json
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tenon
from tenon.backends.targets import BOARDS, TARGETS

X = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)
B = np.array([1, 1, -1], np.float32)
Y = np.maximum(X + B, 0)


def test_compile_then_run(command, model):
    compiled = command("compile", model)
    assert compiled.status == 0
    assert compiled.out.startswith("Wrote model.tenon")
    assert compiled.err
    assert "\x1b" not in compiled.err

    np.savez("in.npz", x=np.zeros_like(X), b=B)
    np.save("x.npy", X)
    ran = command("run", "model.tenon", "--inputs", "in.npz", "--input", "x=x.npy", "-o", "out.npz", "--threads", 2)
    assert ran.out.split() == ["y", "float32[2,", "3]", "2", "0", "2", "0", "6", "0"]
    with np.load("out.npz") as outputs:
        assert list(outputs) == ["y"]
        np.testing.assert_array_equal(outputs["y"], Y, strict=True)


@pytest.mark.parametrize("value", ["1,1,-1", "[1, 1, -1.0]", "b.npy"])
def test_compile_with_a_shape_and_a_constant(command, model, value):
    np.save("b.npy", B)
    assert command("compile", model, "-o", "m.tenon", "--shape", "x=2,3", "--constant", f"b={value}").status == 0
    compiled = tenon.load("m.tenon")
    assert [str(info) for info in compiled.inputs] == ["x: float32[2, 3]"]
    np.testing.assert_array_equal(compiled.run({"x": X})["y"], Y)


def test_compile_names_a_dim_for_another_target_and_dumps(command, model):
    options = ("--shape", "x=rows,3", "--target", "aarch64", "--dump", "dump/ir")
    assert command("compile", model, "-o", "m.tenon", *options).status == 0
    compiled = tenon.load("m.tenon")
    assert (compiled.target, compiled.inputs[0].shape) == ("aarch64", ("rows", 3))
    assert any(Path("dump/ir").iterdir())


def test_disable_switches_an_optimizer_off(command, model):
    fused = json.loads(command("inspect", model, "--json").out)
    unfused = json.loads(command("inspect", model, "--json", "--disable", "fusion").out)
    assert (fused["stats"]["kernels"], unfused["stats"]["kernels"]) == (1, 2)


def test_inspect(command, module):
    report = json.loads(command("inspect", module, "--json").out)
    assert report["inputs"][0] == {"name": "x", "dtype": "float32", "shape": ["n", 3], "optional": False}
    assert report["outputs"] == [{"name": "y", "dtype": "float32", "shape": ["n", 3]}]
    assert report["stats"] == tenon.load(module).stats
    text = command("inspect", module, "--kernels").out
    assert "x: float32[n, 3]" in text
    assert report["launches"][0]["symbol"] in text


def test_names_stay_text(command, onnx_file):
    name, output = "a=b,[bold]:x:\x1b[31m", "[/red]\x1b]0;title\x07\n"
    path = onnx_file("g (float[n] x) => (float[n] y) { y = Relu(x) }", {"x": name, "y": output})
    np.save("lr=0.1.npy", B)
    results = [
        command("compile", path, "--shape", f"{name}=3"),
        command("inspect", "model.tenon", "--kernels"),
        command("run", "model.tenon", "--input", f"{name}=lr=0.1.npy", "-o", "out.npz"),
        command("bench", "model.tenon", "--runs", 1),
        command("run", "model.tenon"),
    ]
    assert [result.status for result in results] == [0, 0, 0, 0, 1]
    assert not any(re.search("[\x1b\x07]", result.out + result.err) for result in results)
    assert r"a=b,[bold]:x:\x1b[31m: float32[3]" in results[1].out
    with np.load("out.npz") as outputs:
        assert outputs[output].tolist() == [1, 1, 0]


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_bfloat16_passes_through_files(command, onnx_file, dtype):
    command("compile", onnx_file("g (bfloat16[3] x) => (bfloat16[3] y) { y = Add(x, x) }"))
    np.save("x.npy", B.astype(dtype))
    assert command("run", "model.tenon", "--input", "x=x.npy", "-o", "out.npz").status == 0
    with np.load("out.npz") as outputs:
        np.testing.assert_array_equal(outputs["y"], 2 * B, strict=True)


def test_bench_sizes_made_up_inputs(command, module):
    report = json.loads(command("bench", module, "--shape", "x=5,3", "--runs", 7, "--threads", 1, "--json").out)
    assert (report["runs"], report["threads"]) == (7, 1)
    assert 0 < report["best_ms"] <= report["median_ms"] <= report["p90_ms"]
    assert [(tensor["shape"], tensor["made_up"]) for tensor in report["inputs"]] == [([5, 3], True), ([3], True)]


def test_bench_completes_given_inputs(command, model):
    np.save("x.npy", X)
    out = command("bench", model, "--input", "x=x.npy", "--runs", 2).out
    assert "x: float32[2, 3]\n" in out
    assert "b: float32[3], made up\n" in out
    assert "2 runs" in out


def test_bench_makes_up_indices_that_are_in_range(command, onnx_file):
    path = onnx_file("g (float[1, 4] table, int64[batch, length] ids) => (float[?, ?, 4] y) { y = Gather(table, ids) }")
    report = json.loads(command("bench", path, "--runs", 1, "--json").out)
    assert report["inputs"][1]["shape"] == [1, 64]


def test_targets(command):
    listed = {target["name"]: target for target in json.loads(command("targets", "--json").out)}
    assert list(listed) == ["native", *TARGETS, *BOARDS]
    assert listed["x86-64-v4"]["vector_bits"] == 512
    assert [line.split()[0] for line in command("targets").out.splitlines()[1:]] == list(listed)


def test_version(command):
    assert command("--version") == (0, f"tenon {tenon.__version__}\n", "")


def test_demo(command):
    result = command("demo")
    assert result.status == 0, result.err
    difference = re.search(r"agrees with the NumPy interpreter to (\S+)", result.out)
    assert float(difference[1]) < 1e-4
    assert re.search(r"^time .* median .* runs", result.out, re.MULTILINE)
    assert not list(Path().iterdir())


def test_a_seed_makes_a_run_repeatable(command, onnx_file):
    noise = onnx_file("g () => (float[6] y) { y = RandomNormal<shape=[6]>() }")
    assert command("compile", noise, "-o", "noise.tenon").status == 0
    options = [("--seed", 0), ("--seed", 0), ("--seed", 1), (), ()]
    first, *others = [command("run", "noise.tenon", *option).out for option in options]
    assert first == others[0]
    assert len(set(others)) == 4
