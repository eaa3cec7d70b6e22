"""List the CPUs and GPUs that Tenon compiles for."""

import argparse
import contextlib

from tenon.cli import options, report
from tenon.errors import TargetError


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_json_option(parser)


def execute(args: argparse.Namespace) -> None:
    from tenon.backends import targets

    try:
        known = {"native": targets.resolve("native"), **targets.TARGETS}
    except TargetError:
        known = targets.TARGETS  # This machine can only compile for others.

    with contextlib.suppress(TargetError):
        known = known | {"cuda": targets.resolve("cuda")}
    known = known | {board: targets.resolve(board) for board in targets.BOARDS}
    if args.json:
        report.as_json(
            [
                {
                    "name": name,
                    "resolves_to": target.name,
                    "arch": target.arch,
                    "vector_bits": target.vector_bytes * 8,
                    "registers": target.registers,
                    "features": target.features,
                    "gpu_capability": target.gpu and target.gpu.capability,
                }
                for name, target in known.items()
            ]
        )
        return
    rows = []
    for name, target in known.items():
        needs, registers = " ".join(target.features), f"{target.registers} x {target.vector_bytes * 8} bits"
        if name != target.name:
            needs = f"this machine: {target.name}" if name in ("native", "cuda") else f"the same as {target.name}"
            needs += f", and {target.dot} for INT8" if target.dot else ""
        elif target.levels:
            needs, registers = f"one of {', '.join(level.name for level in target.levels)}", "chosen at load"
        elif target.dot_levels:
            needs = f"nothing more; for INT8, {' or '.join(target.dot_levels)} is chosen at load"
        elif target.gpu:
            needs = f"an NVIDIA GPU of compute capability {target.gpu.capability / 10} or later"
        rows.append((name, target.arch, "" if target.gpu else registers, needs))
    report.table(rows, ("Target", "Architecture", "Float registers", "Needs"))
