"""A PyTorch module as an ONNX model, by PyTorch's own exporter."""

from __future__ import annotations

import importlib.util
import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from tenon.errors import ModelError, UnsupportedError


def is_module(model: object) -> bool:
    """Whoever has one has imported PyTorch."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def export(module: Any, examples: Any, shapes: Mapping[str, Sequence[int | str]]) -> onnx.ModelProto:
    """In evaluation mode. Inputs have the names of `forward`'s parameters. A dim that `shapes` names is dynamic."""
    import torch

    if examples is None:
        raise ModelError("a PyTorch module needs example_inputs: a tensor, a tuple of them, or a dict by name")
    if importlib.util.find_spec("onnxscript") is None:
        raise UnsupportedError("PyTorch's exporter needs onnxscript: pip install onnxscript")
    named = _by_name(module, examples)
    named = {name: torch.tensor(x) if isinstance(x, np.ndarray) else x for name, x in named.items()}
    dynamic = {
        name: {axis: torch.export.Dim.DYNAMIC for axis, dim in enumerate(shapes.get(name, ())) if isinstance(dim, str)}
        for name in named
    }
    for name, axes in dynamic.items():
        if axes and (not torch.is_tensor(named[name]) or named[name].ndim != len(shapes[name])):
            raise ModelError(f"the shape {list(shapes[name])} does not fit the example of {name!r}")
        # The exporter would fix a dim whose example is 1.
        for axis in (axis for axis in axes if named[name].shape[axis] == 1):
            named[name] = torch.cat([named[name]] * 2, axis)

    is_variadic = any(p.kind is p.VAR_POSITIONAL for p in inspect.signature(module.forward).parameters.values())
    sizes: Any = {name: axes or None for name, axes in dynamic.items()}
    call = {"args": tuple(named.values())} if is_variadic else {"args": (), "kwargs": named}
    modes = {part: part.training for part in module.modules()}
    try:
        program = torch.onnx.export(
            module.eval(),
            **call,
            input_names=[name for name, x in named.items() if torch.is_tensor(x)],
            dynamic_shapes=None if not any(dynamic.values()) else [tuple(sizes.values())] if is_variadic else sizes,
            dynamo=True,
            verbose=False,
        )
    except Exception as error:  # The exporter runs the user's code, and raises many kinds.
        reason = (str(error.__cause__ or error).strip().splitlines() or [type(error).__name__])[0]
        raise ModelError(f"PyTorch cannot export this {type(module).__name__} to ONNX: {reason}") from error
    finally:
        for part, is_training in modes.items():
            part.training = is_training
    return program.model_proto


def _by_name(module: Any, examples: Any) -> dict[str, Any]:
    """In the order of the parameters."""
    signature = inspect.signature(module.forward)
    args = () if isinstance(examples, Mapping) else examples if isinstance(examples, list | tuple) else [examples]
    try:
        bound = signature.bind(*args, **(examples if isinstance(examples, Mapping) else {}))
    except TypeError as error:
        raise ModelError(f"example_inputs do not fit {type(module).__name__}.forward: {error}") from None
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            named |= {f"{name}{position}": each for position, each in enumerate(value)}
        else:
            named |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    return named
