"""Makes the folder to copy to a machine with a GPU: check.py, Tenon's runtime, and modules without their large weights.

Large weights are replaced, after they are packed, by seeded noise of the same spread. The right outputs are what the
NumPy interpreter gives with that noise.
"""

import argparse
import dataclasses
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import model_inputs
import reference_models
import tenon
from gpu_check.check import samples, seeded
from tenon import compiler
from tenon.backends import targets
from tenon.ir import nn
from tenon.ir.builder import GraphBuilder
from tenon.ir.interpreter import interpret
from tenon.ir.types import F16, F32, is_float
from tenon.passes import pipeline
from tenon.passes.manager import run_passes
from tenon.precision.request import Request
from tenon.runtime import artifact

_LARGE = 1 << 14
_HEADER_BYTES = 64
Case = tuple[tenon.Graph, dict[str, Any]]
"""A graph and its inputs. An input that is a list holds the arguments of `seeded`."""


def _matmul() -> Case:
    with GraphBuilder() as builder:
        builder.output("y", nn.matmul(*(builder.input(name, F16, (4096, 4096)) for name in "ab")))
    return builder.graph, {name: [seed, [4096, 4096], "float16", 0.125] for seed, name in enumerate("ab")}


def _ragged() -> Case:
    """Attention, normalisation and an INT8 product, at sizes that fit no tile."""
    with GraphBuilder() as builder:
        x, codes = builder.input("x", F32, (3, "n", 45)), builder.input("codes", "uint8", (77, 96))
        scores = nn.matmul(x, nn.transpose(x, (0, 2, 1))) / 40
        builder.output("mixed", nn.layer_norm(nn.matmul(nn.softmax(scores), x), 2))
        weights = nn.constant(seeded(2, [96, 41], "int8", 25).astype(np.int32))
        builder.output("sums", nn.matmul(nn.cast(codes, "int32") - 128, weights))
    given = np.random.RandomState(1).randint(0, 256, (77, 96), np.uint8)
    return builder.graph, {"x": [0, [3, 301, 45], "float32", 1], "codes": given}


CASES: dict[str, Callable[[], Case]] = {
    "ragged": _ragged,
    "matmul": _matmul,
    "resnet50": lambda: (tenon.import_model(reference_models.fetch("resnet50")), model_inputs.picture()),
    "minilm": lambda: (tenon.import_model(reference_models.fetch("minilm")), model_inputs.sentences(1, 128)),
}


def write_case(folder: Path, graph: tenon.Graph, inputs: dict[str, Any], target: str) -> None:
    machine = targets.resolve(target)
    options = compiler.pass_options(machine, None)
    run_passes(graph, pipeline.PORTABLE, options)
    compiler.apply_precision(graph, Request("fp16"), machine, options)
    run_passes(graph, pipeline.TO_KERNELS, options)
    replaced = []
    for seed, node in enumerate(graph.body.nodes):
        if isinstance(node.op, nn.Constant) and is_float(node.output.dtype) and node.op.value.size >= _LARGE:
            how: list[Any] = [
                seed,
                node.op.value.shape,
                node.output.dtype.name,
                float(node.op.value.std(dtype=float)) / 2,
            ]
            node.op = nn.Constant(noise := seeded(*how))
            replaced.append((noise, how))
    expected = interpret(graph, {name: seeded(*x) if isinstance(x, list) else x for name, x in inputs.items()})
    run_passes(graph, pipeline.TO_EXEC, options)
    built = compiler.generate_code(graph, machine)._artifact

    small, placed = bytearray(built.weights), []
    for noise, how in replaced:
        offset = small.index(noise.tobytes())
        small[offset : offset + noise.nbytes] = bytes(noise.nbytes)
        placed.append((offset, how))
    folder.mkdir(parents=True, exist_ok=True)
    artifact.write(dataclasses.replace(built, weights=built.weights[:_HEADER_BYTES]), folder / "hollow.tenon")
    np.savez_compressed(folder / "weights.npz", small=np.frombuffer(small, np.uint8))
    arrays: dict[str, Any] = {name: x for name, x in inputs.items() if not isinstance(x, list)}
    arrays |= {name: samples(array) for name, array in expected.items()}
    np.savez(folder / "arrays.npz", **arrays)
    recipe = {"weights": placed, "inputs": {name: x if isinstance(x, list) else None for name, x in inputs.items()}}
    (folder / "recipe.json").write_text(json.dumps(recipe))


def write_folder(folder: Path, cases: list[str], target: str) -> int:
    """Returns its size in bytes."""
    package = Path(tenon.__file__).parent
    (folder / "tenon/runtime").mkdir(parents=True, exist_ok=True)
    for path in [package / "__init__.py", package / "errors.py", *package.glob("runtime/*.py")]:
        shutil.copyfile(path, folder / path.relative_to(package.parent))
    for name in ("check.py", "peers.py"):
        shutil.copyfile(Path(__file__).with_name(name), folder / name)
    for name in cases:
        write_case(folder / name, *CASES[name](), target)
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("build/gpu-check"))
    parser.add_argument("--target", default="cuda-sm80")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    print(f"{args.output}: {write_folder(args.output, args.cases, args.target) / 1e6:.1f} MB")
