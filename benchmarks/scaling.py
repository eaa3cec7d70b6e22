"""How compile time and memory grow from a chain of 2,000 nodes to one of 20,000. Exits 1 if by more than 12 times."""

import itertools
import multiprocessing
import os
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import tenon

SIZES = (2_000, 20_000)
LIMIT = 12
CHAINS = {
    "elementwise": ("Add", "Relu", "Mul", "Tanh"),
    "layers": ("MatMul", "Add", "Softmax"),
    "movement": ("Transpose", "Tanh", "Transpose", "Identity", "Sub"),
}


def chain(ops: tuple[str, ...], length: int) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    shapes = {"MatMul": (8, 8), "Add": (8,), "Mul": (8,), "Sub": (8,)}
    nodes, weights = [], []
    for number, op in zip(range(length), itertools.cycle(ops)):
        if op in shapes:
            weights.append(numpy_helper.from_array(random.standard_normal(shapes[op], np.float32), f"w{number}"))
        nodes.append(
            helper.make_node(op, [f"v{number}", *([f"w{number}"] if op in shapes else [])], [f"v{number + 1}"])
        )
    ends = [[helper.make_tensor_value_info(f"v{n}", TensorProto.FLOAT, ["rows", 8])] for n in (0, length)]
    return helper.make_model(helper.make_graph(nodes, "chain", ends[0], ends[1], weights))


def measure(name: str, length: int) -> tuple[float, float]:
    """CPU seconds, the C compiler's included, and peak megabytes. A short chain first pays the fixed costs."""

    def seconds() -> float:
        return sum(os.times()[:4])

    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENON_CACHE_DIR"] = cache
        tenon.compile(chain(CHAINS[name], 200))
        model, start = chain(CHAINS[name], length), seconds()
        tenon.compile(model)
        return seconds() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> int:
    worst = 0.0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in CHAINS:
            (short, small), (long, large) = (pool.submit(measure, name, length).result() for length in SIZES)
            print(f"{name:12} {short:5.1f} -> {long:5.1f} s ({long / short:.1f}x)   {small:.0f} -> {large:.0f} MB")
            worst = max(worst, long / short, large / small)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
