"""Multiply-adds a cycle in the innermost loops that Tenon generates for Arm, by LLVM's model of each core.

These are a model's figures, not measurements: llvm-mca knows a core's pipelines, but takes every load to hit the first
cache, and sees nothing outside the loop. It needs Debian's llvm-19.

    python benchmarks/arm_loops.py [--show]
"""

from __future__ import annotations

import argparse
import functools
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tenon
from tenon.backends import targets
from tenon.ir import nn
from tenon.ir.builder import GraphBuilder
from tenon.ir.core import Graph, Value

MCA = "llvm-mca-19"
ITERATIONS = 200
MULTIPLY_ADDS = {
    r"smmla\s": 32,
    r"sdot\s": 16,
    r"sm(ull|lal)2?\s+v\d+\.8h|vm(ull|lal)\.s8\s": 8,
    r"(fmla|mla|smlal2?)\s+v\d+\.4s|v(mla|mul|fma)\.f32\s+q|vmlal?\.[si]\d\d\s+q": 4,
}
"""What each instruction does."""


def _matmul(x: Value, weights: Callable[..., Value]) -> Value:
    return nn.matmul(x, weights(512, 384))


def _convolution(x: Value, weights: Callable[..., Value]) -> Value:
    y = nn.conv(nn.transpose(x, (0, 3, 1, 2)), weights(96, 64, 3, 3))
    return nn.transpose(y, (0, 2, 3, 1))


LAYERS = {"matmul": (_matmul, (240, 512)), "conv": (_convolution, (1, 26, 26, 64))}


def layer(name: str, kind: str) -> Graph:
    """The weights of the kind "uint8" are unsigned bytes less a zero point, so they do not fit a signed byte."""
    (build, shape), is_float = LAYERS[name], kind == "fp32"

    def weights(*shape: int) -> Value:
        values = np.random.default_rng(0).integers(-127, 128, shape) + (20 if kind == "uint8" else 0)
        return nn.constant(values.astype(np.float32 if is_float else np.int32))

    with GraphBuilder() as builder:
        x = builder.input("x", "float32" if is_float else "uint8", shape)
        builder.output("y", build(x if is_float else nn.cast(x, "int32") - 3, weights))
    return builder.graph


@functools.cache
def listings(name: str, kind: str, target: str) -> list[str]:
    """The assembly of the layer's kernel, for each of the target's levels."""
    with tempfile.TemporaryDirectory() as folder:
        tenon.compile(layer(name, kind), target, optimizers={"winograd": False}, dump=folder)
        listing = max((path.read_text() for path in Path(folder).glob(f"{name}*.s")), key=multiply_adds)
        return re.split(r"^\.Lfunc_end0:", listing, flags=re.MULTILINE)[:-1]


def multiply_adds(loop: str) -> int:
    return sum(count * len(re.findall(rf"^\s+(?:{pattern})", loop, re.M)) for pattern, count in MULTIPLY_ADDS.items())


def innermost_loop(listing: str) -> str:
    """Of the blocks that branch to their own start, the one that multiplies most."""
    loops = re.finditer(r"^(\.LBB\w+):\n(?:(?!\.LBB).*\n)*?\s+(?:b\.?\w\w|cbn?z)\s.*\1\n", listing, re.MULTILINE)
    hottest = max((loop[0] for loop in loops), key=multiply_adds)
    return re.sub(r"^(\s+\.|\.Ltmp).*\n", "", hottest, flags=re.MULTILINE)


def modelled_rate(loop: str, target: str, core: str) -> float:
    options = (
        f"-mtriple={targets.resolve(target).llvm_triple}",
        f"-mcpu={core}",
        "-mattr=+neon",
        f"-iterations={ITERATIONS}",
    )
    report = subprocess.run([MCA, *options], input=loop, capture_output=True, text=True, check=True).stdout
    (cycles,) = re.findall(r"Total Cycles:\s+(\d+)", report)
    return multiply_adds(loop) * ITERATIONS / int(cycles)


@dataclass(frozen=True)
class Case:
    core: str
    target: str
    kind: str
    least: float
    level: int = 0
    """Of an `aarch64` library, the one that this core picks."""

    def loop(self, name: str) -> str:
        return innermost_loop(listings(name, self.kind, self.target)[self.level])

    def rate(self, name: str) -> float:
        return round(modelled_rate(self.loop(name), self.target, self.core), 1)


def cases() -> list[Case]:
    return [Case(**case) for case in tomllib.loads(Path(__file__).with_name("arm_targets.toml").read_text())["cases"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--show", action="store_true", help="print each loop too")
    args = parser.parse_args()
    if shutil.which(MCA) is None:
        sys.exit(f"{MCA} is not installed. On Debian: apt-get install llvm-19")

    print("Multiply-adds a cycle, by llvm-mca. These are a model's figures, not measurements.\n")
    print("| Core | Target | Kind | Matmul | Convolution | Least wanted |\n" + "| --- " * 6 + "|")
    missed = 0
    for case in cases():
        rates = [case.rate(name) for name in LAYERS]
        missed += (is_missed := min(rates) < case.least)
        cells = case.core, case.target, case.kind, *rates, f"{case.least}{', MISSED' if is_missed else ''}"
        print(f"| {' | '.join(map(str, cells))} |")
        if args.show:
            print(*map(case.loop, LAYERS), sep="\n")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
