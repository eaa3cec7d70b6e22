"""The reference models against ONNX Runtime."""

import functools

import pytest

import engines
import reference_models
import tenon

pytestmark = pytest.mark.full

CASES = [(name, case) for name, model in reference_models.MODELS.items() for case in model.cases]


@functools.lru_cache(maxsize=1)
def compiled(name):
    try:
        path = reference_models.fetch(name)
    except reference_models.UnavailableError as error:
        pytest.skip(str(error))
    return path, tenon.compile(path)


def assert_agrees(name, feeds):
    path, module = compiled(name)
    model = reference_models.MODELS[name]
    expected = engines.onnxruntime_engine(path, feeds, threads=1).outputs()
    for threads in (1, 3):
        with tenon.Session(module, threads=threads) as session:
            assert model.difference(session.run(feeds), expected) < model.tolerance, f"on {threads} threads"


@pytest.mark.parametrize(("name", "case"), CASES)
def test_agrees_with_onnxruntime(name, case):
    assert_agrees(name, reference_models.MODELS[name].cases[case]())


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (3, 17), (1, 128), (1, 512)])
def test_one_minilm_module_serves_every_size(batch, length):
    assert_agrees("minilm", reference_models.sentences(batch, length))
