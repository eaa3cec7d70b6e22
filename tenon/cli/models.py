"""From a command's MODEL argument and compile options to a module."""

import argparse
from pathlib import Path

import tenon
from tenon.cli import arrays
from tenon.cli.display import Display

_ZIP_MAGIC = b"PK\x03\x04"


def _is_compiled(path: Path) -> bool:
    if path.suffix == ".tenon":
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC


def compile_model(args: argparse.Namespace, dump: Path | None = None) -> tenon.Module:
    constants = {
        name: arrays.read_npy(value) if isinstance(value, Path) else value for name, value in args.constant.items()
    }
    with Display() as display:
        return tenon.compile(
            args.model,
            target="native" if args.target is None else args.target,
            shapes=args.shape or None,
            constants=constants or None,
            optimizers=dict.fromkeys(args.disable, False) or None,
            dump=dump,
            progress=display,
        )


def load_or_compile(args: argparse.Namespace, shapes_size_inputs: bool = False) -> tenon.Module:
    """With `shapes_size_inputs`, --shape also has a meaning for a module that is already compiled."""
    if not _is_compiled(args.model):
        return compile_model(args)
    for option in ("target", "constant", "disable", *([] if shapes_size_inputs else ["shape"])):
        if getattr(args, option):
            raise argparse.ArgumentError(None, f"--{option} is for compiling, and {args.model} is already compiled")
    return tenon.load(args.model)
