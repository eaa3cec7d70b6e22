"""Load one model, call it, and print the cost. It imports little, since its own memory is what it measures."""

import argparse
import json
import re
import time
from pathlib import Path

import numpy as np

import engines
import tenon
from model_inputs import Arrays


def load_and_run(path: Path, feeds: Arrays) -> tuple[float, float, int]:
    """The seconds until the engine is ready, those of its first call, and the peak bytes of the process."""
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a .tenon file, or an ONNX file for ONNX Runtime")
    parser.add_argument("feeds", type=Path, help="an .npz file of the inputs")
    arguments = parser.parse_args()
    print(json.dumps(load_and_run(arguments.model, dict(np.load(arguments.feeds)))))
