import json
import re
from pathlib import Path

import onnx
import pytest

import tenon
from tenon.backends import targets

MARKUP = '</script><img src=x onerror="document.title=1"><!-- {{style}}'


def data_of(html):
    return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', html)[1])


def kernels_of(data):
    return [box for box in data["graphs"]["after"] if box["kind"] == "kernel"]


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens a model's page. The test fails if the page has an error or asks for any other file."""
    page, problems, path = browser.new_page(), [], tmp_path / "page.html"
    page.on("pageerror", problems.append)
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))

    def show(model, **options):
        tenon.view(model, path, **options)
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert not problems


def picture(page):
    return page.evaluate("""() => new Promise((done) =>
        requestAnimationFrame(() => done(document.getElementById("graph").toDataURL())))""")


def zoom(page):
    return int(re.search(r"\d+", page.inner_text("#fit"))[0])


def test_search_zoom_pan_and_click(open_page, layers):
    page = open_page(layers)
    assert "3 kernel calls" in page.inner_text("#summary") and page.is_visible("#legend") and page.is_visible("#arena")
    page.type("#search", "MATMUL")
    assert page.inner_text("#found") == "1 of 3" and page.inner_text("#details h3") == "matmul + tanh"
    page.press("#search", "Enter")
    assert page.inner_text("#found") == "2 of 3" and "scaled" in page.inner_text("#details")
    page.click("#before")
    assert page.inner_text("#details h3") == "matmul" and "second" in page.inner_text("#details")
    page.fill("#search", "no such thing")
    assert page.inner_text("#found") == "0 found"

    area = page.locator("#graph").bounding_box()
    x, y = area["x"] + area["width"] / 2, area["y"] + area["height"] / 2
    scale, drawn = zoom(page), picture(page)
    page.mouse.move(x, y)
    page.mouse.wheel(0, -200)
    page.locator("#fit").filter(has_not_text=f" {scale}%").wait_for()
    assert zoom(page) > scale and picture(page) != drawn
    page.click("#zoom-out")
    page.click("#zoom-out")
    assert zoom(page) < scale

    # The selected box is in the middle. After a drag it is where the pointer took it.
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 400, y)
    page.mouse.up()
    page.mouse.click(x, y)
    assert page.locator("#details h3").count() == 0
    page.mouse.click(x + 400, y)
    assert page.inner_text("#details h3") == "matmul"


def test_names_stay_text(open_page, layers):
    model = onnx.load(layers)
    model.graph.name = model.graph.node[0].name = MARKUP
    page = open_page(model, timed=False)
    page.fill("#search", "<img")
    assert page.inner_text("#name") == MARKUP and MARKUP in page.inner_text("#details")
    assert page.locator("img").count() == 0


def test_constants_are_hidden_until_asked_for(open_page, layers):
    page = open_page(layers, timed=False)
    page.click("#before")
    page.fill("#search", "constant")
    assert page.inner_text("#found") == "0 found"
    page.check("#minor")
    assert page.inner_text("#found") == "1 found"


@pytest.mark.full
def test_thousands_of_nodes(open_page, parse):
    steps = " ".join(f"t{i} = Tanh(v{i}) v{i + 1} = Add(t{i}, v0)" for i in range(1000))
    page = open_page(parse(f"g (float[4] v0) => (float[4] v1000) {{ {steps} }}"), timed=False)
    page.click("#before")
    page.fill("#search", "t999")
    assert page.inner_text("#found") == "1 of 1" and page.inner_text("#details h3") == "tanh"


def test_a_compiled_file_shows_its_calls(open_page, layers, tmp_path):
    tenon.compile(layers).save(tmp_path / "m.tenon")
    page = open_page(tmp_path / "m.tenon")
    page.fill("#search", "third")
    assert "of the time" in page.inner_text("#details") and not page.is_visible("#before")


def test_kernels_have_groups_times_and_buffers(command, layers):
    assert command("view", layers, "--shape", "x=16,4")[:2] == (0, "Wrote layers.html\n")
    data = data_of(Path("layers.html").read_text())
    assert [box["names"] for box in kernels_of(data)] == [["first", "bent"], ["second", "scaled"], ["third", "y"]]
    assert all(box["seconds"] > 0 and box["types"] == ["float32[16, 4]"] for box in kernels_of(data))
    assert sorted((b["first"], b["last"], b["size"]) for b in data["arena"]["buffers"]) == [(0, 2, 256), (1, 2, 256)]
    assert data["arena"]["size"] == tenon.compile(layers, shapes={"x": (16, 4)}).stats["arena_bytes"]


def test_a_target_that_cannot_run_has_no_times(layers):
    other = "x86-64-v2" if targets.resolve("native").arch == "aarch64" else "aarch64"
    data = data_of(tenon.view(layers, target=other))
    assert [box["seconds"] for box in kernels_of(data)] == [None] * 3 and data["notes"][0].startswith("No times")


def test_tensorboard_reads_both_graphs(command, layers):
    accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    assert command("view", layers, "--tensorboard", "logs")[0] == 0
    before, after = (accumulator.EventAccumulator(f"logs/{run}").Reload().Graph() for run in ("before", "after"))
    assert [node.op for node in before.node].count("matmul") == 3
    (fused,) = (node for node in after.node if node.op == "matmul + tanh")
    assert list(fused.input) == [node.name for node in after.node if node.op == "input"]
    assert [dim.size for dim in fused.attr["_output_shapes"].list.shape[0].dim] == [-1, 4]
