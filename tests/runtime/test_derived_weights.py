"""Weights that are computed when a module is loaded: Winograd's."""

import gc
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tenon
from support import edge
from support.graphs import assert_same, families, random_feeds, trace, weights
from tenon import compiler
from tenon.backends import targets
from tenon.ir import nn
from tenon.ir.interpreter import interpret
from tenon.ir.text.parser import parse_graph
from tenon.ir.text.printer import print_graph
from tenon.passes import pipeline
from tenon.passes.manager import run_passes
from tenon.tools.verify.kernels import KernelChain, KernelRunner

HERE = Path(__file__).parent


def layer():
    return trace(lambda x: nn.conv(x, weights(48, 48, 3, 3) / 20, pads=edge.SAME), (1, 48, 8, 8))


@pytest.fixture(scope="module")
def module():
    compiled = tenon.compile(layer())
    assert compiled.stats["derived_bytes"] > compiled.stats["weight_bytes"]
    return compiled


@pytest.mark.parametrize("mmap", [False, True])
def test_they_are_apart_from_a_sessions_limit_and_outlast_the_module(tmp_path, module, mmap):
    module.save(tmp_path / "layer.tenon")
    loaded, feeds = tenon.load(tmp_path / "layer.tenon", mmap), random_feeds(layer())
    assert loaded.stats == module.stats
    limit = loaded.stats["derived_bytes"] * 3 // 4
    sessions = [tenon.Session(loaded, 1, memory_limit=limit, allow_growth=grows) for grows in (True, False)]
    del loaded
    gc.collect()
    for session in sessions:
        assert_same(session.run(feeds), interpret(layer(), feeds))


def test_the_lowered_text_compiles_again():
    graph, machine, feeds = layer(), targets.resolve("native"), random_feeds(layer())
    run_passes(graph, [*pipeline.PORTABLE, *pipeline.LOWERING], compiler.pass_options(machine, None))
    text = print_graph(graph)
    assert "exec.derive" in text
    assert_same(compiler.generate_code(parse_graph(text), machine).run(feeds), interpret(layer(), feeds))


def test_verify_can_run_the_transform_as_a_kernel_of_its_own():
    graph, machine, feeds = layer(), targets.resolve("native"), random_feeds(layer())
    options = compiler.pass_options(machine, None)
    run_passes(graph, [*pipeline.PORTABLE, *pipeline.TO_KERNELS], options)

    def build(kernel):
        run_passes(kernel, pipeline.TO_EXEC, options)
        return compiler.generate_code(kernel, machine)

    [result] = KernelChain(0, KernelRunner(build)).run(graph.body, list(feeds.values()))
    assert_same({"y0": result}, interpret(layer(), feeds))


def test_text_that_stores_the_transformed_weights_still_compiles():
    graph, machine = parse_graph((HERE / "stored_winograd_1.mlir").read_text()), targets.resolve("native")
    expected = interpret(graph, feeds := random_feeds(graph))
    run_passes(graph, pipeline.TO_EXEC, compiler.pass_options(machine, None))
    stored = compiler.generate_code(graph, machine)
    assert "winograd" in families(stored) and stored.stats["derived_bytes"] == 0
    assert_same(stored.run(feeds), expected)


@pytest.mark.system
def test_contexts_in_c_share_one_copy_and_free_it(tmp_path, module):
    tenon.export(module, tmp_path)
    flags = "-std=c11", "-Wall", "-Werror", "-pthread", "-Wl,--wrap=posix_memalign,--wrap=free", f"-I{tmp_path}"
    sources = HERE / "derived_test.c", tmp_path / "libmodel.a", f"-DDERIVED_BYTES={module.stats['derived_bytes']}"
    edge.call(edge.need("gcc"), *flags, *sources, "-lm", "-o", tmp_path / "test")
    given = (tmp_path / "model.weights").read_bytes()
    done = subprocess.run([tmp_path / "test"], input=given, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    x = (np.arange(48 * 64, dtype=np.float32) % 7 - 3).reshape(1, 48, 8, 8)
    assert_same({"y0": np.frombuffer(done.stdout, np.float32).reshape(x.shape)}, interpret(layer(), {"x0": x}))


@pytest.mark.system
@pytest.mark.parametrize("target", ["aarch64", "armv7", "wasm32", "x86-64"])
def test_other_targets_derive_them_too(tmp_path, target):
    def network(x):
        x = nn.conv(x, weights(48, 48, 3, 3) / 20, pads=edge.SAME)
        return nn.conv(x, weights(64, 48, 3, 3) / 20, strides=(2, 2), pads=edge.SAME)

    graph, folder = trace(network, (1, 48, 29, 29)), tmp_path / "ship"
    compiled, feeds = tenon.compile(graph, target), random_feeds(graph)
    assert families(compiled).count("winograd") == 2 and compiled.stats["derived_bytes"] > 0
    if target == "x86-64":
        outputs = compiled.run(feeds) if targets.resolve("native").arch == "x86_64" else pytest.skip("runs x86 code")
    else:
        tenon.export(compiled, folder)
        if target == "wasm32":
            outputs = edge.run_in_node(folder, feeds, ["y0"])
        else:
            outputs = edge.run_executable(folder, feeds, ["y0"], emulator=edge.emulator(target))
    assert_same(outputs, interpret(graph, feeds))
