"""Mutated model files, IR text and .tenon files give a result or a TenonError: never a crash or a hang."""

import pytest

from support.mutations import artifact_file, attempt, ir_text, model_file
from support.workers import CrashError, Worker


@pytest.fixture(scope="module")
def worker():
    with Worker(timeout=60) as worker:
        yield worker


@pytest.mark.parametrize(
    ("kind", "seeds"),
    [
        (model_file, range(100)),
        (ir_text, range(100)),
        (artifact_file, range(400)),
        pytest.param(model_file, range(100, 2000), marks=pytest.mark.full),
        pytest.param(ir_text, range(100, 2000), marks=pytest.mark.full),
        pytest.param(artifact_file, range(400, 10_000), marks=pytest.mark.full),
    ],
    ids=lambda value: getattr(value, "__name__", None) or str(len(value)),
)
def test_a_mutant_gives_a_result_or_a_tenon_error(worker, tmp_path, kind, seeds):
    ran, crashes = set(), []
    for seed in seeds:
        try:
            ran.add(worker.call(attempt, kind, seed, tmp_path))
        except CrashError as error:
            crashes.append(f"seed {seed}: {error}")
    assert not crashes, "\n".join(crashes)
    assert ran == {True, False}, "some mutants should run, and some should be refused"
