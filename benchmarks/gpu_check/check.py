"""Checks Tenon's answers on this machine's GPU, and times it beside cuBLAS and PyTorch.

Run it in the folder that prepare.py makes. It needs NVIDIA's driver, NumPy and ml_dtypes, and for the peers PyTorch.
"""

import argparse
import dataclasses
import importlib.util
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tenon
from tenon.runtime import artifact

LEAST_COSINE = 0.999
MOST_SAMPLES = 1 << 16
_ROUNDS, _CALLS = 15, 20


def seeded(seed: int, shape: list[int], dtype: str, scale: float) -> NDArray[Any]:
    """RandomState gives the same numbers in every release of NumPy."""
    return (np.random.RandomState(seed).standard_normal(shape) * scale).astype(dtype)


def samples(array: NDArray[Any]) -> NDArray[np.float32]:
    """As much of an output as is worth shipping."""
    return array.ravel()[:: array.size // MOST_SAMPLES | 1].astype(np.float32)


def load_case(folder: Path) -> tuple[tenon.Module, dict[str, Any], dict[str, Any]]:
    """The module with its large weights made again, its inputs, and samples of its right outputs."""
    recipe, hollow = json.loads((folder / "recipe.json").read_text()), artifact.read(folder / "hollow.tenon")
    with np.load(folder / "weights.npz") as stored, np.load(folder / "arrays.npz") as arrays:
        pieces = [(0, stored["small"]), *((offset, seeded(*how)) for offset, how in recipe["weights"])]
        feeds = {name: seeded(*how) if how else arrays[name] for name, how in recipe["inputs"].items()}
        expected = {info.name: arrays[info.name] for info in hollow.manifest.outputs}
    whole = artifact.assemble(hollow.manifest.to_json(), hollow.library, pieces)
    return tenon.Module(dataclasses.replace(whole, files=hollow.files)), feeds, expected


def cosine(outputs: dict[str, Any], expected: dict[str, Any]) -> float:
    pairs = [(samples(np.asarray(outputs[name])).astype(float), want.astype(float)) for name, want in expected.items()]
    return min(float(np.nan_to_num(a @ b / (np.sqrt((a @ a) * (b @ b)) or 1))) for a, b in pairs)


def median_seconds(calls: list[Callable[[], object]]) -> list[float]:
    """They take turns. Each has its inputs on the GPU, leaves its outputs there, and waits for them."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, taken in zip(calls, times, strict=True):
            for _ in range(_CALLS):
                start = time.perf_counter()
                call()
                taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def check(folder: Path, device: str, is_timed: bool) -> bool:
    module, feeds, expected = load_case(folder)
    with tenon.Session(module, device=device) as session:
        resident = {name: session.to_device(array) for name, array in feeds.items()}
        # Of three equal runs, the second is captured as a graph and the third replays it.
        runs = [feeds, resident] if device == "emulator" else [feeds, feeds, feeds, resident]
        worst = min(cosine(session.run(each), expected) for each in runs)
        report = f"{folder.name:12} cosine {worst:.6f} {'ok' if worst >= LEAST_COSINE else 'WRONG'}"
        if is_timed:
            name, peer = _peer(folder.name, feeds, device)
            ours, *theirs = median_seconds([lambda: session.run(resident), *peer])
            report += f"  Tenon {ours * 1e3:.3f} ms"
            report += "".join(f"  {name} {each * 1e3:.3f} ms  speed-up {each / ours:.2f}" for each in theirs)
    print(report, flush=True)
    return worst >= LEAST_COSINE


def _peer(case: str, feeds: dict[str, Any], device: str) -> tuple[str, list[Callable[[], object]]]:
    if importlib.util.find_spec("torch") is None:
        return "", []
    return importlib.import_module("peers").for_case(case, feeds, device)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="default: all")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent)
    parser.add_argument("--device", default="cuda", help="cuda:N, or with all of Tenon installed, emulator")
    args = parser.parse_args()
    known = {path.parent.name: path.parent for path in sorted(args.folder.glob("*/recipe.json"))}
    if not known or set(args.cases) - set(known):
        parser.error(f"the cases in {args.folder} are: {', '.join(known) or 'none; run prepare.py first'}")
    try:
        results = [check(known[name], args.device, args.device != "emulator") for name in args.cases or known]
    except tenon.TenonError as error:
        sys.exit(str(error))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
