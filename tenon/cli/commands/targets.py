"""List the CPUs that Tenon compiles for."""

import argparse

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
                }
                for name, target in known.items()
            ]
        )
        return
    rows = []
    for name, target in known.items():
        needs = " ".join(target.features) if name == target.name else f"this machine: {target.name}"
        rows.append((name, target.arch, f"{target.registers} x {target.vector_bytes * 8} bits", needs))
    report.table(rows, ("Target", "Architecture", "Vector registers", "Needs"))
