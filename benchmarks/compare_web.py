"""Times Tenon's WebAssembly and onnxruntime-web side by side, under one Node.js. docs/web.md gives the method."""

import argparse
import base64
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

import engines
import reference_models
import tenon
from model_inputs import Arrays
from reference_models import UnavailableError
from tenon.cli import options, report, text

PEER = "onnxruntime-web"
_TARGETS = tomllib.loads(Path(__file__).with_name("web_targets.toml").read_text())
_NODE_FLAGS = ("--no-liftoff", "--wasm-lazy-compilation")
"""All code is optimised at its first call. Otherwise the peer can stay in V8's first tier, at half its speed."""


@dataclass(frozen=True)
class Row:
    model: str
    case: str
    builds: dict[str, str]
    best_ms: dict[str, float]
    median_ms: dict[str, float]
    speedup: float
    difference: dict[str, float]
    """From the outputs of ONNX Runtime's native build."""
    agrees: bool


class Engine:
    """A process that runs compare_web.mjs."""

    def __init__(self, node: str, job: dict[str, Any], folder: Path) -> None:
        self.name, path = job["engine"], folder / f"{job['engine']}.json"
        path.write_text(json.dumps(job))
        command = [node, *_NODE_FLAGS, str(Path(__file__).with_suffix(".mjs")), str(path)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.build = self._answer()

    def take_turn(self, case: int) -> list[float]:
        return self._answer(f"{case} time")

    def outputs(self, case: int, like: Arrays) -> Arrays:
        found = self._answer(f"{case} outputs")
        return {
            name: np.frombuffer(base64.b64decode(found[name]["bytes"]), x.dtype).reshape(found[name]["shape"])
            for name, x in like.items()
        }

    def close(self) -> None:
        self._process.communicate()

    def _answer(self, question: str = "") -> Any:
        assert self._process.stdout is not None
        if question:
            print(question, file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise UnavailableError(f"{self.name} ended with status {self._process.wait()}")
        return json.loads(line)


def main() -> int:
    args = _parse_arguments()
    names = args.models or list(_TARGETS["least"])
    try:
        if (node := shutil.which(args.node)) is None:
            raise UnavailableError(f"cannot find Node.js as {args.node!r}")
        packages = _install_peer()
        rows = [row for name in names for row in compare(name, node, packages, args.threads, args.rounds)]
    except (UnavailableError, tenon.TenonError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1

    version = subprocess.run([node, "--version"], capture_output=True, text=True, check=True).stdout.strip()
    by_model = ([row.speedup for row in rows if row.model == name] for name in names)
    mean = statistics.geometric_mean(map(statistics.geometric_mean, by_model))
    least = _TARGETS["least"] if args.threads == 1 else {}
    target_mean = _TARGETS["mean"] if least and not args.models else 0
    if args.json:
        setting = {"node": version, "threads": args.threads, "rounds": args.rounds}
        print(json.dumps({**setting, "mean": mean, "rows": [asdict(row) for row in rows]}, indent=2))
    else:
        builds = ", ".join(f"{engine} {build}" for engine, build in rows[0].builds.items())
        report.line(f"Node.js {version}, {builds}, {text.counted(args.threads, 'thread')}")
        header = "Model", "Input", "Tenon", PEER, "Speed-up", "Target", "Difference", "The peer's"
        report.table((_cells(row, least.get(row.model)) for row in rows), header)
        report.line(f"Geometric mean over the models: {mean:.2f}" + (f" (target {target_mean})" if target_mean else ""))
    is_slow = mean < target_mean or any(row.speedup < least.get(row.model, 0) for row in rows)
    return int(not all(row.agrees for row in rows) or (args.check and is_slow))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", metavar="MODEL", nargs="*", help="default: those of web_targets.toml")
    parser.add_argument("--node", default="node", help="the Node.js to run; relaxed SIMD needs 22 or later")
    parser.add_argument("--threads", metavar="N", type=options.positive, default=1, help="for each engine (default: 1)")
    parser.add_argument("--rounds", metavar="N", type=options.positive, default=9, help="default: 9")
    parser.add_argument("--check", action="store_true", help="also exit 1 if a speed-up is under its target")
    options.add_json_option(parser)
    args = parser.parse_args()
    for name in set(args.models) - set(reference_models.MODELS):
        parser.error(f"unknown model {name!r}: choose from {', '.join(reference_models.MODELS)}")
    return args


def _install_peer() -> Path:
    """Beside the models, unless it is there already."""
    folder = reference_models.folder().with_name("npm")
    if not (folder / "node_modules" / PEER).is_dir():
        if (npm := shutil.which("npm")) is None:
            raise UnavailableError(f"installing {PEER} needs npm")
        command = [npm, "install", "--no-package-lock", "--ignore-scripts", "--prefix", str(folder), PEER]
        if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
            raise UnavailableError(f"npm could not install {PEER}")
    return folder


def compare(name: str, node: str, packages: Path, threads: int, rounds: int) -> Iterator[Row]:
    model, path = reference_models.MODELS[name], reference_models.fetch(name)
    cases = {case: make_feeds() for case, make_feeds in model.cases.items()}
    with tempfile.TemporaryDirectory(prefix="tenon-bench-") as workspace, ExitStack() as running:
        print(f"Compiling {name}", file=sys.stderr)
        tenon.export(tenon.compile(path, "wasm32"), folder := Path(workspace))
        job = {"threads": threads, "packages": str(packages), "cases": [_encoded(feeds) for feeds in cases.values()]}
        contenders = [
            running.enter_context(closing(Engine(node, {**job, "engine": engine, "path": str(file)}, folder)))
            for engine, file in (("tenon", folder / "model.mjs"), (PEER, path))
        ]
        for number, (case, feeds) in enumerate(cases.items()):
            print(f"Timing {name} at {case}", file=sys.stderr)
            times: dict[str, list[float]] = {engine.name: [] for engine in contenders}
            for turn in range(rounds):
                for engine in contenders[:: -1 if turn % 2 else 1]:
                    times[engine.name] += engine.take_turn(number)
            expected = model.expected(path, feeds, engines.onnxruntime_engine(path, feeds, 1).outputs())
            difference = {each.name: model.difference(each.outputs(number, expected), expected) for each in contenders}
            yield Row(
                model=name,
                case=case,
                builds={engine.name: engine.build for engine in contenders},
                best_ms={engine: min(samples) for engine, samples in times.items()},
                median_ms={engine: statistics.median(samples) for engine, samples in times.items()},
                speedup=min(times[PEER]) / min(times["tenon"]),
                difference=difference,
                agrees=difference["tenon"] < model.tolerance,
            )


def _encoded(feeds: Arrays) -> dict[str, Any]:
    return {
        name: {"dtype": x.dtype.name, "shape": x.shape, "bytes": base64.b64encode(x.tobytes()).decode()}
        for name, x in feeds.items()
    }


def _cells(row: Row, least: float | None) -> list[str]:
    return [
        row.model,
        row.case,
        *(text.duration(milliseconds / 1e3) for milliseconds in row.best_ms.values()),
        f"{row.speedup:.2f}",
        "-" if least is None else f"{least:.2f} {'MISSED' if row.speedup < least else 'met'}",
        f"{row.difference['tenon']:.1e} {'ok' if row.agrees else 'WRONG'}",
        f"{row.difference[PEER]:.1e}",
    ]


if __name__ == "__main__":
    sys.exit(main())
