"""Describe a module: its inputs, outputs, kernels and sizes."""

import argparse
from collections import Counter
from pathlib import Path

import tenon
from tenon.cli import models, options, report, text
from tenon.runtime.manifest import TensorInfo


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", type=Path, help="a .tenon file, or an ONNX or TFLite file to compile first"
    )
    options.add_compile_options(parser, tuning=True)
    options.add_precision_options(parser)
    parser.add_argument("--kernels", action="store_true", help="list each kernel call with the nodes that it computes")
    options.add_json_option(parser)


def execute(args: argparse.Namespace) -> None:
    module = models.load_or_compile(args)
    if args.json:
        report.as_json(_document(module))
        return
    _print_summary(module)
    if args.kernels:
        report.line()
        calls = enumerate(module.launches)
        rows = ((index, launch.family, launch.symbol, ", ".join(launch.sources)) for index, launch in calls)
        report.table(rows, ("Call", "Family", "Kernel", "Nodes"))


def _print_summary(module: tenon.Module) -> None:
    stats = module.stats
    families = Counter(launch.family for launch in module.launches)
    kernels = text.counted(stats["kernels"], "call")
    if families:
        kernels += f" ({', '.join(f'{count} {family}' for family, count in families.most_common())})"
    needs = f" (needs {' '.join(module.cpu_features)})" if module.cpu_features else ""
    report.table(
        [
            ("Target", module.target + needs),
            *(("Input", f"{info}, optional" if info.optional else info) for info in module.inputs),
            *(("Output", info) for info in module.outputs),
            *(
                ("Form", f"{form.name}: {'optional ' * bool(form.flag)}{form.kind}, in {', '.join(form.all_tensors)}")
                for form in (*module.forms.inputs, *module.forms.outputs)
            ),
            ("Kernels", kernels),
            ("Code", text.size(stats["code_bytes"])),
            ("Weights", text.size(stats["weight_bytes"])),
            *([("Derived", f"{text.size(derived)} more, on loading")] if (derived := stats["derived_bytes"]) else []),
            ("Arena", report.arena(module)),
        ]
    )


def _document(module: tenon.Module) -> dict[str, object]:
    return {
        "target": module.target,
        "cpu_features": module.cpu_features,
        "inputs": [_tensor(info) | {"optional": info.optional} for info in module.inputs],
        "outputs": [_tensor(info) for info in module.outputs],
        "stats": module.stats,
        "arena_formula": module.arena_formula,
        "launches": [
            {"symbol": launch.symbol, "family": launch.family, "sources": launch.sources} for launch in module.launches
        ],
    }


def _tensor(info: TensorInfo) -> dict[str, object]:
    return {"name": info.name, "dtype": info.dtype.name, "shape": info.shape}
