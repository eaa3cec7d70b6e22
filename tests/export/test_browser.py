import functools
import http.server
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tenon
from support.graphs import trace
from tenon.ir import nn

pytestmark = pytest.mark.system
EXAMPLE = Path(__file__).parents[2] / "examples" / "browser" / "index.html"


def stripes_classifier():
    """A convolution finds edges each way, and the stronger kind names the image."""
    edge = np.float32([[1, 0, -1]] * 3)
    filters = np.stack([[edge] * 3, [edge.T] * 3])

    def network(x):
        edges = nn.elementwise("abs", nn.conv(x, nn.constant(filters), strides=(2, 2)))
        return nn.reduce("mean", edges, [2, 3], keepdims=False)

    return trace(network, ("batch", 3, 64, 64))


def test_the_example_classifies_an_image_in_chromium(browser, tmp_path):
    tenon.export(tenon.compile(stripes_classifier(), "wasm32"), tmp_path, "classifier")
    shutil.copy(EXAMPLE, tmp_path)
    (tmp_path / "labels.txt").write_text("upright <b>stripes\nlevel stripes\n")
    upright = np.tile(np.arange(128) // 8 % 2 * 255, (128, 1)).astype(np.uint8)

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.wait_for_selector("input:enabled")
        for name, pixels, label in [("a.png", upright, "upright <b>stripes"), ("b.png", upright.T, "level stripes")]:
            Image.fromarray(pixels).save(tmp_path / name)
            page.set_input_files("input", tmp_path / name)
            page.wait_for_selector(f"#status:has-text('{name}')")
            assert page.inner_text("li >> nth=0").startswith(f"{label}: 9")
        page.close()
        server.shutdown()
