"""Runs models on a Cortex-M4 under QEMU, checks their outputs, and counts their instructions and their RAM.

Give it MLPerf Tiny's four INT8 models, or any others with one input and one output. Instructions are not cycles: on the
real core a load takes up to two, and flash may be slower still.

    python benchmarks/cortex_m4/measure.py resnet8.tflite kws.tflite vww.tflite anomaly.tflite
"""

from __future__ import annotations

import argparse
import math
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tenon
from tenon.backends import targets
from tenon.backends.link import toolchain
from tenon.ir import dims, nn
from tenon.ir.core import Graph
from tenon.ir.interpreter import interpret
from tenon.ir.types import Array

HERE = Path(__file__).parent
QEMU = "qemu-system-arm -machine mps2-an386 -nographic -monitor none -serial stdio -nic none -semihosting"
INSTRUCTIONS_PER_TICK = 40
"""With `-icount 0` an instruction takes 1 ns, and the board's timer runs at 25 MHz."""


@dataclass(frozen=True)
class Run:
    output: Array
    instructions: int
    ram_bytes: int
    """The arena, the stack, the input and all other variables."""


def run_on_board(module: tenon.Module, x: Array, folder: Path) -> Run:
    tenon.export(module, folder, "model")
    (folder / "input.h").write_text(", ".join(map(str, x.tobytes())))
    (result,) = module.outputs
    sizes = (
        f"-DINPUT_SHAPE={str(list(x.shape))[1:-1]}",
        f"-DOUTPUT_BYTES={math.prod(result.shape) * np.dtype(result.dtype).itemsize}",
    )
    flags = *targets.resolve("cortex-m4").platform.flags, *sizes, "-Os", "-I.", f"-Wl,-T,{HERE / 'firmware.ld'}"
    sources = str(HERE / "firmware.c"), "example.c", "libmodel.a"
    toolchain.zig(folder, "cc", *flags, "-Wl,-e,reset", *sources, "-o", "firmware", keeps_libraries=True)
    command = [*QEMU.split(), "-icount", "0", "-kernel", str(folder / "firmware")]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
    if done.returncode:
        raise RuntimeError(f"the firmware failed: {done.stdout}{done.stderr}")
    ticks, ram_bytes, *output = (int(word, 16) for word in done.stdout.split())
    return Run(
        np.frombuffer(bytes(output), result.dtype).reshape(result.shape), ticks * INSTRUCTIONS_PER_TICK, ram_bytes
    )


def multiply_adds(graph: Graph) -> int:
    """Those of its convolutions and matrix products, by their definitions."""
    total = 0
    for node in graph.body.walk():
        if isinstance(node.op, nn.Conv | nn.MatMul):
            left, right = node.inputs
            depth = dims.product(right.shape[1:]) if isinstance(node.op, nn.Conv) else left.shape[-1]
            total += dims.guess(node.output.type.size * depth)
    return total


def with_one_sample(path: Path) -> tuple[Graph, dict[str, Array]]:
    dynamic = tenon.import_model(path)
    (name,), (arg,) = dynamic.input_names, dynamic.body.args
    shape = tuple(dim if isinstance(dim, int) else 1 for dim in arg.shape)
    low, high = (np.iinfo(arg.dtype).min, np.iinfo(arg.dtype).max) if arg.dtype.kind in "iu" else (0, 1)
    x = np.random.default_rng(0).uniform(low, high, shape).astype(arg.dtype)
    return tenon.import_model(path, {name: shape}), {name: x}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    wanted, failed = tomllib.loads((HERE / "targets.toml").read_text()), False
    paths = parser.parse_args().models
    print("| Model | RAM | Instructions | For each multiply-add | Largest error | Missed |\n" + "| --- " * 6 + "|")
    for path in paths:
        graph, feeds = with_one_sample(path)
        (expected,) = interpret(graph, feeds).values()
        with tempfile.TemporaryDirectory() as folder:
            run = run_on_board(tenon.compile(graph, "cortex-m4"), next(iter(feeds.values())), Path(folder))
        each = run.instructions / max(multiply_adds(graph), 1)
        error = np.abs(run.output.astype(np.float64) - expected).max()
        checks = {
            "RAM": run.ram_bytes <= wanted["ram_bytes"],
            "instructions": each < wanted["instructions_per_multiply_add"].get(path.stem, math.inf),
            "output": error
            <= (wanted["steps_of_error"] if expected.dtype.kind in "iu" else 1e-4 * abs(expected).max()),
        }
        missed = ", ".join(name for name, is_met in checks.items() if not is_met)
        failed |= bool(missed)
        cells = (
            path.stem,
            f"{run.ram_bytes / 1000:.1f} kB",
            f"{run.instructions:,}",
            f"{each:.2f}",
            f"{error:g}",
            missed,
        )
        print(f"| {' | '.join(cells)} |")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
