"""Traces a Python function into a graph, for arguments of given dtypes and shapes."""

from __future__ import annotations

import abc
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon.errors import ModelError
from tenon.frontend.tracing import trace, trees
from tenon.frontend.tracing.operands import as_dtype, as_value
from tenon.frontend.tracing.tensor import Tensor
from tenon.ir.core import Graph
from tenon.ir.dims import MAX_DIM, Dim


@dataclass(frozen=True)
class TensorSpec:
    """Stands for any array of this shape and dtype. A str is a dim of any size, equal wherever that name stands.

    None is such a dim with no name. `name` is that of the graph's input, in the place of the argument's.
    """

    shape: Sequence[int | str | None]
    dtype: Any = "float32"
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.shape, list | tuple) or not all(map(_is_dim, self.shape)):
            raise ModelError(f"a shape is a tuple of sizes, names or None, such as ('batch', 28), not {self.shape!r}")
        object.__setattr__(self, "shape", tuple(int(d) if isinstance(d, np.integer) else d for d in self.shape))
        object.__setattr__(self, "dtype", as_dtype(self.dtype))

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def _is_dim(dim: object) -> bool:
    return 0 <= int(dim) <= MAX_DIM if isinstance(dim, int | np.integer) else isinstance(dim, str | None)


class Traceable(abc.ABC):
    @abc.abstractmethod
    def trace(self, *args: Any, **options: Any) -> Graph: ...


@dataclass(frozen=True)
class Traced:
    graph: Graph
    structure: trees.Structure
    """Of the function's result."""
    fixed: dict[int, Any]
    """The leaves of the result that are no arrays, by position."""

    def result(self, outputs: Sequence[Any]) -> Any:
        arrays = iter(outputs)
        count = len(outputs) + len(self.fixed)
        return trees.unflatten(
            self.structure, (self.fixed[n] if n in self.fixed else next(arrays) for n in range(count))
        )


def trace_call(name: str, call: Callable[[list[Any]], Any], leaves: Sequence[Any], labels: Sequence[str]) -> Traced:
    """Gives `call` the leaves, with a tensor in the place of each `TensorSpec`."""
    with trace.tracing(trace.Trace(name)) as active:
        named: dict[str, Dim] = {}

        def dim(size: int | str | None) -> Dim | str:
            if isinstance(size, str) and size not in named:
                named[size] = active.symbol(size)
            return "dim" if size is None else named[size] if isinstance(size, str) else size

        def argument(spec: TensorSpec, label: str) -> Tensor:
            unique = spec.name or _unused(label, active.graph.input_names)
            return Tensor(active.input(unique, spec.dtype, [dim(size) for size in spec.shape]))

        pairs = zip(leaves, labels, strict=True)
        results, structure = trees.flatten(call([argument(x, n) if isinstance(x, TensorSpec) else x for x, n in pairs]))
        fixed = {n: leaf for n, leaf in enumerate(results) if isinstance(leaf, str | None)}
        for position, (leaf, path) in enumerate(zip(results, trees.paths(structure), strict=True)):
            if position not in fixed:
                label = label_of(path) if path and isinstance(path[0], str) else f"output{label_of(path)}"
                active.output(_unused(label, active.graph.output_names), as_value(leaf))
    return Traced(active.graph, structure, fixed)


def label_of(path: Sequence[Hashable]) -> str:
    return ".".join(map(str, path))


def _unused(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name += "_"
    return name
