"""The reference models against ONNX Runtime."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import engines
import model_inputs as inputs
import reference_models
import tenon

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("reference models")]

OTHER_SHAPES = {
    "minilm": [(inputs.sentences, *size) for size in [(1, 1), (3, 17), (1, 512)]],
    "minilm_q": [(inputs.sentences, 3, 17)],
    "ocr_det": [(inputs.page, 2, 96, 224), (inputs.page, 1, 32, 160)],
    "ocr_rec": [(inputs.page, 3, 48, 101), (inputs.page, 1, 48, 16)],
    "silero": [(inputs.voice, 5, 16_000), (inputs.voice, 1, 8_000), (inputs.voice, 3, 8_000)],
    "piper": [(inputs.phonemes, 1, 3), (inputs.phonemes, 2, 17)],
    "smollm2": [(inputs.decoding, 7, 0), (inputs.decoding, 3, 17)],
}


def cases():
    for name, model in reference_models.MODELS.items():
        for label, make in model.cases.items():
            yield pytest.param(name, make, id=f"{name} {label}")
        for make, *size in OTHER_SHAPES.get(name, ()):
            yield pytest.param(name, functools.partial(make, *size), id=f"{name} {size}")


@functools.lru_cache(maxsize=1)
def compiled(name):
    try:
        path = reference_models.fetch(name)
    except reference_models.UnavailableError as error:
        pytest.skip(str(error))
    return path, tenon.compile(path)


@pytest.mark.parametrize(("name", "make_feeds"), list(cases()))
def test_one_module_agrees_with_onnxruntime_at_every_shape(name, make_feeds):
    feeds = make_feeds()
    path, module = compiled(name)
    model = reference_models.MODELS[name]
    expected = model.expected(path, feeds, engines.onnxruntime_engine(path, feeds, threads=1).outputs())
    for threads in (1, 3):
        with tenon.Session(module, threads=threads) as session:
            assert model.difference(session.run(feeds), expected) < model.tolerance, f"on {threads} threads"


def test_smollm2_generates_the_same_tokens_from_an_empty_cache():
    path, module = compiled("smollm2")
    peer = onnxruntime.InferenceSession(str(path))

    def generate(run):
        feeds, tokens = inputs.decoding(5, 0), []
        feeds["ids"] = np.array([[6403, 1980, 253, 655, 28]])
        while len(tokens) < 30:
            logits, *cache = run(feeds)
            tokens.append(int(logits[0, -1].argmax()))
            feeds = {"ids": np.array([tokens[-1:]]), "mask": np.ones((1, cache[0].shape[2] + 1), np.int64)}
            feeds |= {f"past{slot}": array for slot, array in enumerate(cache)}
        return tokens

    tokens = generate(lambda feeds: module.run(feeds).values())
    assert tokens == generate(lambda feeds: peer.run(None, feeds))
    assert len(set(tokens)) > 5  # not one token over and over, which would agree by luck


def test_minilm_serves_many_threads_in_flat_memory():
    _, module = compiled("minilm")
    requests = {length: inputs.sentences(1, length) for length in range(1, 129)}
    alone = {length: module.run(feeds)["last_hidden_state"] for length, feeds in requests.items()}

    def serve(length):
        assert np.array_equal(session.run(requests[length])["last_hidden_state"], alone[length])

    def resident_after(count, seed):
        list(pool.map(serve, np.random.default_rng(seed).integers(1, 129, count).tolist()))
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    with tenon.Session(module, threads=1) as session, ThreadPoolExecutor(8) as pool:
        early, warm = resident_after(5000, 0), session.memory_stats()
        late, stats = resident_after(5000, 0), session.memory_stats()
    assert late - early < 8 << 20
    assert stats["system_allocations"] == warm["system_allocations"]
    assert stats["get_requests"] >= 10_000 and stats["unsatisfied_rate"] < 0.02
