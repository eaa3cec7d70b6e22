"""Makes a whole graph part of the one that is being traced."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tenon.errors import ModelError
from tenon.frontend.tracing.operands import array_function, as_value, is_weak
from tenon.ir import dims, nn
from tenon.ir.builder import resolve
from tenon.ir.core import Graph, Value, substitute
from tenon.ir.dims import Dim, Expr
from tenon.ir.inlining import inline


@array_function
def call_graph(graph: Graph, inputs: Mapping[str, Any]) -> dict[str, Value]:
    ports = list(zip(graph.input_names, graph.body.args, strict=True))
    values = [as_value(inputs[name], arg.dtype if is_weak(inputs[name]) else None) for name, arg in ports]
    sizes: dict[Expr, Dim] = {}
    for (name, arg), value in zip(ports, values, strict=True):
        if (value.dtype, value.rank) != (arg.dtype, arg.rank):
            raise ModelError(f"the input {name!r} of {graph.name} must be {arg.type}, but is {value.type}")
        for dim, size in zip(arg.shape, value.shape, strict=True):
            if isinstance(dim, Expr) and dims.is_symbol(dim):
                sizes.setdefault(dim, size)
    for symbol, size in sizes.items():
        if (symbol.symbol.low, symbol.symbol.high) != (0, dims.MAX_DIM):
            nn.require_at_most(symbol.symbol.low, size, f"the dim {symbol.symbol.name} is too small")
            nn.require_at_most(size, symbol.symbol.high, f"the dim {symbol.symbol.name} is too large")
    args = [
        nn.conform(value, substitute(arg.shape, sizes), f"the input {name!r} of {graph.name} must be {arg.type}")
        for (name, arg), value in zip(ports, values, strict=True)
    ]
    results = inline(graph.body, args, {symbol: resolve(size) for symbol, size in sizes.items()})
    return dict(zip(graph.output_names, results, strict=True))
