"""Times Tenon and LiteRT side by side on TFLite files, and compares their answers."""

import argparse
import statistics
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import engines
import reference_models
import tenon
from compare import time_interleaved
from model_inputs import Arrays
from tenon.cli import options, text

_WAKE_WORDS = ("alexa", "hey_jarvis", "hey_mycroft", "hey_rhasspy", "timer", "weather")
_MEDIAPIPE = {
    "face_detection_short_range": "face_detection",
    "face_detection_full_range_sparse": "face_detection",
    "selfie_segmentation": "selfie_segmentation",
}
PUBLISHED = {
    **{
        name: reference_models.PackageFile("openwakeword==0.5.1", f"openwakeword/resources/models/{name}.tflite")
        for name in ("melspectrogram", "embedding_model", *(f"{word}_v0.1" for word in _WAKE_WORDS))
    },
    **{
        name: reference_models.PackageFile("mediapipe==0.10.14", f"mediapipe/modules/{folder}/{name}.tflite")
        for name, folder in _MEDIAPIPE.items()
    },
}
FLOAT_TOLERANCE, STEP_TOLERANCE = 1e-4, 2
TARGET_MEAN, TARGET_LEAST = 1.25, 1.0
_DYNAMIC_LENGTH = 1760
"""For a dynamic dim after the batch: the samples that openWakeWord gives its spectrogram at a time."""


def fetch(name: str) -> Path:
    return reference_models.fetch(name, PUBLISHED[name], ".tflite")


def made_up_feeds(path: Path) -> Arrays:
    random, feeds = np.random.default_rng(0), {}
    for info in Interpreter(str(path)).get_input_details():
        shape = [n if n >= 0 else _DYNAMIC_LENGTH if axis else 1 for axis, n in enumerate(info["shape_signature"])]
        dtype = np.dtype(info["dtype"])
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" and dtype.itemsize <= 2 else (0, 1)
        feeds[info["name"]] = random.uniform(low, high, shape).astype(dtype)
    return feeds


def litert_engine(path: Path, feeds: Arrays, threads: int) -> engines.Engine:
    """With its default delegate, XNNPACK. A call copies the inputs in and the outputs out, as an application's does."""
    interpreter = Interpreter(str(path), num_threads=threads)
    for info in interpreter.get_input_details():
        interpreter.resize_tensor_input(info["index"], feeds[info["name"]].shape)
    interpreter.allocate_tensors()
    inputs = [(info["index"], feeds[info["name"]]) for info in interpreter.get_input_details()]
    outputs = {info["name"]: info["index"] for info in interpreter.get_output_details()}

    def call() -> Arrays:
        for index, array in inputs:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in outputs.items()}

    return engines.Engine(call, call)


def difference(actual: Arrays, expected: Arrays) -> tuple[float, bool]:
    """The largest, in steps for integers and else relative to an output's peak, and whether all are tolerable."""
    found = []
    for name, want in expected.items():
        gap = float(np.abs(actual[name].astype(np.float64) - want).max())
        is_float, fits = want.dtype.kind == "f", (actual[name].dtype, actual[name].shape) == (want.dtype, want.shape)
        gap = gap / max(float(np.abs(want).max()), 1e-30) if is_float else gap
        found.append((gap, fits and gap <= (FLOAT_TOLERANCE if is_float else STEP_TOLERANCE)))
    return max(gap for gap, _ in found), all(agrees for _, agrees in found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", metavar="FILE", type=Path, nargs="*", help="default: openWakeWord's and MediaPipe's")
    parser.add_argument("--threads", metavar="N", type=options.positive, default=1, help="for each engine (default: 1)")
    parser.add_argument("--rounds", metavar="N", type=options.positive, default=9, help="default: 9")
    parser.add_argument("--check", action="store_true", help="also exit 1 if a speed-up is under its target")
    args = parser.parse_args()
    print("| Model | Tenon | LiteRT | Speed-up | Difference |\n| --- | --- | --- | --- | --- |")
    speedups, all_agree = [], True
    for path in args.files or map(fetch, PUBLISHED):
        feeds = made_up_feeds(path)
        ours = engines.tenon_engine(tenon.compile(path), feeds, args.threads)
        theirs = litert_engine(path, feeds, args.threads)
        gap, agrees = difference(ours.outputs(), theirs.outputs())
        best = [min(times) for times in time_interleaved({"tenon": ours, "litert": theirs}, args.rounds).values()]
        speedups.append(best[1] / best[0])
        all_agree &= agrees
        cells = path.stem, *map(text.duration, best), f"{speedups[-1]:.2f}", f"{gap:.2g} {'ok' if agrees else 'WRONG'}"
        print(f"| {' | '.join(cells)} |", flush=True)
    mean, least = statistics.geometric_mean(speedups), min(speedups)
    print(f"\nGeometric mean: {mean:.2f} (target {TARGET_MEAN}). Least: {least:.2f} (target {TARGET_LEAST})")
    return int(not all_agree or (args.check and (mean < TARGET_MEAN or least < TARGET_LEAST)))


if __name__ == "__main__":
    sys.exit(main())
