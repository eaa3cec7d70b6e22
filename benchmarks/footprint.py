"""The time to load each model and the peak memory of a process that runs it, beside ONNX Runtime; batches; calls."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser

import compare
import engines
import model_inputs
import reference_models
import tenon
from tenon.cli import report, text

_PROCESSES = 3


def least_cost(path: Path, feeds: Path) -> list[float]:
    """The best of each figure that `first_call.py` prints, over a few fresh processes."""
    command = [sys.executable, str(Path(__file__).with_name("first_call.py")), str(path), str(feeds)]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(_PROCESSES)]
    return [min(values) for values in zip(*runs)]


def footprints(names: list[str], folder: Path) -> None:
    rows = []
    for name in names:
        model, saved, feeds = reference_models.fetch(name), folder / f"{name}.tenon", folder / f"{name}.npz"
        tenon.compile(model).save(saved)
        np.savez(feeds, allow_pickle=False, **next(iter(reference_models.MODELS[name].cases.values()))())
        ours, theirs = least_cost(saved, feeds), least_cost(model, feeds)
        times = [f"{text.duration(a)} / {text.duration(b)}" for a, b in zip(ours[:2], theirs[:2])]
        sizes = [(ours[2], theirs[2]), (saved.stat().st_size, model.stat().st_size)]
        rows.append([name, *times, *(f"{text.size(int(a))} / {text.size(int(b))}" for a, b in sizes)])
        saved.unlink()
    report.line("Tenon / ONNX Runtime")
    report.table(rows, ("Model", "Load", "First call", "Peak memory", "File"))


def batching() -> None:
    module = tenon.compile(reference_models.fetch("minilm"))
    contenders = {str(n): engines.tenon_engine(module, model_inputs.sentences(n, 128), threads=1) for n in (1, 10)}
    times = compare.time_interleaved(contenders, rounds=15)
    # A short call finds a quiet moment more easily than a long one, so each side is timed over ten sentences.
    singles = min(sum(times["1"][first : first + 10]) for first in range(len(times["1"]) - 9))
    report.line(f"minilm at 10x128 takes {10 * min(times['10']) / singles:.2f} times as long as at 1x128")


def overhead() -> None:
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> tiny (float[8] x) => (float[8] y) { y = Relu(x) }'
    )
    engine = engines.tenon_engine(tenon.compile(model), {"x": np.ones(8, np.float32)}, threads=1)
    seconds = statistics.median(compare.time_interleaved({"tiny": engine}, rounds=5)["tiny"])
    report.line(f"A call of a one-op model from Python takes {1e6 * seconds:.1f} us")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", metavar="MODEL", nargs="*", default=list(compare.SUITES["reference"].least))
    with tempfile.TemporaryDirectory() as scratch:
        footprints(parser.parse_args().models, Path(scratch))
    batching()
    overhead()
