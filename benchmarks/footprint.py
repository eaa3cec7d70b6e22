"""The time to load each model and the peak memory of a process that runs it, beside ONNX Runtime; batches; calls."""

import argparse
import multiprocessing
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser

import compare
import engines
import model_inputs
import reference_models
import tenon
from model_inputs import Arrays
from tenon.cli import report, text

_PROCESSES = 3


def load_and_run(path: Path, feeds: Arrays) -> tuple[float, float, int]:
    """In a fresh process: the seconds until the engine is ready, those of its first call, and the peak bytes."""
    if path.suffix == ".tenon":
        load = tenon.load  # Neither side's imports are timed.
        start = time.perf_counter()
        engine = engines.tenon_engine(load(path), feeds, threads=1)
    else:
        __import__("onnxruntime")
        start = time.perf_counter()
        engine = engines.onnxruntime_engine(path, feeds, threads=1)
    ready = time.perf_counter()
    engine.call()
    first = time.perf_counter() - ready
    engine.call()
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return ready - start, first, int(kilobytes) * 1024


def footprints(names: list[str], folder: Path) -> None:
    rows = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in names:
            model, saved = reference_models.fetch(name), folder / f"{name}.tenon"
            tenon.compile(model).save(saved)
            feeds = next(iter(reference_models.MODELS[name].cases.values()))()
            ours, theirs = (
                [min(values) for values in zip(*pool.map(load_and_run, [path] * _PROCESSES, [feeds] * _PROCESSES))]
                for path in (saved, model)
            )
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
