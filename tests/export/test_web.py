"""The JavaScript module's choice of level and threads, under Node.js and in Chromium."""

import contextlib
import functools
import http.server
import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import tenon
from support.edge import SAME, call, need
from support.graphs import assert_same, random, trace, weights
from tenon.ir import nn
from tenon.ir.interpreter import interpret

pytestmark = pytest.mark.system
ISOLATED = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}
# The second is larger, so the memory grows after the threads have started.
IMAGES = [random((1, 16, 20, 20)), random((3, 16, 36, 44), seed=2)]

RUN = """async (load, options, images) => {
    const model = await load(options);
    const results = images.map((x0) => Array.from(model.run({ x0 }).y0.data));
    model.close();
    return { level: model.level, threads: model.threads, results };
}"""


@functools.cache
def network():
    def function(x):
        x = nn.maximum(nn.conv(x, weights(32, 16, 3, 3) / 12, pads=SAME), 0)
        x = nn.gelu(nn.conv(x, weights(20, 32, 1, 1) / 6))
        return nn.reduce("mean", x, [3], keepdims=False)

    return trace(function, ("n", 16, "h", "w"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    tenon.export(tenon.compile(network(), "wasm32"), folder := tmp_path_factory.mktemp("site"))
    (folder / "images.json").write_text(json.dumps([{"data": x.ravel().tolist(), "shape": x.shape} for x in IMAGES]))
    (folder / "index.html").write_text("<!doctype html>")
    return folder


def assert_right(results):
    for image, result in zip(IMAGES, results, strict=True):
        expected = interpret(network(), {"x0": image})
        assert_same({"y0": np.float32(result).reshape(expected["y0"].shape)}, expected)


def in_node(folder, body, *flags):
    """What the body returns. The process must then end by itself."""
    script = f"""
        import {{ readFileSync }} from "node:fs";
        import {{ load }} from "./model.mjs";
        const images = JSON.parse(readFileSync("images.json")), run = (options) => ({RUN})(load, options, images);
        console.log(JSON.stringify(await (async () => {{ {body} }})()));
    """
    return json.loads(call(need("node"), *flags, "--input-type=module", "-e", script, cwd=folder))


@contextlib.contextmanager
def page_of(browser, folder, headers):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def end_headers(self):
            for header in headers.items():
                self.send_header(*header)
            super().end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with contextlib.closing(browser.new_page()) as page:
            page.goto(f"http://127.0.0.1:{server.server_port}/")
            yield page
        server.shutdown()


def in_page(page, options):
    loading = '(await import("./model.mjs")).load, options, await (await fetch("images.json")).json()'
    return page.evaluate(f"async (options) => ({RUN})({loading})", options)


def test_threads_in_node_change_no_bit(site):
    one, three = in_node(site, "return [await run(), await run({ threads: 3 })]")
    assert (one["threads"], three["threads"], three["results"]) == (1, 3, one["results"])
    assert_right(one["results"])


def test_threads_end_with_their_model_and_never_keep_node_alive(site):
    body = """
        const count = () => process.report.getReport().workers.length;
        const settled = async () => {
            for (let tries = 0; count() && tries < 3000; tries++) gc(), await new Promise((go) => setTimeout(go, 10));
            return count();
        };
        const model = await load({ threads: 3 }), counts = [count()];
        model.close(), model.close();
        counts.push(await settled());
        await load({ threads: 2, weights: new Uint8Array(64) }).catch(() => counts.push("refused"));
        counts.push(await settled());
        await load({ threads: 2 }).then(() => {});
        counts.push(await settled());
        globalThis.open = await load({ threads: 2 });
        return [...counts, count()];
    """
    assert in_node(site, body, "--expose-gc") == [2, 0, "refused", 0, 0, 1]


def test_a_given_module_is_used_as_it_is(site):
    body = """
        const given = (file) => run({ wasm: readFileSync(file), weights: readFileSync("model.weights"), threads: 2 });
        return [await given("model.wasm"), await given("model.threads.wasm")];
    """
    found = in_node(site, body)
    assert [(each["level"], each["threads"]) for each in found] == [("wasm32-simd", 1), ("wasm32-simd", 2)]
    for each in found:
        assert_right(each["results"])


def test_only_the_plain_module_has_to_be_deployed(site, tmp_path):
    for name in ("model.mjs", "model.wasm", "model.weights", "images.json"):
        shutil.copy(site / name, tmp_path)
    found = in_node(tmp_path, "return run({ threads: 2 })")
    assert (found["level"], found["threads"]) == ("wasm32-simd", 1)
    (tmp_path / "model.wasm").unlink()
    assert "model.wasm" in in_node(tmp_path, "return load().catch((error) => error.message)")


def test_a_bad_count_of_threads_is_refused(site):
    body = "return Promise.all([-1, 1.5, '2'].map((threads) => load({ threads }).catch((error) => error.message)))"
    assert in_node(site, body) == [f"threads must be a whole number, not {n}" for n in (-1, 1.5, 2)]


def test_relaxed_simd_keeps_nans_and_the_signs_of_zeros(browser, tmp_path):
    """LLVM would use relaxed_min and relaxed_max. The constant has the bytes of one's opcode."""
    lookalike = np.frombuffer(b"\xfd\x8d\x02\x3f", np.float32)[0]

    def function(x, y):
        wide, other = nn.cast(x, "float64"), nn.cast(y, "float64")
        results = [nn.elementwise(kind, x, bound) for kind in ("min", "max") for bound in (y, lookalike)]
        results += [nn.elementwise("select", a < b, x, y) for a, b in ((x, y), (y, x))]
        results += [nn.cast(nn.elementwise("select", c, wide, other) * 3, "float32") for c in (wide < other, other < wide)]
        return [*results, nn.elementwise("tanh", x), nn.reduce("max", nn.reshape(x, (4, 16)), [1])]

    values = np.float32([np.nan, -np.inf, -2, -0.0, 0, 0.25, 3, np.inf])
    feeds = {"x0": np.repeat(values, 8), "x1": np.tile(values, 8)}
    tenon.export(tenon.compile(graph := trace(function, *feeds.values()), "wasm32"), tmp_path)
    script = """async ([relaxed, bits]) => {
        const model = await (await import("./model.mjs")).load({ relaxed });
        const [x0, x1] = bits.map((each) => ({ data: new Float32Array(Uint32Array.from(each).buffer) }));
        return Object.values(model.run({ x0, x1 })).map(({ data }) => Array.from(new Uint32Array(data.buffer)));
    }"""
    with page_of(browser, tmp_path, {}) as page:
        bits = [x.view(np.uint32).tolist() for x in feeds.values()]
        relaxed, plain = (page.evaluate(script, [is_on, bits]) for is_on in (True, False))
    assert relaxed[:8] == plain[:8]
    expected = interpret(graph, feeds)
    assert_same({n: np.uint32(y).view(np.float32).reshape(expected[n].shape) for n, y in zip(expected, relaxed)}, expected)


def test_a_stored_module_with_one_level_and_no_threads_still_exports(tmp_path):
    tenon.export(Path(__file__).with_name("web_1.tenon"), tmp_path, "model")
    assert [path.name for path in tmp_path.glob("*.wasm")] == ["model.wasm"]
    (tmp_path / "images.json").write_text(json.dumps([{"data": [1, -2, 3], "shape": [3]}]))
    found = in_node(tmp_path, "return run({ threads: 2 })")
    assert found == {"level": "wasm32-simd", "threads": 1, "results": [[3, -3, 7]]}


def test_an_isolated_page_gets_relaxed_simd_and_threads(browser, site):
    with page_of(browser, site, ISOLATED) as page:
        one, three, plain = (in_page(page, options) for options in ({}, {"threads": 3}, {"relaxed": False}))
        for _ in range(3000):
            if page.workers:
                page.wait_for_timeout(10)
        assert not page.workers
    assert [(each["level"], each["threads"]) for each in (one, three, plain)] == [
        ("wasm32-relaxed", 1),
        ("wasm32-relaxed", 3),
        ("wasm32-simd", 1),
    ]
    assert three["results"] == one["results"]
    assert_right(one["results"])
    assert_right(plain["results"])


@pytest.mark.parametrize("headers", [{}, {**ISOLATED, "Content-Security-Policy": "worker-src 'none'"}])
def test_a_page_that_cannot_have_threads_runs_on_one(browser, site, headers):
    with page_of(browser, site, headers) as page:
        found = in_page(page, {"threads": 3})
    assert (found["level"], found["threads"]) == ("wasm32-relaxed", 1)
    assert_right(found["results"])
